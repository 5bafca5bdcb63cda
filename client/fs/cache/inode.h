/* The tree of files that the kernel knows: inodes, and the dentries that name them.
 *
 * An inode lives while the kernel has lookups of it (FUSE's nlookup) or anything here holds it. Its
 * dentries are how it is found again on the server, and what change reports are compared with. This
 * module only keeps the tree; cache.h says what in it is still valid. For the loop's thread. */
#pragma once

#include "client/fs/cache/state.h"

#include <sys/stat.h>
#include <sys/types.h>

#define INODE_GETATTR_MASK (P9_GETATTR_BASIC | P9_GETATTR_BTIME | P9_GETATTR_GEN)

TAILQ_HEAD(request_queue, request);
LIST_HEAD(lock_list, held_lock);

/* A file can be handed to the kernel before the server has made it: see deferred_make.h. */
enum existence {
    INODE_EXISTS,
    INODE_TO_BE_MADE, /* it is not hashed, and its attributes are predictions */
    INODE_NEVER_MADE,
};

/* The sequence numbers of the latest such entries that concern an inode: see core/pipeline.h. */
struct pipeline_marks {
    uint64_t any; /* that changes the inode itself, and not just a directory's entries */
    uint64_t name, creation, append, overwrite, permissions, times;
};

struct inode {
    enum existence existence;
    struct table_entry entry;
    LIST_ENTRY(inode) link;
    uint64_t key; /* see inode_key */
    uint64_t lookups;
    unsigned references;
    bool is_aside;  /* its latest lookup was the replay agent's, under a name that is not its own */
    bool is_hashed; /* in the table: its number has not passed to another file */
    struct dentry_queue dentries; /* the latest first; a directory has at most one */
    struct dentry_queue children; /* oldest first, as a listing has them */

    struct p9_attributes attributes; /* the last that were heard of, whether valid or not */
    struct inode_state cached;

    /* The rest belongs to the layers above. */
    void *frontend_state;
    struct path_fid *path_fids;
    TAILQ_ENTRY(inode) path_fid_link;
    char *link_target;            /* or NULL. The kernel's copy takes a page, which it may evict. */
    LIST_HEAD(, name_view) views; /* see events/view.h */
    unsigned probes;              /* see events/probe.h */
    struct pipeline_marks pipelined;
    struct small_file *fetched; /* see small_files.h; may be NULL */
    pid_t creator;              /* see answer_creator in ops/attributes.c */
    bool creator_will_ask;

    /* Of a directory. */
    struct handle *lister; /* see lister.h */
    pid_t listed_by;
    uint64_t listed_at;                /* a sequence number */
    unsigned missed_lookups;           /* since a listing last answered one: see prefetch.h */
    unsigned searched_children;        /* subdirectories whose listings were fetched for lookups */
    struct cookie_jar *cookies;        /* see cookie.h; may be NULL */
    uint32_t watcher_uid, watcher_gid; /* of the last caller to be told of it */
    struct queued_event *departure;    /* the first that is to move or remove it, or NULL */

    /* Of an open file. */
    LIST_HEAD(, handle) handles;
    struct lock_list locks;
    struct lock_stamp *lock_stamp; /* NULL until its first lock */
    struct request_queue writes;   /* unfinished, in their order of arrival */
    struct request_queue waiters;  /* woken whenever something of this file's finishes */
    unsigned inner_reads;          /* unfinished reads that began within the file */
    unsigned settling_opens;       /* see check_file_not_replaying */
    int late_error;                /* see late_error.h */
    TAILQ_ENTRY(inode) late_error_link;
    bool late_error_is_known; /* of a directory: the fsync of one above has reported it */
    bool unsynced, lost_writes;
    bool mode_is_lent; /* see recovery.c */
};

struct dentry {
    struct table_entry entry;
    struct inode *inode;      /* NULL in a negative dentry: there is no such name */
    TAILQ_ENTRY(dentry) link; /* among the inode's dentries, or the cache's negative ones */
    TAILQ_ENTRY(dentry) sibling;
    struct dentry_state cached;
    struct inode *parent; /* held, unless the dentry is negative; with `name`, the key */
    char name[];
};

static inline bool inode_is_directory(const struct inode *inode)
{
    return S_ISDIR(inode->attributes.mode);
}

/* The name that the inode was last seen under, or NULL. */
static inline struct dentry *inode_dentry(const struct inode *inode)
{
    return TAILQ_FIRST(&inode->dentries);
}

/* Goes once round a directory's dentries: the next one, or NULL if that would be `first` again. */
static inline const struct dentry *dentry_next_sibling(const struct dentry *dentry,
                                                       const struct dentry *first)
{
    const struct dentry *next = TAILQ_NEXT(dentry, sibling);

    if (!next)
        next = TAILQ_FIRST(&dentry->parent->children);
    return next == first ? NULL : next;
}

/* Whether these are attributes of that very file, as far as the server lets us tell. */
bool inode_is(const struct inode *inode, const struct p9_attributes *attributes);
/* qid.path, made to differ for each bind mount that shows the file. */
uint64_t inode_key(const struct p9_attributes *attributes);
struct inode *inode_with_key(const struct cache *cache, uint64_t key);
/* The inode of the file that has these attributes, or NULL. */
struct inode *inode_find(const struct cache *cache, const struct p9_attributes *attributes);
/* Finds or makes it, and holds it. Returns 0, -ENOMEM, or -EIO if no file can be like that. */
int inode_obtain(struct cache *cache, const struct p9_attributes *attributes, struct inode **inode);
/* A held inode that inode_find will never find, or NULL. */
struct inode *inode_new_unhashed(struct cache *cache, const struct p9_attributes *attributes);
/* Says that the file is gone, so that its number may turn up again as another's. */
void inode_unhash(struct cache *cache, struct inode *inode);
/* Makes the inode stand for another file. Only the root may, and one that was to be made. */
void inode_become(struct cache *cache, struct inode *inode, const struct p9_attributes *attributes);
/* As inode_is, for what a fid of the inode has said. The root is whatever the server exports now,
 * so if that directory has been made again, the root becomes the new one. */
bool inode_confirm(struct cache *cache, struct inode *inode,
                   const struct p9_attributes *attributes);

/* Whether the directory is that one, or below it. */
bool inode_is_inside(const struct inode *directory, const struct inode *ancestor);

/* What to call it in the log. Borrowed. */
const char *inode_label(const struct inode *inode);

struct path_text {
    char text[512];
};

/* For the log: the path from the root to a name in the directory. A long one loses its start. */
struct path_text inode_path(const struct inode *directory, const char *name);

struct inode *inode_hold(struct inode *inode);
/* Accepts NULL. */
void inode_release(struct cache *cache, struct inode *inode);
void inode_forget(struct cache *cache, struct inode *inode, uint64_t lookups);
void inode_free_all(struct cache *cache);

struct dentry *dentry_find(const struct cache *cache, struct inode *parent, const char *name);

/* The rest is for this folder alone, as it does not tell the kernel. */

void inode_free_names(struct cache *cache, struct inode *directory);
void inode_free_alias(struct cache *cache, struct inode *directory);

/* Records what a name leads to, which may be NULL; the caller holds both inodes. Returns 0,
 * -ENOMEM, or -ELOOP if a directory would be inside itself. */
int dentry_set(struct cache *cache, struct inode *parent, const char *name, struct inode *inode,
               struct dentry **dentry);
/* Accepts NULL. */
void dentry_remove(struct cache *cache, struct dentry *dentry);
