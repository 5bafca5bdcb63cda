/* The files that the kernel knows, and the names by which it knows them.
 *
 * An inode lives while the kernel has lookups of it or anything here holds it. Its names are how it
 * is found again on the server (see fid_lookup.h) and what reported changes are compared with. */
#pragma once

#include "client/mount/mount.h"

#include <sys/stat.h>

#define INODE_GETATTR_MASK (P9_GETATTR_BASIC | P9_GETATTR_BTIME | P9_GETATTR_GEN)

enum watch_state {
    WATCH_NONE,
    WATCH_VOUCHED,
    WATCH_REFUSED,
};

/* What the file was like when the kernel's pages of it were last dropped. */
struct page_stamp {
    struct p9_time ctime;
    uint64_t size, expires;
};

/* Which of the extended attributes that programs keep asking for a file lacks: see absence.h. */
struct absence {
    uint64_t asked;
    uint8_t lacking; /* a bit for each name */
};

/* The kernel's i_size lies between these: see kernel_size.h. */
struct size_bounds {
    uint64_t least, most;
    uint64_t told_at;
};

struct inode {
    struct table_entry entry;
    LIST_ENTRY(inode) link;
    uint64_t key; /* see inode_key */
    uint64_t lookups;
    unsigned references;
    bool is_hashed; /* in the table: its number has not passed to another file */

    struct dentry_queue names;    /* the latest first; a directory has at most one */
    struct dentry_queue children; /* oldest first, as a listing has them */
    struct path *paths;
    TAILQ_ENTRY(inode) walked_link;

    /* The cache: see cache.h. */
    struct p9_attributes attributes;
    uint64_t expires;
    uint64_t learned_at;     /* when the latest attributes were asked for */
    uint64_t ctime_moved_at; /* likewise, those that last showed another ctime */
    uint64_t changed_at, data_changed_at, written_at;
    struct page_stamp pages;
    struct size_bounds kernel_size;
    bool has_pages;        /* the kernel may have some, or of a directory its listing */
    bool lacks_capability; /* known only while the file is open for writing */
    struct absence absence;
    char *target; /* of a link, or NULL: the kernel's copy takes a page, which it may evict */

    /* Of a directory. */
    enum watch_state watch;
    uint64_t watch_asked;
    uint64_t entries_changed_at; /* the last change to any of its entries */
    uint64_t listing_expires, distrusted_at;
    struct handle *lister; /* see handle_for_listing */
    pid_t listed_by;
    struct cookie_jar *cookies; /* see cookie.h; may be NULL */

    /* Of an open file. */
    LIST_HEAD(, handle) handles;
    struct lock_list locks;
    struct lock_stamp *lock_stamp; /* NULL until its first lock */
    struct request_queue writes;   /* unfinished, in their order of arrival */
    struct request_queue waiters;  /* woken whenever something of this file's finishes */
    unsigned inner_reads;          /* unfinished reads that began within the file */
    int late_error;                /* see late_error.h */
    bool unsynced, lost_writes;
    bool mode_is_lent; /* see restore.c */
    bool written;      /* by us, since the attributes were fetched */
};

struct dentry {
    struct table_entry entry;
    struct inode *inode;      /* NULL if the kernel was told that there is no such name */
    TAILQ_ENTRY(dentry) link; /* among the inode's names, or the mount's absent ones */
    TAILQ_ENTRY(dentry) sibling;
    TAILQ_ENTRY(dentry) lease_link;
    uint64_t leased_at;      /* 0 unless it is among the mount's leased names */
    struct inode *directory; /* held, unless the name is absent; with `text`, the key */
    char text[];
};

struct inode *inode_of(struct mount *mount, fuse_ino_t id);
fuse_ino_t inode_id(const struct mount *mount, const struct inode *inode);

static inline bool inode_is_directory(const struct inode *inode)
{
    return S_ISDIR(inode->attributes.mode);
}

/* Whether it lies on a mount inside the export, as far as the server tells. */
static inline bool inode_is_on_submount(const struct mount *mount, const struct inode *inode)
{
    return mount_has_dialect(mount) && inode->attributes.gen != 0;
}

/* Whether these are attributes of that very file, as far as the server lets us tell. */
bool inode_is(const struct inode *inode, const struct p9_attributes *attributes);
/* qid.path, made to differ for each bind mount that shows the file. */
uint64_t inode_key(const struct p9_attributes *attributes);
struct inode *inode_with_key(const struct mount *mount, uint64_t key);
/* The inode that has these attributes, or NULL. */
struct inode *inode_find(const struct mount *mount, const struct p9_attributes *attributes);
/* Finds or makes it, and holds it. Returns 0, -ENOMEM, or -EIO if no file can be like that. */
int inode_obtain(struct mount *mount, const struct p9_attributes *attributes, struct inode **inode);
/* Says that the file is gone, so that its number may turn up again as another's. */
void inode_unhash(struct mount *mount, struct inode *inode);
/* Makes the inode stand for another file. Only the root may. */
void inode_become(struct mount *mount, struct inode *inode, const struct p9_attributes *attributes);

/* What to call it in the log. Borrowed. */
const char *inode_label(const struct inode *inode);

struct inode *inode_hold(struct inode *inode);
/* Accepts NULL. */
void inode_release(struct mount *mount, struct inode *inode);
void inode_forget(struct mount *mount, struct inode *inode, uint64_t lookups);
void inode_free_all(struct mount *mount);

struct dentry *dentry_find(const struct mount *mount, struct inode *directory, const char *text);
/* Records what a name leads to, which may be NULL; the caller holds both inodes. Returns 0,
 * -ENOMEM, or -ELOOP if a directory would be inside itself. */
int dentry_set(struct mount *mount, struct inode *directory, const char *text, struct inode *inode);
/* Accepts NULL. */
void dentry_remove(struct mount *mount, struct dentry *name);
