/* The seam between the file system and whatever carries FUSE requests to it.
 *
 * A front end decodes each request of the kernel's, and passes it to a handler in ops/ops.h as a
 * `struct call` with typed arguments. It also maps node ids and file handles to pointers and back.
 * The file system answers, and notifies the kernel, only through `struct frontend_ops`. Nothing in
 * client/fs knows of libfuse; client/mount is the front end for /dev/fuse, and client/virtiofs the
 * one for a guest.
 *
 * All of this is for the loop's thread. Errors are negative errnos, and expiry times are by
 * clock_now(). */
#pragma once

#include "common/scatter.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/uio.h>

struct frontend;
struct handle;
struct inode;

/* A request of the kernel's. It is borrowed for the handler, while `token` lasts until the answer.
 */
struct call {
    struct fs *fs;
    void *token; /* the front end's own */
    uint32_t uid, gid;
    pid_t pid; /* the caller's thread, or 0 if it is not in our pid namespace */
    mode_t umask;
    /* Optional. The kernel's own pages for the data of a READ or WRITE, which may be used until the
     * answer. A request that goes on after that must first call scatter_detach. */
    struct scatter_position pages;
};

struct attributes_answer {
    struct stat status;
    bool has_birth_time;
    struct timespec birth_time;
    uint64_t expires;
};

struct entry_answer {
    struct inode *inode; /* the kernel gets one lookup of it; NULL for a negative entry */
    uint64_t expires;
    struct attributes_answer attributes;
};

struct open_answer {
    struct handle *handle; /* the kernel gets one reference; NULL for the replay agent */
    bool direct_io, keep_cache, cache_readdir, no_flush; /* FOPEN_* */
};

enum answer_kind {
    ANSWER_ERROR, /* or plain success, with an error of 0 */
    ANSWER_ATTRIBUTES,
    ANSWER_STATX, /* also in `attributes` */
    ANSWER_ENTRY,
    ANSWER_OPEN,
    ANSWER_CREATE,
    ANSWER_DATA,
    ANSWER_DATA_IN_PLACE, /* `size` bytes are in the call's pages */
    ANSWER_WRITTEN,       /* in `size` */
    ANSWER_XATTR_SIZE,    /* in `size` */
    ANSWER_OFFSET,
    ANSWER_LINK_TARGET,
    ANSWER_STATFS,
    ANSWER_LOCK,
    ANSWER_IOCTL, /* a result of 0, and one vector in `data` */
};

/* All that it points to is borrowed for the call that takes it. */
struct answer {
    enum answer_kind kind;
    union {
        int error;
        struct attributes_answer attributes;
        struct entry_answer entry;
        struct open_answer open;
        struct {
            struct entry_answer entry;
            struct open_answer open;
        } create;
        struct {
            const struct iovec *vectors;
            int count;
        } data;
        size_t size;
        uint64_t offset;
        const char *link_target;
        const struct statvfs *statfs;
        struct flock lock;
    };
};

/* One entry of a directory, as READDIR or READDIRPLUS has it. */
struct listed_entry {
    const char *name;
    uint64_t next_cookie;
    bool plus;
    /* Without an inode it is a bare name, and only st_ino and the type in st_mode count. */
    struct entry_answer entry;
};

/* Borrowed until `done` is called, from the loop. */
struct notice_waiter {
    void (*done)(struct notice_waiter *waiter);
    size_t fences; /* for the front end */
};

/* A guest cannot be notified of anything. Its front end ignores the notices, and limits for how
 * long the guest keeps what it is told. It needs no store_file, store_byte or wake_agent. */
struct frontend_ops {
    /* Ends a call. Fails if the kernel has not taken the answer. */
    int (*answer)(struct frontend *frontend, void *token, const struct answer *answer);
    /* Encodes an entry if it fits in `room`, which may be 0. Returns the size that it needs. */
    size_t (*pack_entry)(struct frontend *frontend, void *token, const struct listed_entry *entry,
                         char *to, size_t room);
    /* Keeps `*data`, an argument of the running handler, beyond it. Returns the buffer that it is
     * in from now on, or NULL. Not used for a call that has pages. */
    struct buffer *(*keep_data)(struct frontend *frontend, const char **data, size_t size);
    /* The caller's supplementary groups, as getgroups(2) gives them. */
    int (*get_groups)(struct frontend *frontend, void *token, gid_t *groups, int room);
    /* Has interrupt_note_signal called with `context` if FUSE_INTERRUPT comes for the call. */
    void (*watch_signals)(struct frontend *frontend, void *token, void *context);
    /* Only for a guest. Whether it still trusts attributes that differ from the inode's. */
    bool (*trusts_other_attributes)(struct frontend *frontend, struct inode *inode);

    /* These two have happened on return. FUSE_NOTIFY_STORE locks pages, so no read of the file may
     * be in progress. */
    void (*drop_attributes)(struct frontend *frontend, struct inode *inode);
    int (*store_file)(struct frontend *frontend, struct inode *inode, const void *data,
                      size_t size);

    /* These post a notice, which takes effect later, as the kernel needs a lock for it. Those about
     * one directory's names take effect in order, and so do those about one inode's pages. */
    void (*drop_name)(struct frontend *frontend, struct inode *directory, const char *name,
                      bool expire_only);
    /* Of a directory, that is its listing. The kernel first writes out dirty pages. */
    void (*drop_pages)(struct frontend *frontend, struct inode *inode);
    /* FUSE_NOTIFY_STORE, which also raises the kernel's i_size to include that byte. */
    void (*store_byte)(struct frontend *frontend, struct inode *inode, uint64_t offset, char byte);

    /* Whether a notice about the inode's pages may have taken effect since then, or is still to. */
    bool (*is_dropping_pages)(struct frontend *frontend, struct inode *inode, uint64_t since);
    /* Whether a notice about a name in the directory has yet to take effect. */
    bool (*is_dropping_names)(struct frontend *frontend, struct inode *directory);
    /* Waits for the notices so far about the inode's pages. With `and_others`, also for all other
     * notices, except those about a directory whose lock the kernel has waited a second for.
     * Returns false, and makes no callback, if there are none. */
    bool (*await_notices)(struct frontend *frontend, struct inode *inode, bool and_others,
                          struct notice_waiter *waiter);
    bool (*is_idle)(struct frontend *frontend);

    /* Has the replay agent ask for commands: see events/replay.h. */
    void (*wake_agent)(struct frontend *frontend);
};

/* What the kernel agreed to in FUSE_INIT. */
struct kernel_features {
    bool is_guest;       /* it gets no notices, and its pids mean nothing here */
    bool can_map_direct; /* direct_io handles can be mapped, and are coherent with the page cache */
    bool can_skip_opendir;
    bool can_expire; /* a dentry can be made to expire without being dropped */
};

/* A front end embeds this. */
struct frontend {
    const struct frontend_ops *ops;
};
