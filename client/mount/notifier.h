/* Sends the kernel its invalidations (FUSE_NOTIFY_*), from other threads. For most of them the
 * kernel takes a directory's i_rwsem or page locks, whose holder may be waiting for the loop to
 * answer a request. See frontend.h for what each function promises.
 *
 * A notice for which there is no memory is dropped, and the kernel's timeout stands in for it.
 * The functions are for the loop's thread. */
#pragma once

#include "client/fs/core/frontend.h"
#include "client/mount/libfuse.h"

#include <event2/event.h>

struct notifier;

/* Returns 0 or a negative errno. Free it in either case. */
int notifier_new(struct notifier **made, struct fuse_session *session, struct event_base *base);
bool notifier_is_idle(struct notifier *notifier);
/* It should be idle. Accepts NULL. */
void notifier_free(struct notifier *notifier);

void notifier_drop_attributes(struct notifier *notifier, fuse_ino_t id);
void notifier_drop_name(struct notifier *notifier, fuse_ino_t directory, const char *name,
                        bool expire_only);
void notifier_drop_pages(struct notifier *notifier, fuse_ino_t id, bool is_directory);
void notifier_store_byte(struct notifier *notifier, fuse_ino_t id, uint64_t offset, char byte);

bool notifier_is_dropping_pages(struct notifier *notifier, fuse_ino_t id, uint64_t since);
bool notifier_is_dropping_names(struct notifier *notifier, fuse_ino_t directory);
bool notifier_await_notices(struct notifier *notifier, fuse_ino_t id, bool and_others,
                            struct notice_waiter *waiter);
