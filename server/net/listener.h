/* Listening sockets, and the connections that the server inherits (stdio and fd:N). Each client
 * goes to connection_accept. On the main thread; the server is borrowed. */
#pragma once

#include "server/session/server_state.h"

#include <event2/event.h>

struct listener {
    int fd, output_fd;
    bool listening; /* else it is one connection, which is handed on at listeners_start */
    struct endpoint endpoint;
    const char *path; /* of a socket that we made; borrowed */
    struct file_id path_id;
    struct event *readable, *pause;
    struct listeners *all;
};

/* Starts zeroed, apart from the server. */
struct listeners {
    struct server *server;
    struct listener *each;
    size_t count;
    int sock_diag; /* for peer_identify */
};

/* Whether stdio and each fd:N are open. Must come before anything else can take their numbers. */
bool listeners_check_inherited(const struct settings *settings);
/* Opens what the settings ask for, or else what systemd passed, or else the default. With
 * `check_only` it binds nothing. Logs why not, and returns an exit status. */
int listeners_open(struct listeners *listeners, bool check_only);
int listeners_start(struct listeners *listeners, struct event_base *base);
void listeners_close(struct listeners *listeners);
/* The privsep helper's `clean_up`: removes the socket files that are still ours. */
void listeners_remove_sockets(void *context);
void listeners_free(struct listeners *listeners);

bool listeners_are_listening(const struct listeners *listeners);
