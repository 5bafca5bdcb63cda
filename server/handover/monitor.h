/* The monitor: the process that the user started, if that listens. It stays outside the sandbox,
 * never reads a client's bytes, and starts each server as its child. It takes the signals, decides
 * whether a hand-over counts (see channel.h), talks to systemd, and removes the socket files. */
#pragma once

#include "server/config/settings.h"

/* Blocks the signals that the monitor and the servers handle, in all threads and children to come.
 * Returns a signalfd for them, or -1. */
int monitor_open_signals(void);

/* Forks the first server, in which it returns the channel. In the monitor it returns -1 when the
 * service has ended, and sets `*status`; if a signal killed the server, it dies of the same.
 * `passed_sockets` is the result of sd_listen_fds. */
int monitor_run(char *argv[], const struct settings *settings, int passed_sockets, int *status);
