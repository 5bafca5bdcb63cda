/* Open files and directories. */
#pragma once

#include "client/fs/core/request.h"
#include "client/fs/services/readahead.h"

/* The entries of a directory that were fetched last. */
struct listing {
    struct buffer *buffer;
    uint32_t count;         /* its bytes, which follow `first_offset` */
    struct p9_payload rest; /* those that follow `offset` */
    uint64_t first_offset, offset, asked;
    bool has_attributes, is_last;
    bool prefetching; /* they are on their way: see scout.h */
    bool prefetched;  /* they were fetched ahead, and are for `user` alone */
    uint32_t user;
};

/* What a writer must know of the file system that its file is on. */
struct filesystem_traits {
    bool is_nearly_full; /* so writes are not deferred */
    bool close_may_fail; /* it may report write errors only then, as NFS and FUSE do */
};

struct handle {
    LIST_ENTRY(handle) link;
    struct inode *inode; /* held */
    unsigned references; /* one is the kernel's */
    struct fid *fid;     /* a directory's is opened only when needed */
    uint32_t flags;      /* as sent in Tlopen */
    uint32_t iounit;
    struct caller opener;
    struct filesystem_traits traits;
    bool bypasses_pages;
    bool unflushed;    /* written through since the server last closed a descriptor of it */
    bool missed_close; /* it was unflushed when a connection ended, so nobody saw that close */
    bool released;     /* by the kernel */

    /* See late_error.h: for the next write, and for each close until an fsync has reported it. */
    int write_error, sync_error;
    bool lost_lock;

    bool restoring;
    int restore_error;
    uint64_t restore_failed_at;

    struct readahead ahead;
    struct listing listing;
    TAILQ_ENTRY(handle) lister_link;
    bool was_used; /* since handle_close_idle_listers last ran */
};

static inline struct handle *handle_of(const struct fuse_file_info *file)
{
    return (struct handle *)(uintptr_t)file->fh;
}

static inline bool handle_is_writable(const struct handle *handle)
{
    return (handle->flags & P9_OPEN_ACCESS_MASK) != P9_OPEN_READ;
}

/* The flags for Tlopen or Tlcreate that suit those of open(2). */
uint32_t handle_wire_flags(const struct mount *mount, int flags);
/* A handle, or NULL. It holds `fid`, which may be NULL. It fills in `file`,
 * all but keep_cache. */
struct handle *handle_new(struct mount *mount, const struct caller *opener, struct inode *inode,
                          struct fid *fid, struct fuse_file_info *file);
/* For the end of a chain that opens `fid` with these flags of open(2), and for its finish. */
void handle_step_statfs(struct request *request, const struct fid *fid, int flags);
struct filesystem_traits handle_traits_of(const struct request *request, const struct inode *inode);
struct handle *handle_hold(struct handle *handle);
/* Accepts NULL. */
void handle_release(struct mount *mount, struct handle *handle);
void handle_free_all(struct mount *mount, struct inode *inode);

/* Where the kernel opens directories without telling us, those who list one share a handle. It
 * lasts until handle_end_listing, or until too many others are being listed. Borrowed, or NULL. */
struct handle *handle_for_listing(struct mount *mount, struct inode *directory);
void handle_end_listing(struct mount *mount, struct inode *directory);
/* The callback of mount->lister_timer. */
void handle_close_idle_listers(evutil_socket_t fd, short what, void *context);

bool handle_has_writer(const struct inode *inode);
/* Whether the file could have a shared mapping that is writable. */
bool handle_allows_dirty_pages(const struct inode *inode);

/* As request_new, for a request that holds the file's handle. */
void *handle_new_request(fuse_req_t kernel, const struct request_kind *kind,
                         const struct fuse_file_info *file);
/* The open fid of a file, held by the request. A check, as in request.h. */
struct fid *handle_fid(struct request *request, struct handle *handle);
/* A check: none of the inode's handles is being opened again. */
bool handle_all_are_settled(struct request *request);
