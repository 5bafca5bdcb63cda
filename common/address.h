/* The one address syntax of all programs:
 *
 *   HOST:PORT  [V6]:PORT  PATH  unix:PATH  vsock:[CID:]PORT  fd:N  stdio  exec:COMMAND
 *   [USER@]HOST:[DIR]
 *
 * Any thread may call these functions. A parsed address borrows its text. */
#pragma once

#include <netdb.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

enum address_kind {
    ADDRESS_TCP,
    ADDRESS_UNIX,
    ADDRESS_VSOCK,
    ADDRESS_FD,
    ADDRESS_STDIO,
    ADDRESS_EXEC,
    ADDRESS_SSH,
};

enum address_role {
    ADDRESS_TO_DIAL,
    ADDRESS_TO_LISTEN,
};

struct address {
    enum address_kind kind;
    enum address_role role;
    const char *text;   /* as typed; borrowed */
    const char *target; /* the path, the command or the remote directory, within `text` */
    char host[256];     /* for ssh, with its USER@ */
    uint32_t port;
    uint32_t cid;
    int fd;
};

/* A socket address. */
struct endpoint {
    struct sockaddr_storage storage;
    socklen_t length;
};

enum {
    ADDRESS_MAX_ENDPOINTS = 8,
    ENDPOINT_TEXT_SIZE = 128,
};

/* Returns 0, or -EINVAL and in `problem` a static phrase that says what is wrong. */
int address_parse(struct address *address, const char *text, enum address_role role,
                  const char **problem);

/* Whether dialling it starts a process. */
bool address_is_command(const struct address *address);
/* Whether it is an ssh address, or an exec: command with ssh among its words. */
bool address_uses_ssh(const struct address *address);

/* Finds the endpoints of a TCP, unix or vsock address; may block in getaddrinfo(3). Returns their
 * number, or -EHOSTUNREACH and a static phrase in `problem`. */
int address_resolve(const struct address *address, struct endpoint endpoints[ADDRESS_MAX_ENDPOINTS],
                    const char **problem);

/* Writes an endpoint in the syntax above. */
void endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE]);
/* Whether it is a unix socket's, or on loopback. */
bool endpoint_is_local(const struct endpoint *endpoint);

/* Tunes a connected descriptor of any kind for requests and replies: TCP_NODELAY and keepalive for
 * TCP, no pacing on loopback, a larger SO_SNDBUF for a unix socket. Returns its address family, or
 * AF_UNSPEC if it is no socket. */
int socket_tune(int fd);
/* Turns on TCP keepalive, with these TCP_KEEPIDLE, TCP_KEEPINTVL and TCP_KEEPCNT. Does no harm to
 * other kinds of descriptor. */
void socket_keep_alive(int fd, int idle_seconds, int interval_seconds, int probes);
