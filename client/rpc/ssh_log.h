/* Copies the standard error of a running ssh, which carries the remote ninepind's too, to the log.
 * Were ssh to inherit ours, a daemon would lose those lines, and whoever reads the output of the
 * command that started it would wait until the unmount.
 *
 * An ssh_log belongs to the thread that runs its event base. */
#pragma once

#include "common/log.h"

#include <event2/event.h>

struct ssh_log;

/* Takes `fd`, a non-blocking pipe, also on failure. Returns NULL if out of memory. */
struct ssh_log *ssh_log_new(struct event_base *base, int fd);
/* Neither base may be running on another thread. Accepts NULL. */
void ssh_log_move(struct ssh_log *log, struct event_base *base);
/* Logs what is waiting first. Accepts NULL. */
void ssh_log_free(struct ssh_log *log);

/* The same without an event loop: blocks until ssh has ended, and closes `fd`. */
void ssh_log_until_end(int fd);

/* Logs each line of `text` as ssh's. `limit` may be NULL. */
void ssh_log_lines(const char *text, struct log_limit *limit);
