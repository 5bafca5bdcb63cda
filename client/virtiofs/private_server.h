/* The ninepind that serves --shared-dir: a child process on the other end of a socket pair. It is
 * started for each connection, and ends with it.
 *
 * For a process that has one thread and no other children, and has SIGCHLD blocked. */
#pragma once

#include "client/virtiofs/options.h"

#include <limits.h>

struct private_server {
    const struct options *options; /* borrowed */
    int log_fd;                    /* borrowed; becomes its standard error */
    int directory;          /* held open, so that a restart serves the same one even if renamed */
    char program[PATH_MAX]; /* the ninepind beside this executable */
    pid_t pid;              /* 0 while none runs */
};

/* Finds the directory and the program, and starts nothing. Returns 0 or, having logged why, a
 * negative errno. */
int private_server_open(struct private_server *server, const struct options *options, int log_fd);

/* Kills the previous server, if it still runs, and starts another. Returns the connection, or a
 * negative errno and the cause in `problem`. */
int private_server_start(struct private_server *server, char problem[SESSION_PROBLEM_SIZE]);

/* Reaps the processes that have ended, without waiting. Returns whether any child is left. */
bool private_server_reap(struct private_server *server);

/* Ends the server, and waits a few seconds for it. */
void private_server_close(struct private_server *server);
