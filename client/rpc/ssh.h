/* Dials through ssh: runs it, waits until the far side answers, and else finds out why not. Any
 * thread may call it, but it blocks. */
#pragma once

#include "client/rpc/ssh_command.h"

enum {
    SSH_PROBLEM_SIZE = 1024,
};

/* What a dial gives beside its socket. */
struct ssh_login {
    int log_fd;        /* ssh's standard error, for ssh_log.h; the caller closes it */
    uint32_t uid, gid; /* of the remote account; left as they are for an exec: command */
};

/* `address` is an ssh address, or an exec: command that runs ssh. Returns a connected socket, or a
 * negative errno and the cause in `problem`: -EKEYREJECTED if the host refused our authentication
 * or ssh refused the host's key, and -ETIMEDOUT at the deadline.
 *
 * A first dial has a `timeout` of 0, and waits for as long as ssh does, since that may be asking
 * for a password. With a timeout, in nanoseconds, ssh gets no terminal and no askpass program.
 * Only an exec: command keeps the latter, since it may be how a script supplies the password. */
int ssh_dial(const struct address *address, const struct ssh_options *options, uint64_t timeout,
             struct ssh_login *login, char problem[SSH_PROBLEM_SIZE]);
