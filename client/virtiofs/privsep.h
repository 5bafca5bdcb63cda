/* Privilege separation: a helper process that stays outside the sandbox, and does for the device
 * what that may not. It connects to the server or starts a private one, makes and removes the
 * socket file, and passes log lines to syslog.
 *
 * A request is one byte, so a device that a guest has taken over can ask for nothing but what the
 * command line says. The helper cleans up and exits when the device's process ends, however that
 * happens. One thread at a time may make a request. */
#pragma once

#include "client/virtiofs/options.h"

struct privsep {
    pid_t pid;
    int channel;
    int log_fd; /* under --syslog, what is written here goes there; otherwise -1 */
};

/* Forks the helper, and waits until it is ready. Must come before any thread. Returns false, and
 * has logged why, on failure. */
bool privsep_start(struct privsep *privsep, const struct options *options);

/* The `dial` of struct session_options; the context is the struct privsep. */
int privsep_dial(void *context, char problem[SESSION_PROBLEM_SIZE]);

/* Makes the socket of --socket-path, which is `path`; only once. Returns the listener or, having
 * logged why, a negative errno. */
int privsep_listen(const struct privsep *privsep, const char *path);

/* Has the helper clean up, and waits for it. The struct stays valid, since a thread may still be in
 * privsep_dial; its request fails. */
void privsep_stop(const struct privsep *privsep);
