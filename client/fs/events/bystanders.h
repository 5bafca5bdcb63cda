/* Keeps a replay and other processes' requests from disturbing each other. No check here waits for
 * more than 100 ms. */
#pragma once

#include "client/fs/events/state.h"

/* Returns 0 or -ENOMEM. */
int bystanders_open(struct replay *replay);
/* The agent's command has ended. */
void bystanders_release(struct replay *replay);

/* A check for an open that has found its file. While the agent has the inode, an execve(2) would
 * get ETXTBSY, and the kernel might take an older size from the agent than from the open. From then
 * on the open counts among the inode's settling_opens, for which the replay waits in turn. */
MUST_USE int check_file_not_replaying(struct request *request);
void replay_end_settling(struct fs *fs, struct inode *inode);

/* A check for a lookup, which could invalidate the agent's dentry and so make it start over. */
MUST_USE int check_name_not_replaying(struct request *request, const char *name);
/* Whether the kernel should not keep this entry, with which it would refuse a replay unasked. A
 * negative one is in the way of any event. */
bool replay_needs_name(const struct fs *fs, const struct inode *directory, const char *name,
                       bool is_negative);
