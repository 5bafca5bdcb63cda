/* What the server has allowed, from which the mount foresees what it will allow.
 *
 * A change should return early only if it is all but sure to succeed. Modes alone do not tell: the
 * server may squash or map the caller, or the export be read-only. So the first change of each kind
 * waits for the server. Its success is a permit for that caller to do the same to any file with the
 * same owner, group and mode on the same mount. An ACL, a quota or chattr(1) can still prove a
 * permit wrong, and then all are withdrawn. */
#pragma once

#include "client/fs/cache/inode.h"
#include "client/fs/core/caller.h"

enum {
    MAX_PERMITS = 32,
};

enum permit_action {
    MAY_MAKE = 1, /* in a directory; the argument is the new file's type */
    MAY_REMOVE,   /* from a directory */
    MAY_OPEN,     /* for writing; the argument is the access mode */
    MAY_ACCESS,   /* the argument is the mode of access(2) */
    MAY_SETATTR,  /* the argument is the P9_SETATTR_ bits, and the new ids count too */
};

/* What a writer must know of the host's file system that its file is on. */
struct host_traits {
    bool is_nearly_full; /* so writes are not deferred */
    bool close_may_fail; /* it may report write errors only then, as NFS and FUSE do */
};

/* It has no padding, so that it can be compared as a whole. */
struct permit_key {
    uint64_t mount;
    uint32_t action, argument;
    uint32_t caller_uid, caller_gid;
    uint32_t uid, gid;
    uint64_t mode;
    uint32_t new_uid, new_gid;
};

struct permit {
    struct permit_key key;
    uint32_t made_uid, made_gid; /* for MAY_MAKE: the owner that the new file got */
};

/* Starts zeroed. */
struct permits {
    struct permit slots[MAX_PERMITS];
    unsigned next; /* the slot to replace */
};

struct permit_key permit_key_of(const struct caller *caller, const struct inode *inode,
                                enum permit_action action, uint32_t argument);
/* Borrowed until the next grant, or NULL. */
const struct permit *permit_find(const struct permits *permits, const struct permit_key *key);
void permit_grant(struct permits *permits, struct permit permit);
/* For a success that has shown the file system's traits, and for a failure. */
void permit_withdraw_unless_safe(struct permits *permits, struct host_traits traits);
void permit_withdraw_all(struct permits *permits);
