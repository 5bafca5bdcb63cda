/* The events that wait for the agent, in the order in which they happened on the host. */
#pragma once

#include "client/fs/events/state.h"

/* Returns 0 or -ENOMEM. */
int queue_open(struct replay *replay);

/* Takes the inodes and views of `event`, and returns the copy that is in the queue. That is an
 * earlier one if this repeats it, and NULL if the queue is full, which sets has_overflowed. */
struct queued_event *queue_add(struct replay *replay, const struct queued_event *event);
/* Gives back the inodes and views of an event that is not to be queued. */
void queue_discard(struct replay *replay, const struct queued_event *event);
/* The fallback: IN_ATTRIB on a directory itself, which may be NULL, or IN_MODIFY on a file. */
void queue_add_touch(struct replay *replay, struct inode *inode);
/* The event's lookups have found `shown` or nothing in that place, for which any later directory
 * there was moved aside. This has that looked up next, which brings it back. */
void queue_add_repair(struct replay *replay, struct queued_event *event, const struct place *place,
                      const struct inode *shown);
void queue_remove(struct replay *replay, struct queued_event *event);
void queue_drop_all(struct replay *replay);

/* The kernel keeps the old name of the event's subject, so that the replay can move that dentry
 * with the mounts below it. A directory's does not even expire, for up to 100 ms: a lookup would
 * find it gone, and detach them. The name is dropped with the event, unless queue_end_keeping has
 * said that it has moved. */
void queue_keep_dentry(struct replay *replay, struct queued_event *event);
void queue_end_keeping(struct replay *replay, struct queued_event *event);
/* Has the kernel look all such names up again. */
void queue_expire_kept(struct replay *replay);
