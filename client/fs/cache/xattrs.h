/* Remembers which files have no ACL, since ls -l asks that of every file in turn. */
#pragma once

#include "client/fs/cache/inode.h"

/* Whether the file is known to lack the extended attribute of that name. */
bool absence_is_known(const struct mount *mount, const struct inode *inode, const char *name);
/* Records an answer to a question that was asked at that time: it lacks this one, or every ACL. */
void absence_note(const struct mount *mount, struct inode *inode, const char *name, uint64_t asked);
void absence_note_all(const struct mount *mount, struct inode *inode, uint64_t asked);
