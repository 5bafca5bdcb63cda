/* The front end for /dev/fuse: the state that its modules share. It is libfuse's userdata, and
 * belongs to the loop's thread.
 *
 * The local kernel is trusted, so a node id or a file handle is simply a pointer. */
#pragma once

#include "client/fs/core/fs.h"
#include "client/mount/agent.h"
#include "client/mount/libfuse.h"

struct channel {
    struct frontend frontend;
    struct fs *fs;
    struct fuse_session *session;
    struct notifier *notifier;
    struct agent agent;
    struct event *readable;
    struct buffer *input; /* has the request that is being handled */
    bool is_mounted;

    /* Set by compat.c. */
    bool is_statx; /* the GETATTR that is being handled came as a STATX */
    uint64_t offered_flags;
    bool is_answering_init;
};

static inline struct channel *channel_of(struct frontend *frontend)
{
    return CONTAINER_OF(frontend, struct channel, frontend);
}

static inline struct inode *channel_inode(const struct channel *channel, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? channel->fs->cache.root : (struct inode *)(uintptr_t)id;
}

/* 0 for NULL, which makes an entry negative. */
static inline fuse_ino_t channel_node_id(const struct channel *channel, const struct inode *inode)
{
    return inode == channel->fs->cache.root ? FUSE_ROOT_ID : (uintptr_t)inode;
}
