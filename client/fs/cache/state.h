/* The cache's types. They are here, below inode.h, because inodes and dentries embed them.
 *
 * Only the files of this folder may read or write the fields. Everyone else goes through cache.h.
 *
 * Fields hold two kinds of number. A sequence number says in which order things happened, and comes
 * from one counter. A time, in the nanoseconds that callers pass in, only says when a fact expires.
 */
#pragma once

#include "common/table.h"
#include "proto/message.h"

#include <stdbool.h>
#include <sys/queue.h>

struct dentry;
struct inode;

/* Taken just before a question is sent to the server. The answer is no older than its ticket. */
struct ticket {
    uint64_t sequence;
    uint64_t time;
};

enum cache_mode {
    CACHE_AUTO,
    CACHE_NONE,
    CACHE_LOOSE,
    CACHE_FAST,
};

/* Whether what is kept rests on the server's change reports. */
static inline bool cache_mode_is_coherent(enum cache_mode mode)
{
    return mode == CACHE_AUTO || mode == CACHE_FAST;
}

struct cache_policy {
    enum cache_mode mode;
    bool has_watches;   /* the server has Twatch */
    bool raises_events; /* so watches are wanted even with CACHE_NONE */
    bool has_barrier;   /* the server has Tbarrier */
    bool pipelines; /* changes are sent without waiting, and what is known answers for the server */
    bool can_expire; /* the kernel has FUSE_EXPIRE_ONLY, from Linux 6.2 */
};

/* How the cache acts on the world. None of these may fill or invalidate anything. */
struct cache_hooks {
    /* The kernel's copies. Attributes are gone on return; pages and names go a little later. */
    void (*drop_attributes)(void *context, struct inode *inode);
    void (*drop_pages)(void *context, struct inode *inode);
    void (*drop_name)(void *context, struct inode *directory, const char *name, bool expire_only);
    /* Whether a drop of the inode's pages may have taken effect since that time, or is still to. */
    bool (*is_dropping_pages)(void *context, struct inode *inode, uint64_t since);
    /* Whether a drop of any name in the directory has yet to take effect. */
    bool (*is_dropping_names)(void *context, struct inode *directory);

    /* Has the inode's dentry checked by a walk, and passed to cache_drop_dentry if it is wrong. */
    void (*verify_dentry)(void *context, struct inode *inode);

    /* For those who keep other state in an inode. */
    void (*filled)(void *context, struct inode *inode, const struct p9_attributes *attributes,
                   struct ticket ticket);
    void (*changed)(void *context, struct inode *inode);
    void (*losing_name)(void *context, const struct dentry *dentry); /* a positive one */
    void (*freeing)(void *context, struct inode *inode);
};

enum watch_state {
    WATCH_NONE,
    WATCH_PENDING, /* a Twatch is in flight */
    WATCH_ACTIVE,  /* the server reports every change in the directory */
    WATCH_REFUSED,
};

/* What a file was like when the kernel's pages of it were last dropped. */
struct page_stamp {
    struct p9_time ctime;
    uint64_t size;
    uint64_t expires;
    bool is_settled; /* an equal ctime proves the pages right, with or without a watch */
    bool has_reader; /* the server has let `reader` open the file as it was then */
    uint32_t reader;
};

/* The kernel's i_size lies between these two. */
struct size_bounds {
    uint64_t least, most;
    uint64_t touched; /* sequence: the kernel last had reason to advance its attr_version */
};

struct xattr_state {
    uint64_t changed; /* sequence */
    uint64_t expires; /* time, for all that is known below */
    char *list;       /* as listxattr(2) gives it; NULL if it is empty or unknown */
    uint32_t list_size;
    uint32_t list_user; /* only root sees trusted.*, so a list is good for one uid */
    bool has_list;
    uint8_t absent_acls;   /* enum acl_bit */
    bool lacks_capability; /* known only while the file is open for writing */
};

/* See name_set.c. */
struct name_set {
    uint64_t since;       /* sequence: it has every name that was reported after this */
    uint64_t next_offset; /* it has the listing up to here */
    uint64_t expires;     /* time; 0 until it is complete */
    size_t count, capacity;
    uint32_t hashes[]; /* open addressing; 0 is a free slot */
};

/* See new_directory.c. */
struct watch_alias {
    struct table_entry entry;
    uint64_t cookie;
    struct inode *directory;
};

struct directory_state {
    enum watch_state watch;
    uint64_t watch_token;      /* sequence: the Twatch that is pending, or that made it active */
    uint64_t watch_since;      /* sequence: the reply to that Twatch */
    uint64_t refused_until;    /* time */
    uint64_t entries_changed;  /* sequence */
    uint64_t listing_expires;  /* time: for the kernel's copy of the listing */
    uint64_t made;             /* sequence: by this mount; 0 once another has changed its entries */
    unsigned pending_names;    /* see pending.c */
    struct name_set *names;    /* see name_set.c; may be NULL */
    struct watch_alias *alias; /* see new_directory.c; may be NULL */
};

struct inode_state {
    uint64_t expires;         /* time: for the attributes */
    uint64_t uncovered_until; /* time: see barrier.c */
    uint64_t disturbed_until; /* time: see kernel_size.c */
    uint64_t vouched_until;   /* time: the attributes hold, but for our own changes */
    /* Sequence numbers of the last such events. */
    uint64_t filled, changed, data_changed, written;
    uint64_t changed_by_others; /* of a directory, also anything in it */
    unsigned pending_changes;   /* see pending.c */
    bool is_current;            /* no change is known of since the attributes were fetched */
    bool is_doubted;            /* it would be, but for a report of our own change that differed */
    bool was_written;           /* by us, since the attributes were fetched */
    bool kernel_may_differ;     /* it may have kept earlier attributes than the inode has now */
    bool has_pages;             /* the kernel may have some, or of a directory its listing */
    bool was_closed;            /* by a writer of ours, and the report of that is still to come */
    bool is_multiply_linked, is_uncovered; /* it is on that list of the cache's */
    LIST_ENTRY(inode) multiply_linked_link, uncovered_link;
    struct page_stamp pages;
    struct size_bounds kernel_size;
    struct xattr_state xattrs;
    struct directory_state directory;
};

struct dentry_state {
    uint64_t expires;         /* time: until then the kernel may trust its own dentry */
    uint64_t uncovered_until; /* time: see barrier.c */
    bool is_told;             /* the kernel has been given it, however briefly it may trust it */
    bool is_watched;          /* if the name changes, a report is sure to come */
    bool is_ours;             /* we changed the name, and the report of that is still to come */
    bool is_uncovered;        /* it is on that list */
    LIST_ENTRY(dentry) uncovered_link;
};

TAILQ_HEAD(dentry_queue, dentry);

struct cache {
    struct cache_policy policy;
    const struct cache_hooks *hooks;
    void *context;

    /* The tree, which inode.c keeps. Others may read `root`, `all_inodes` and `inode_count`. */
    struct inode *root;
    LIST_HEAD(, inode) all_inodes;
    struct table inodes;                   /* by inode_key */
    struct table watch_aliases;            /* by cookie */
    struct table dentries;                 /* by parent and name */
    struct dentry_queue negative_dentries; /* oldest first */
    size_t negative_count, inode_count;
    size_t name_set_slots;

    uint64_t sequence;
    /* Sequence numbers of the last such events. */
    uint64_t unknown_changed; /* a change to a file that had no inode here, or has none any more */
    uint64_t links_changed;   /* some file may have lost a hard link */
    uint64_t anything_changed;
    uint64_t lock_granted;
    uint64_t stray_report;               /* one with a cookie that we did not know */
    LIST_HEAD(, inode) multiply_linked;  /* files with cached attributes and more than one link */
    LIST_HEAD(, inode) uncovered_inodes; /* see barrier.c */
    LIST_HEAD(, dentry) uncovered_dentries;

    struct ticket statfs_ticket;
    uint64_t statfs_key, statfs_expires;
};
