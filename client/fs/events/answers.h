/* Answers the agent's requests from the script, and never with the server's help.
 *
 * Each returns whether the call was the agent's, and so has been answered. Any other request of the
 * agent's is refused by request_new. */
#pragma once

#include "client/fs/core/fs.h"

bool replay_takes_lookup(const struct call *call, struct inode *parent, const char *name);
/* `kind` is ANSWER_ATTRIBUTES or ANSWER_STATX. */
bool replay_takes_getattr(const struct call *call, struct inode *inode, enum answer_kind kind);
bool replay_takes_setattr(const struct call *call, struct inode *inode);
/* The agent's files have a NULL handle. */
bool replay_takes_open(const struct call *call);
/* `kind` is ANSWER_ENTRY or ANSWER_CREATE. */
bool replay_takes_creation(const struct call *call, struct inode *parent, const char *name,
                           enum answer_kind kind);
bool replay_takes_removal(const struct call *call, struct inode *parent, const char *name);
bool replay_takes_rename(const struct call *call, struct inode *parent, const char *name,
                         struct inode *new_parent, const char *new_name);
