/* Writes the agent's command for an event, and the answers to the lookups that it will cause. */
#pragma once

#include "client/fs/events/state.h"

/* Fills in replay->script. `action` is the event's own, or REPLAY_REVALIDATE. Returns 0, -ENOMEM
 * or -ENAMETOOLONG; the script must be ended in any case. */
int script_begin(struct replay *replay, const struct queued_event *event,
                 enum replay_action action);
/* The same, for a lookup of the directory that takes its dentry out of the way. */
int script_begin_moving_aside(struct replay *replay, struct inode *directory);
/* The agent is about to get the inode's attributes. Only its next ioctl shows that it has them. */
void script_note_described(struct replay *replay, struct inode *inode);
/* The command has failed, perhaps because the kernel could not move a dentry. */
void script_note_failure(struct replay *replay);
/* May be repeated. */
void script_end(struct replay *replay);
/* The agent has closed the directory that it had open, or cannot be relied on to have it. */
void script_forget_directory(struct replay *replay);
/* NULL if the command has no such name. */
struct script_name *script_find(struct script *script, const struct inode *parent,
                                const char *name);
