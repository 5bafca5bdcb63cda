/* Tells the kernel to drop names and pages, from a thread of its own: the kernel takes locks for
 * that which may be held until the loop answers some request.
 *
 * The functions are for the loop's thread. Notices take effect in order. One for which there is no
 * memory is dropped, and the kernel's timeout stands in for it. */
#pragma once

#include "client/mount/libfuse.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

struct notifier {
    struct fuse_session *session;
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    TAILQ_HEAD(, notice) notices;
    bool busy, stopping;
};

/* Returns 0, or logs why not and returns a negative errno. */
int notifier_start(struct notifier *notifier, struct fuse_session *session);
bool notifier_is_idle(struct notifier *notifier);
/* It should be idle. */
void notifier_stop(struct notifier *notifier);

/* With `expire_only`, the kernel looks the name up again but keeps it if the answer is the same, so
 * that processes inside a directory keep their path. */
void notifier_drop_name(struct notifier *notifier, fuse_ino_t directory, const char *name,
                        bool expire_only);
/* Takes `then_answer`, if there is one, and answers it with success once the pages are gone. */
void notifier_drop_pages(struct notifier *notifier, fuse_ino_t id, fuse_req_t then_answer);
/* These wait for no request, so they have happened on return. */
void notifier_drop_listing(struct notifier *notifier, fuse_ino_t id);
void notifier_drop_attributes(struct notifier *notifier, fuse_ino_t id);
