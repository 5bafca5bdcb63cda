/* A small world around the real cache: a host with its server, a kernel, and the calls in flight
 * between them. Every step is separate, so that t/unit/cache.c can take them in any order.
 *
 * Files are numbered. The first DIRECTORIES are the root and the directories in it, and each of
 * those has the same few names, which lead to regular files. A directory's times never move, as if
 * all its changes fell into one clock tick, so nothing but the cache can keep a listing right. */
#pragma once

#include "client/fs/cache/cache.h"
#include "common/base.h"
#include "t/unit/unit.h"

enum {
    DIRECTORIES = 3,
    NAMES = 3,
    FILES = 256,
    KERNEL_INODES = 32,
    CALLS = 4,
    BACKLOG = 1024,
    NO_FILE = -1,
};

/* Check's own assertions write to a file each time that they pass. */
#define REQUIRE(condition) ((condition) ? (void)0 : (void)ck_abort_msg("not so: %s", #condition))

/* host.c */

struct host_file {
    uint64_t links, mode_version, data_version, xattr_version, ctime;
};

struct host_event {
    int directory, name; /* NO_FILE as the name: the directory itself */
    uint8_t what;
};

struct host {
    struct host_file files[FILES];
    int file_count;
    int entries[DIRECTORIES][NAMES];
    bool can_watch[DIRECTORIES], is_watched[DIRECTORIES];
    struct host_event events[BACKLOG]; /* inotify's queue */
    unsigned event_count;
    struct p9_change reports[BACKLOG]; /* on their way to the mount */
    unsigned report_count;
};

extern const char *const model_names[NAMES];

void host_init(struct host *host, bool has_unwatchable_directory);
struct p9_attributes host_attributes(const struct host *host, int file);
/* These return whether they were possible. */
bool host_create(struct host *host, int directory, int name);
bool host_link(struct host *host, int directory, int name, int new_name);
bool host_unlink(struct host *host, int directory, int name);
bool host_rename(struct host *host, int directory, int name, int new_directory, int new_name);
/* `version` is one of the file's. The event goes to one of its names. */
bool host_change(struct host *host, int file, uint64_t *version);
bool host_watch(struct host *host, int directory);
void host_end_watch(struct host *host, int directory);
void host_overflow(struct host *host);
void host_disconnect(struct host *host);
/* The server takes the oldest event, and looks at its name. */
void host_report(struct host *host);

/* kernel.c */

struct kernel_inode {
    struct inode *inode; /* NULL in a free slot */
    int file;
    uint64_t lookups, attr_version, expires;
    struct p9_attributes attributes;
    bool is_open, has_pages;
    uint64_t data_version; /* of the pages */
    int listing[NAMES];    /* a directory's pages */
    unsigned users;        /* calls in flight */
    unsigned readers;      /* of those, the ones that have its pages locked */
    unsigned lock_holders; /* of a directory's i_rwsem */
    bool is_locked_exclusively;
    bool has_notice; /* to drop its pages */
};

struct kernel_dentry {
    uint64_t serial; /* 0 if there is none */
    struct kernel_inode *inode;
    uint64_t expires;
};

struct name_notice {
    int name;
    bool expire_only;
};

struct kernel {
    struct kernel_inode inodes[KERNEL_INODES]; /* the directories come first */
    struct kernel_dentry dentries[DIRECTORIES][NAMES];
    uint64_t attr_version, dentry_serial;
    struct name_notice notices[DIRECTORIES][BACKLOG];
    unsigned notice_counts[DIRECTORIES];
};

/* Their context is the struct kernel. */
extern const struct cache_hooks kernel_hooks;

/* Counts a lookup, as fuse_iget does. */
struct kernel_inode *kernel_get_inode(struct kernel *kernel, struct inode *inode);
/* As fuse_change_attributes. `asked` is the attr_version of the request, or 0 to take them anyway.
 */
void kernel_take_attributes(struct kernel *kernel, struct kernel_inode *inode,
                            const struct p9_attributes *attributes, uint64_t expires,
                            uint64_t asked);
void kernel_invalidate_attributes(struct kernel *kernel, struct kernel_inode *inode);
void kernel_set_dentry(struct kernel *kernel, int directory, int name, struct kernel_inode *inode,
                       uint64_t expires);
/* These return whether there was a notice, and the kernel could get the lock for it. */
bool kernel_take_name_notice(struct kernel *kernel, int directory);
bool kernel_take_page_notice(struct kernel_inode *inode);
/* Does nothing to an inode that is in use. */
void kernel_evict(struct kernel *kernel, struct cache *cache, struct kernel_inode *inode);

/* calls.c */

enum call_kind {
    CALL_LOOKUP,
    CALL_GETATTR,
    CALL_READDIR,
    CALL_OPEN,
    CALL_READ,
    CALL_LISTXATTR,
    CALL_CHMOD, /* this and the rest are changes */
    CALL_CREATE,
    CALL_UNLINK,
    CALL_RENAME,
    CALL_KINDS,
};

enum call_phase {
    PHASE_FREE,
    PHASE_ASKED,    /* by the kernel */
    PHASE_SENT,     /* by the daemon */
    PHASE_DONE,     /* by the server */
    PHASE_ANSWERED, /* by the daemon; only a GETATTR waits here for the kernel to take that in */
};

struct model_call {
    enum call_kind kind;
    enum call_phase phase;
    int directory, name, new_directory, new_name;
    struct kernel_inode *inode;
    uint64_t attr_version, dentry_serial;
    bool is_revalidation; /* a lookup of a positive dentry, which takes no lock */

    struct ticket ticket;
    uint64_t watch_token;
    struct inode *source, *target;

    bool succeeded, is_watched;
    struct p9_attributes attributes, entries[NAMES];
    uint64_t version, expires;
};

/* Stands in for the real one, of which the cache only asks whether there are any. */
struct handle {
    LIST_ENTRY(handle) link;
};

struct model {
    uint64_t now;
    struct cache cache;
    struct host host;
    struct kernel kernel;
    struct model_call calls[CALLS];
    struct handle handles[KERNEL_INODES];
};

/* Has the kernel make the call, which has its kind and operands, unless it could not now. */
void call_begin(struct model *model, struct model_call *call);
/* Takes it to its next phase. */
void call_advance(struct model *model, struct model_call *call);
/* Its connection has ended. */
void call_lose(struct model *model, struct model_call *call);
