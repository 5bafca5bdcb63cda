/* Tells the kernel to drop names and pages, from other threads: for that the kernel takes a
 * directory's i_rwsem or page locks, whose holder may be waiting for the loop to answer a request.
 *
 * The notices about one inode's names take effect in order, and so do those about its pages.
 * Nothing else is ordered, so an inode that is stuck holds up only itself. A notice for which there
 * is no memory is dropped, and the kernel's timeout stands in for it.
 *
 * The functions are for the loop's thread. */
#pragma once

#include "client/mount/libfuse.h"
#include "common/table.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

enum {
    NOTIFIER_MOST_THREADS = 16,
};

STAILQ_HEAD(notice_queue, notice);

struct notifier {
    struct fuse_session *session;
    struct event *passed;
    int passed_fd;
    pthread_t threads[NOTIFIER_MOST_THREADS];
    unsigned thread_count;

    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t changed;
    struct table lanes;                    /* those with a notice that has yet to take effect */
    STAILQ_HEAD(, notice_lane) unattended; /* of those, the ones that no thread has */
    unsigned unattended_count, idle_threads;
    struct notice_queue passed_fences;
    uint64_t pages_done_at; /* when a notice about any inode's pages last took effect */
    bool stopping;
};

/* Borrowed until `done` is called, from the loop. */
struct notice_waiter {
    void (*done)(struct notice_waiter *waiter);
    size_t fences; /* private */
};

/* Returns 0, or logs why not and returns a negative errno. */
int notifier_start(struct notifier *notifier, struct fuse_session *session,
                   struct event_base *base);
bool notifier_is_idle(struct notifier *notifier);
/* It should be idle. */
void notifier_stop(struct notifier *notifier);

/* With `expire_only`, the kernel looks the name up again but keeps it if the answer is the same, so
 * that processes inside a directory keep their path. */
void notifier_drop_name(struct notifier *notifier, fuse_ino_t directory, const char *name,
                        bool expire_only);
/* Of a directory, that is its listing. The kernel first writes out pages that a mapping has
 * dirtied.
 */
void notifier_drop_pages(struct notifier *notifier, fuse_ino_t id);
/* FUSE_NOTIFY_STORE, which also raises the kernel's i_size to include that byte. */
void notifier_store_byte(struct notifier *notifier, fuse_ino_t id, uint64_t offset, char byte);
/* Takes no lock that a caller could hold, and so has happened on return. */
void notifier_drop_attributes(struct notifier *notifier, fuse_ino_t id);

/* Whether a notice about the inode's pages may have taken effect after that time, or is still to.
 */
bool notifier_touches_pages(struct notifier *notifier, fuse_ino_t id, uint64_t since);

/* Wait for the notices so far: those about one inode's pages, or all. They return false, and make
 * no callback, if there are none. */
bool notifier_await_pages(struct notifier *notifier, fuse_ino_t id, struct notice_waiter *waiter);
bool notifier_await_all(struct notifier *notifier, struct notice_waiter *waiter);
