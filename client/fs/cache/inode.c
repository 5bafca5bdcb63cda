#include "client/fs/cache/inode.h"

#include "common/base.h"
#include "common/hash.h"

#include <errno.h>
#include <stdlib.h>

_Static_assert(offsetof(struct dentry, name) ==
                   offsetof(struct dentry, parent) + sizeof(struct inode *),
               "the parent and the name form one key");

/* ninepind puts a tag of the host's mount in gen. */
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

struct inode *inode_with_key(const struct cache *cache, uint64_t key)
{
    struct table_entry *entry = table_find(&cache->inodes, &key, sizeof key);

    return entry ? CONTAINER_OF(entry, struct inode, entry) : NULL;
}

struct inode *inode_find(const struct cache *cache, const struct p9_attributes *attributes)
{
    struct inode *inode = inode_with_key(cache, inode_key(attributes));

    return inode && inode_is(inode, attributes) ? inode : NULL;
}

void inode_unhash(struct cache *cache, struct inode *inode)
{
    if (inode->is_hashed)
        table_remove(&cache->inodes, &inode->entry);
    inode->is_hashed = false;
}

void inode_become(struct cache *cache, struct inode *inode, const struct p9_attributes *attributes)
{
    struct inode *earlier = inode_with_key(cache, inode_key(attributes));

    if (earlier)
        inode_unhash(cache, earlier);
    inode_unhash(cache, inode);
    inode->key = inode_key(attributes);
    inode->attributes = *attributes;
    inode->is_hashed =
        table_add(&cache->inodes, &inode->entry, &inode->key, sizeof inode->key) == 0;
}

bool inode_confirm(struct cache *cache, struct inode *inode, const struct p9_attributes *attributes)
{
    if (inode == cache->root && S_ISDIR(attributes->mode) && !inode_is(inode, attributes))
        inode_become(cache, inode, attributes);
    return inode_is(inode, attributes);
}

static bool is_possible(const struct p9_attributes *attributes)
{
    mode_t mode = attributes->mode;

    return attributes->size <= INT64_MAX &&
           (S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISCHR(mode) || S_ISBLK(mode) ||
            S_ISFIFO(mode) || S_ISSOCK(mode));
}

struct inode *inode_new_unhashed(struct cache *cache, const struct p9_attributes *attributes)
{
    struct inode *inode = calloc(1, sizeof *inode);

    if (!inode)
        return NULL;
    inode->key = inode_key(attributes);
    inode->attributes = *attributes;
    inode->cached.changed = inode->cached.xattrs.changed = cache->unknown_changed;
    TAILQ_INIT(&inode->dentries);
    TAILQ_INIT(&inode->children);
    TAILQ_INIT(&inode->writes);
    TAILQ_INIT(&inode->waiters);
    LIST_INSERT_HEAD(&cache->all_inodes, inode, link);
    cache->inode_count++;
    return inode_hold(inode);
}

int inode_obtain(struct cache *cache, const struct p9_attributes *attributes, struct inode **inode)
{
    if (!is_possible(attributes))
        return -EIO;
    struct inode *found = inode_find(cache, attributes);
    if (found) {
        *inode = inode_hold(found);
        return 0;
    }
    found = inode_new_unhashed(cache, attributes);
    if (!found)
        return -ENOMEM;
    inode_become(cache, found, attributes);
    if (!found->is_hashed) {
        inode_release(cache, found);
        return -ENOMEM;
    }
    *inode = found;
    return 0;
}

const char *inode_label(const struct inode *inode)
{
    if (!TAILQ_EMPTY(&inode->dentries))
        return TAILQ_FIRST(&inode->dentries)->name;
    return inode_is_directory(inode) ? "a directory" : "a removed file";
}

/* Returns the new start of the string, which must have room before it. */
static char *prepend(char *string, const char *prefix)
{
    size_t length = strlen(prefix);

    return memcpy(string - length, prefix, length); // NOLINT(*-terminated-result): `string` has it
}

struct path_text inode_path(const struct inode *directory, const char *name)
{
    struct path_text path = {""};
    char *start = path.text + sizeof path.text - 1;

    for (const struct dentry *dentry = inode_dentry(directory);;
         dentry = inode_dentry(dentry->parent)) {
        if ((size_t)(start - path.text) < strlen(name) + strlen(".../")) {
            start = prepend(start, "...");
            break;
        }
        start = prepend(start, name);
        if (!dentry)
            break;
        *--start = '/';
        name = dentry->name;
    }
    memmove(path.text, start, strlen(start) + 1);
    return path;
}

struct inode *inode_hold(struct inode *inode)
{
    inode->references++;
    return inode;
}

/* Returns the parent that the dentry held, if it did. */
static struct inode *free_dentry(struct cache *cache, struct dentry *dentry)
{
    struct inode *held = dentry->inode ? dentry->parent : NULL;
    struct dentry_queue *queue =
        dentry->inode ? &dentry->inode->dentries : &cache->negative_dentries;

    if (dentry->cached.is_uncovered)
        LIST_REMOVE(dentry, cached.uncovered_link);
    cache->negative_count -= !dentry->inode;
    TAILQ_REMOVE(queue, dentry, link);
    TAILQ_REMOVE(&dentry->parent->children, dentry, sibling);
    table_remove(&cache->dentries, &dentry->entry);
    free(dentry);
    return held;
}

void inode_free_names(struct cache *cache, struct inode *directory)
{
    struct name_set *names = directory->cached.directory.names;

    if (names)
        cache->name_set_slots -= names->capacity;
    free(names);
    directory->cached.directory.names = NULL;
}

void inode_free_alias(struct cache *cache, struct inode *directory)
{
    struct watch_alias *alias = directory->cached.directory.alias;

    if (alias)
        table_remove(&cache->watch_aliases, &alias->entry);
    free(alias);
    directory->cached.directory.alias = NULL;
}

/* Its dentries must have gone. Any children that it still has are negative ones. */
static void free_inode(struct cache *cache, struct inode *inode)
{
    for (struct dentry *next, *dentry = TAILQ_FIRST(&inode->children); dentry; dentry = next) {
        next = TAILQ_NEXT(dentry, sibling);
        free_dentry(cache, dentry);
    }
    if (inode->is_hashed)
        cache->unknown_changed = MAX(cache->unknown_changed, inode->cached.changed);
    if (inode->cached.is_multiply_linked)
        LIST_REMOVE(inode, cached.multiply_linked_link);
    if (inode->cached.is_uncovered)
        LIST_REMOVE(inode, cached.uncovered_link);
    cache->hooks->freeing(cache->context, inode);
    inode_unhash(cache, inode);
    LIST_REMOVE(inode, link);
    free(inode->cached.xattrs.list);
    inode_free_names(cache, inode);
    inode_free_alias(cache, inode);
    free(inode);
    cache->inode_count--;
}

/* Frees a directory that nothing needs, then those above it, in a loop: trees can be deep. */
static void release_directory(struct cache *cache, struct inode *directory)
{
    while (directory) {
        directory->references--;
        if (directory->references > 0 || directory->lookups > 0)
            return;
        struct dentry *dentry = TAILQ_FIRST(&directory->dentries);
        struct inode *parent = dentry ? free_dentry(cache, dentry) : NULL;
        free_inode(cache, directory);
        directory = parent;
    }
}

void inode_release(struct cache *cache, struct inode *inode)
{
    if (!inode)
        return;
    inode->references--;
    if (inode->references > 0 || inode->lookups > 0)
        return;
    for (struct dentry *next, *dentry = TAILQ_FIRST(&inode->dentries); dentry; dentry = next) {
        next = TAILQ_NEXT(dentry, link);
        release_directory(cache, free_dentry(cache, dentry));
    }
    free_inode(cache, inode);
}

void inode_forget(struct cache *cache, struct inode *inode, uint64_t lookups)
{
    inode->lookups -= MIN(lookups, inode->lookups);
    inode_release(cache, inode_hold(inode));
}

void inode_free_all(struct cache *cache)
{
    for (struct table_entry *entry; (entry = table_first(&cache->dentries));)
        free_dentry(cache, CONTAINER_OF(entry, struct dentry, entry));
    for (struct inode *next, *inode = LIST_FIRST(&cache->all_inodes); inode; inode = next) {
        next = LIST_NEXT(inode, link);
        free_inode(cache, inode);
    }
}

struct dentry *dentry_find(const struct cache *cache, struct inode *parent, const char *name)
{
    struct {
        struct inode *parent;
        char name[P9_NAME_MAX];
    } key;
    size_t length = strlen(name);

    if (length > sizeof key.name)
        return NULL;
    key.parent = parent;
    memcpy(key.name, name, length);
    struct table_entry *entry = table_find(&cache->dentries, &key, sizeof(struct inode *) + length);
    return entry ? CONTAINER_OF(entry, struct dentry, entry) : NULL;
}

void dentry_remove(struct cache *cache, struct dentry *dentry)
{
    if (!dentry)
        return;
    if (dentry->inode)
        cache->hooks->losing_name(cache->context, dentry);
    release_directory(cache, free_dentry(cache, dentry));
}

bool inode_is_inside(const struct inode *directory, const struct inode *ancestor)
{
    while (directory != ancestor && !TAILQ_EMPTY(&directory->dentries))
        directory = TAILQ_FIRST(&directory->dentries)->parent;
    return directory == ancestor;
}

static bool makes_a_loop(const struct cache *cache, const struct inode *parent,
                         const struct inode *inode)
{
    return inode == cache->root || inode == parent ||
           (!TAILQ_EMPTY(&inode->children) && inode_is_inside(parent, inode));
}

static struct dentry *new_dentry(struct cache *cache, struct inode *parent, const char *name,
                                 struct inode *inode)
{
    size_t length = strlen(name);
    struct dentry *dentry = malloc(sizeof *dentry + length + 1);

    if (!dentry)
        return NULL;
    *dentry = (struct dentry){.inode = inode, .parent = parent};
    memcpy(dentry->name, name, length + 1);
    if (table_add(&cache->dentries, &dentry->entry, &dentry->parent,
                  sizeof(struct inode *) + length) != 0) {
        free(dentry);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&parent->children, dentry, sibling);
    if (inode) {
        inode_hold(parent);
        TAILQ_INSERT_HEAD(&inode->dentries, dentry, link);
    } else {
        TAILQ_INSERT_TAIL(&cache->negative_dentries, dentry, link);
        cache->negative_count++;
    }
    return dentry;
}

int dentry_set(struct cache *cache, struct inode *parent, const char *name, struct inode *inode,
               struct dentry **dentry)
{
    struct dentry *old = dentry_find(cache, parent, name);

    if (old && old->inode == inode) {
        if (inode) {
            TAILQ_REMOVE(&inode->dentries, old, link);
            TAILQ_INSERT_HEAD(&inode->dentries, old, link);
        }
        *dentry = old;
        return 0;
    }
    if (inode && makes_a_loop(cache, parent, inode))
        return -ELOOP;
    dentry_remove(cache, old);
    if (inode && inode_is_directory(inode))
        dentry_remove(cache, inode_dentry(inode));
    *dentry = new_dentry(cache, parent, name, inode);
    return *dentry ? 0 : -ENOMEM;
}
