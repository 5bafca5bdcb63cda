/* Open files and directories: what FUSE calls a file handle. A handle is counted; the kernel has
 * one reference, and so has each request on it. */
#pragma once

#include "client/fs/core/caller.h"
#include "client/fs/core/fs.h"

/* See readahead.h. */
struct readahead {
    TAILQ_HEAD(chunk_queue, chunk) chunks; /* in order */
    uint64_t next_offset;
    uint64_t streak; /* bytes read in sequence */
    size_t bytes_in_flight;
};

/* The entries of a directory that were fetched last: see listing.h. */
struct listing {
    struct buffer *buffer;
    uint32_t count;         /* its bytes, which follow `first_offset` */
    struct p9_payload rest; /* those that follow `offset` */
    uint64_t first_offset, offset;
    struct ticket ticket;
    bool has_attributes, is_last;
    bool is_prefetching; /* they are on their way: see prefetch.h */
    bool was_prefetched; /* and so are for `user` alone */
    uint32_t user;
};

struct handle {
    LIST_ENTRY(handle) link;
    struct inode *inode; /* held */
    unsigned references;
    struct fid *fid; /* a directory's is opened only when needed */
    uint32_t flags;  /* as sent in Tlopen */
    uint32_t iounit;
    struct caller opener;
    struct host_traits traits;
    bool is_direct;    /* FOPEN_DIRECT_IO: its reads and writes bypass the page cache */
    bool appends;      /* it was opened with O_APPEND */
    bool is_executed;  /* it was opened by execve(2) */
    bool unflushed;    /* written through since the server last closed a descriptor of it */
    bool missed_close; /* it was unflushed when a connection ended, so nobody saw that close */
    bool released;     /* by the kernel */

    /* See late_error.h: for the next write, and for each close until an fsync has reported it. */
    int write_error, sync_error;
    bool lost_lock;

    /* See lazy_open.h. */
    bool is_lazy;     /* the server has never opened it */
    bool awaits_open; /* it is on the list of those that soon will be */
    uint64_t opened_at;
    TAILQ_ENTRY(handle) lazy_link;

    /* See recovery.h. */
    bool is_recovering;
    int recovery_error;
    uint64_t recovery_failed_at;

    struct readahead readahead;
    struct listing listing;
    TAILQ_ENTRY(handle) lister_link;
    bool was_used; /* for lister.c */
};

static inline bool handle_is_writable(const struct handle *handle)
{
    return (handle->flags & P9_OPEN_ACCESS_MASK) != P9_OPEN_READ;
}

/* The flags for Tlopen or Tlcreate that suit those of open(2). */
uint32_t handle_wire_flags(const struct fs *fs, int flags);
/* A handle with one reference, or NULL. It holds `fid`, which may be NULL. `flags` are open(2)'s.
 */
struct handle *handle_new(struct fs *fs, const struct caller *opener, struct inode *inode,
                          struct fid *fid, int flags);
/* From the Rstatfs that came with an open of the inode, which may be NULL. */
struct host_traits handle_traits_of(const struct fs *fs, const struct inode *inode,
                                    const struct p9_message *statfs);
struct handle *handle_hold(struct handle *handle);
/* Accepts NULL. Its readahead must have been dropped before the last reference goes. */
void handle_release(struct fs *fs, struct handle *handle);

/* Whether the server has it open, or is expected to. */
bool handle_is_usable(const struct handle *handle);
bool handle_has_writer(const struct inode *inode);
/* Whether the file could have a shared mapping that is writable. */
bool handle_allows_dirty_pages(const struct inode *inode);
