/* Listening sockets, and the connections that the server inherits (stdio and fd:N). Each client
 * goes to connection_accept. On the main thread; the server is borrowed. */
#pragma once

#include "server/session/server_state.h"

#include <event2/event.h>

struct listener {
    int fd, output_fd;
    bool listening; /* else it is one connection, which is handed on at listeners_start */
    struct endpoint endpoint;
    const char *address; /* that it was opened for; borrowed; NULL if systemd passed it */
    const char *path;    /* of a socket that we made; borrowed */
    struct file_id path_id;
    bool is_new;   /* this process has bound it */
    bool is_spare; /* a predecessor's, which the settings have yet to ask for */
    struct event *readable, *pause;
    struct listeners *all;
};

/* Starts zeroed, apart from the server. */
struct listeners {
    struct server *server;
    struct listener *each;
    size_t count;
    bool has_predecessor;
    int sock_diag; /* for peer_identify */
};

/* Whether stdio and each fd:N are open. Must come before anything else can take their numbers. */
bool listeners_check_inherited(const struct settings *settings);
/* Whether they will include a listening socket. `passed` is the result of sd_listen_fds. */
bool listeners_will_listen(const struct settings *settings, int passed);
/* Takes a predecessor's socket, of which `fd`, `address`, `path` and `path_id` are set. */
int listeners_offer(struct listeners *listeners, const struct listener *offered);
/* Opens what systemd passed and what the settings ask for, or else the default. Offered sockets
 * are used where they fit, and else closed. With `check_only` it binds nothing. Logs why not, and
 * returns an exit status. */
int listeners_open(struct listeners *listeners, int passed, bool check_only);
int listeners_start(struct listeners *listeners, struct event_base *base);
/* May be repeated. */
void listeners_close(struct listeners *listeners);
/* Removes the socket files that this process has made. Not in the sandbox. */
void listeners_remove_new_sockets(const struct listeners *listeners);
void listeners_free(struct listeners *listeners);

bool listeners_are_listening(const struct listeners *listeners);
