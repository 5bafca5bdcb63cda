#include "client/fs/cache/inode.h"

#include "client/fs/cache/lease.h"
#include "client/fs/core/cookie.h"
#include "client/fs/services/fid_lookup.h"
#include "common/hash.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

enum {
    MOST_ABSENT_NAMES = 65536, /* the kernel does not say when it forgets one */
    INODES_WORTH_A_TRIM = 4096,
};

_Static_assert(offsetof(struct dentry, text) ==
                   offsetof(struct dentry, directory) + sizeof(struct inode *),
               "the directory and the text form one key");

struct inode *inode_of(struct mount *mount, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? mount->root : (struct inode *)(uintptr_t)id;
}

fuse_ino_t inode_id(const struct mount *mount, const struct inode *inode)
{
    return inode == mount->root ? FUSE_ROOT_ID : (uintptr_t)inode;
}

/* ninepind gives a tag of the mount as gen. */
uint64_t inode_key(const struct p9_attributes *attributes)
{
    uint64_t gen = attributes->valid & P9_GETATTR_GEN ? attributes->gen : 0;

    return attributes->qid.path ^ hash_number(gen);
}

/* File systems reuse inode numbers at once, so the number alone proves little. */
bool inode_is(const struct inode *inode, const struct p9_attributes *attributes)
{
    const struct p9_attributes *known = &inode->attributes;
    uint64_t both = known->valid & attributes->valid;

    return inode_key(attributes) == inode->key && attributes->size <= INT64_MAX &&
           ((known->mode ^ attributes->mode) & S_IFMT) == 0 &&
           (!(both & P9_GETATTR_BTIME) ||
            memcmp(&known->btime, &attributes->btime, sizeof known->btime) == 0);
}

struct inode *inode_with_key(const struct mount *mount, uint64_t key)
{
    struct table_entry *entry = table_find(&mount->inodes, &key, sizeof key);

    return entry ? CONTAINER_OF(entry, struct inode, entry) : NULL;
}

struct inode *inode_find(const struct mount *mount, const struct p9_attributes *attributes)
{
    struct inode *inode = inode_with_key(mount, inode_key(attributes));

    return inode && inode_is(inode, attributes) ? inode : NULL;
}

void inode_unhash(struct mount *mount, struct inode *inode)
{
    if (inode->is_hashed)
        table_remove(&mount->inodes, &inode->entry);
    inode->is_hashed = false;
}

void inode_become(struct mount *mount, struct inode *inode, const struct p9_attributes *attributes)
{
    struct inode *earlier = inode_with_key(mount, inode_key(attributes));

    if (earlier)
        inode_unhash(mount, earlier);
    inode_unhash(mount, inode);
    inode->key = inode_key(attributes);
    inode->attributes = *attributes;
    inode->is_hashed =
        table_add(&mount->inodes, &inode->entry, &inode->key, sizeof inode->key) == 0;
}

static bool is_possible(const struct p9_attributes *attributes)
{
    mode_t mode = attributes->mode;

    return attributes->size <= INT64_MAX &&
           (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
            S_ISFIFO(mode) || S_ISSOCK(mode));
}

int inode_obtain(struct mount *mount, const struct p9_attributes *attributes, struct inode **inode)
{
    if (!is_possible(attributes))
        return -EIO;
    struct inode *found = inode_find(mount, attributes);
    if (!found) {
        if (!(found = calloc(1, sizeof *found)))
            return -ENOMEM;
        inode_become(mount, found, attributes);
        if (!found->is_hashed) {
            free(found);
            return -ENOMEM;
        }
        TAILQ_INIT(&found->names);
        TAILQ_INIT(&found->children);
        TAILQ_INIT(&found->writes);
        TAILQ_INIT(&found->waiters);
        LIST_INSERT_HEAD(&mount->all_inodes, found, link);
        mount->inode_count++;
        mount->inode_peak = MAX(mount->inode_peak, mount->inode_count);
    }
    *inode = inode_hold(found);
    return 0;
}

const char *inode_label(const struct inode *inode)
{
    if (!TAILQ_EMPTY(&inode->names))
        return TAILQ_FIRST(&inode->names)->text;
    return inode_is_directory(inode) ? "a directory" : "a removed file";
}

struct inode *inode_hold(struct inode *inode)
{
    inode->references++;
    return inode;
}

/* Returns the directory that the name held, if it did. */
static struct inode *free_name(struct mount *mount, struct dentry *name)
{
    struct inode *held = name->inode ? name->directory : NULL;
    struct dentry_queue *queue = name->inode ? &name->inode->names : &mount->absent_names;

    lease_forget(mount, name);
    mount->absent_count -= !name->inode;
    TAILQ_REMOVE(queue, name, link);
    TAILQ_REMOVE(&name->directory->children, name, sibling);
    table_remove(&mount->names, &name->entry);
    free(name);
    return held;
}

/* Its names must have gone, and so any children that it still has are absent ones. */
static void free_inode(struct mount *mount, struct inode *inode)
{
    for (struct dentry *next, *name = TAILQ_FIRST(&inode->children); name; name = next) {
        next = TAILQ_NEXT(name, sibling);
        free_name(mount, name);
    }
    if (inode->is_hashed)
        mount->forgotten_change_at = MAX(mount->forgotten_change_at, inode->changed_at);
    fid_lookup_drop(mount, inode);
    inode_unhash(mount, inode);
    LIST_REMOVE(inode, link);
    cookie_jar_free(inode->cookies);
    free(inode->lock_stamp);
    free(inode->target);
    free(inode);
    /* By itself malloc returns only the top of the heap. */
    if (--mount->inode_count <= mount->inode_peak / 4 && mount->inode_peak >= INODES_WORTH_A_TRIM) {
        mount->inode_peak = mount->inode_count;
        malloc_trim(0);
    }
}

/* Frees a directory that nothing needs, then those above it, in a loop: trees can be deep. */
static void release_directory(struct mount *mount, struct inode *directory)
{
    while (directory && --directory->references == 0 && directory->lookups == 0) {
        struct dentry *name = TAILQ_FIRST(&directory->names);
        struct inode *parent = name ? free_name(mount, name) : NULL;
        free_inode(mount, directory);
        directory = parent;
    }
}

void inode_release(struct mount *mount, struct inode *inode)
{
    if (!inode || --inode->references > 0 || inode->lookups > 0)
        return;
    for (struct dentry *next, *name = TAILQ_FIRST(&inode->names); name; name = next) {
        next = TAILQ_NEXT(name, link);
        release_directory(mount, free_name(mount, name));
    }
    free_inode(mount, inode);
}

void inode_forget(struct mount *mount, struct inode *inode, uint64_t lookups)
{
    inode->lookups -= MIN(lookups, inode->lookups);
    inode_release(mount, inode_hold(inode));
}

void inode_free_all(struct mount *mount)
{
    for (struct table_entry *entry; (entry = table_first(&mount->names));)
        free_name(mount, CONTAINER_OF(entry, struct dentry, entry));
    for (struct inode *next, *inode = LIST_FIRST(&mount->all_inodes); inode; inode = next) {
        next = LIST_NEXT(inode, link);
        free_inode(mount, inode);
    }
}

struct dentry *dentry_find(const struct mount *mount, struct inode *directory, const char *text)
{
    struct {
        struct inode *directory;
        char text[P9_NAME_MAX];
    } key;
    size_t length = strlen(text);

    if (length > sizeof key.text)
        return NULL;
    key.directory = directory;
    memcpy(key.text, text, length);
    struct table_entry *entry = table_find(&mount->names, &key, sizeof(struct inode *) + length);
    return entry ? CONTAINER_OF(entry, struct dentry, entry) : NULL;
}

void dentry_remove(struct mount *mount, struct dentry *name)
{
    if (!name)
        return;
    /* Another server's fid may be no more than the path that it was walked by. */
    if (name->inode && !mount_has_dialect(mount))
        fid_lookup_drop(mount, name->inode);
    release_directory(mount, free_name(mount, name));
}

static bool is_inside(const struct inode *directory, const struct inode *ancestor)
{
    while (directory != ancestor && !TAILQ_EMPTY(&directory->names))
        directory = TAILQ_FIRST(&directory->names)->directory;
    return directory == ancestor;
}

static void add_absent(struct mount *mount, struct dentry *name)
{
    TAILQ_INSERT_TAIL(&mount->absent_names, name, link);
    if (++mount->absent_count > MOST_ABSENT_NAMES) {
        struct dentry *oldest = TAILQ_FIRST(&mount->absent_names);
        notifier_drop_name(&mount->notifier, inode_id(mount, oldest->directory), oldest->text,
                           false);
        free_name(mount, oldest);
    }
}

int dentry_set(struct mount *mount, struct inode *directory, const char *text, struct inode *inode)
{
    struct dentry *name = dentry_find(mount, directory, text);
    size_t length = strlen(text);

    if (name && name->inode == inode) {
        lease_note(mount, name);
        if (inode) {
            TAILQ_REMOVE(&inode->names, name, link);
            TAILQ_INSERT_HEAD(&inode->names, name, link);
        }
        return 0;
    }
    if (inode &&
        (inode == mount->root || (!TAILQ_EMPTY(&inode->children) && is_inside(directory, inode)) ||
         inode == directory))
        return -ELOOP;
    dentry_remove(mount, name);
    if (inode && inode_is_directory(inode))
        dentry_remove(mount, TAILQ_FIRST(&inode->names));

    if (!(name = malloc(sizeof *name + length + 1)))
        return -ENOMEM;
    *name = (struct dentry){.inode = inode, .directory = directory};
    memcpy(name->text, text, length + 1);
    if (table_add(&mount->names, &name->entry, &name->directory, sizeof(struct inode *) + length)) {
        free(name);
        return -ENOMEM;
    }
    TAILQ_INSERT_TAIL(&directory->children, name, sibling);
    lease_note(mount, name);
    if (inode) {
        inode_hold(directory);
        TAILQ_INSERT_HEAD(&inode->names, name, link);
    } else {
        add_absent(mount, name);
    }
    return 0;
}
