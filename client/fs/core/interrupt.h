/* Decides when a caller stops waiting for its request.
 *
 * The kernel sends FUSE_INTERRUPT for any signal, but programs expect a disk to be interrupted only
 * by a fatal one, or in a wait for a lock. SIGINT counts too, so that Ctrl-C frees a shell. The
 * kernel sends it once for each request, and never for direct I/O or for the closes of a process
 * that is exiting. So a timer looks at the signals of every caller that has waited for a while. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>
#include <sys/queue.h>
#include <sys/types.h>

struct mount;
struct request;

struct interrupts {
    TAILQ_HEAD(, request) awaited; /* the requests that have yet to be answered */
    struct event *timer;
    bool timer_is_set;
    uint64_t round;
    pid_t dying; /* the last caller that was found to be */
};

/* Returns 0 or -ENOMEM. */
int interrupts_open(struct mount *mount);
/* Accepts zeroed ones. */
void interrupts_close(struct interrupts *interrupts);

/* From the arrival of a request of the kernel's to its answer. */
void interrupts_add(struct request *request);
void interrupts_remove(struct request *request);
