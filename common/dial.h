/* Connects to an address. Any thread may call it, but it blocks, so a running event loop leaves it
 * to another thread. The address is borrowed for the call. */
#pragma once

#include "common/address.h"

/* Returns a connected, close-on-exec socket, or a negative errno and a static phrase in `problem`.
 * `timeout` is in nanoseconds, for each endpoint tried.
 *
 * fd:N hands over that descriptor itself, so it can be dialled once. exec:COMMAND goes to
 * dial_command. An ssh address is not for this function: see client/rpc/ssh.h. */
int dial(const struct address *address, uint64_t timeout, const char **problem);

struct dial_command {
    const char *line;     /* for /bin/sh; borrowed */
    int error_fd;         /* its standard error; borrowed */
    bool has_own_session; /* by setsid(2), and so no terminal, and its pid as process group */
    pid_t pid;            /* set by dial_command */
};

/* Runs a command on the other end of a socket pair, and returns this end or a negative errno. The
 * command is no child of the caller, and is expected to end when its input does. */
int dial_command(struct dial_command *command);

/* A static phrase that says what to do about the error that dial returned. */
const char *dial_advice(const struct address *address, int error);
