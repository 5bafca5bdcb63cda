/* The monitor's view of its servers, and its one place to wait. Whatever it waits for, signals and
 * the servers' requests are noted here, to be acted on afterwards. The monitor has one thread. */
#pragma once

#include "server/handover/channel.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/types.h>

#define NO_DEADLINE UINT64_MAX

struct child {
    LIST_ENTRY(child) link;
    pid_t pid;
    int channel;    /* -1 once either end is closed */
    uint8_t answer; /* a message that has been read and not yet awaited, or 0 */
    bool wants_successor, wants_to_send;
    bool was_replaced; /* as opposed to the current server, and to a successor that has failed */
    bool has_exited;
    int status; /* of waitpid(2), once it has */
};

/* Starts zeroed, apart from `signals`. */
struct children {
    LIST_HEAD(, child) all;
    int signals; /* a signalfd */
    bool wants_stop, wants_reload, wants_upgrade;
};

/* As fork(2), with a channel. The monitor gets the child. The child gets NULL and its own end in
 * `*channel`, and dies with the monitor. Failure is NULL, errno, and -1 in `*channel`. */
struct child *children_fork(struct children *children, int *channel);
/* Frees a child that has exited, or that is the caller's brother. */
void children_forget(struct child *child);

/* Sleeps until something has been noted, the deadline has come, or `fd` is readable. Returns
 * whether it is. `fd` may be -1. */
bool children_wait(struct children *children, uint64_t deadline, int fd);
/* Returns 0 when the child says `wanted`. Otherwise -EPROTO if it says something else, -EPIPE if it
 * has gone, -ETIMEDOUT, or -ECANCELED if the monitor is to stop. */
int children_await(struct children *children, struct child *child, enum channel_message wanted,
                   uint64_t deadline);

/* `fd` is borrowed, and may be -1. A failure shows in the answer that does not come. */
void child_tell(const struct child *child, enum channel_message message, int fd);
/* Also wakes it, in case it is stopped. */
void child_signal(const struct child *child, int signal_number);
