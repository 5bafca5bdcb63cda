/* What a name leads to as far as watchers have been told.
 *
 * A report of a removal or a rename does not say which file it was, yet those who watch that file
 * must get IN_DELETE_SELF or IN_MOVE_SELF. The cache's dentry may have moved on by then: with a
 * later report of the same batch, or with a lookup that overtook the report. So a view stands in
 * for the dentry while the two may differ, and only events change it. */
#pragma once

#include "client/fs/events/state.h"

/* NULL if the cache's dentry has the answer. */
struct name_view *view_find(const struct replay *replay, const struct inode *directory,
                            const char *name);
/* Finds the view, or makes it from the dentry. It lasts until view_put. NULL without memory. */
struct name_view *view_get(struct replay *replay, struct inode *directory, const char *name);
/* Accepts a NULL view. */
void view_put(struct replay *replay, struct inode *directory, struct name_view *view);
void view_set(struct name_view *view, struct inode *occupant);

/* For the cache's hooks: the dentry is about to go, or the inode to be freed. */
void view_keep(struct replay *replay, const struct dentry *dentry);
void view_forget_inode(struct inode *inode);
/* This mount has just made, removed or renamed the name. */
void view_note_own_change(struct replay *replay, struct inode *directory, const char *name);
/* After reports were lost. Drops all views that no event has. */
void view_drop_idle(struct replay *replay);
