#include "server/fs/node.h"

#include "common/base.h"

#include <assert.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SWEEP_INTERVAL (500 * MILLISECOND)

enum {
    IDLE_SWEEPS = 5, /* after which a descriptor on a submount is closed */
};

static void on_sweep(evutil_socket_t fd, short what, void *context);

int node_cache_init(struct node_cache *cache, struct event_base *base, size_t limit)
{
    *cache = (struct node_cache){.limit = limit, .sweep = evtimer_new(base, on_sweep, cache)};
    TAILQ_INIT(&cache->files);
    TAILQ_INIT(&cache->directories);
    TAILQ_INIT(&cache->on_submounts);
    return cache->sweep ? 0 : -ENOMEM;
}

void node_cache_destroy(struct node_cache *cache)
{
    event_free(cache->sweep);
    for (struct table_entry *entry; (entry = table_first(&cache->filesystems));) {
        table_remove(&cache->filesystems, entry);
        free(CONTAINER_OF(entry, struct filesystem, entry));
    }
}

static struct filesystem *filesystem_of(struct node_cache *cache, dev_t device)
{
    struct table_entry *entry = table_find(&cache->filesystems, &device, sizeof device);

    if (entry)
        return CONTAINER_OF(entry, struct filesystem, entry);
    struct filesystem *filesystem = calloc(1, sizeof *filesystem);
    if (!filesystem)
        return NULL;
    filesystem->device = device;
    work_queue_init(&filesystem->work_queue);
    if (table_add(&cache->filesystems, &filesystem->entry, &filesystem->device, sizeof device)) {
        free(filesystem);
        return NULL;
    }
    return filesystem;
}

static struct node_queue *queue_of(const struct node *node)
{
    struct node_cache *cache = node->tree->cache;

    if (node->id.mount.tag)
        return &cache->on_submounts;
    return S_ISDIR(node->type) ? &cache->directories : &cache->files;
}

static void sweep_later(struct node_cache *cache)
{
    struct timeval interval = clock_timeval(SWEEP_INTERVAL);

    if (!TAILQ_EMPTY(&cache->on_submounts) && !evtimer_pending(cache->sweep, NULL))
        evtimer_add(cache->sweep, &interval);
}

static void enter_cache(struct node *node)
{
    struct node_cache *cache = node->tree->cache;

    TAILQ_INSERT_TAIL(queue_of(node), node, age);
    cache->count++;
    node->idle_since = cache->sweeps;
    sweep_later(cache);
}

static void leave_cache(struct node *node)
{
    TAILQ_REMOVE(queue_of(node), node, age);
    node->tree->cache->count--;
}

void node_pin(struct node *node)
{
    assert(node->fd >= 0);
    if (node->pins++ == 0)
        leave_cache(node);
}

void node_unpin(struct node *node)
{
    if (--node->pins == 0)
        enter_cache(node);
}

static void discard(struct node_tree *tree, const struct lookup_result *found)
{
    struct filesystem *filesystem = filesystem_of(tree->cache, found->id.device);

    if (filesystem)
        deferred_close_fd(tree->closes, &filesystem->work_queue, found->fd, false);
    else
        close(found->fd);
}

static void evict(struct node *node)
{
    leave_cache(node);
    deferred_close_fd(node->tree->closes, &node->filesystem->work_queue, node->fd, false);
    node->fd = -1;
}

void node_cache_trim(struct node_cache *cache, size_t count)
{
    struct node_queue *queues[] = {&cache->files, &cache->on_submounts, &cache->directories};

    for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
        while (cache->count > count && !TAILQ_EMPTY(queues[i]))
            evict(TAILQ_FIRST(queues[i]));
    }
}

static void on_sweep(evutil_socket_t fd, short what, void *context)
{
    struct node_cache *cache = context;
    struct node_queue *queue = &cache->on_submounts;

    (void)fd, (void)what;
    cache->sweeps++;
    while (!TAILQ_EMPTY(queue) && cache->sweeps - TAILQ_FIRST(queue)->idle_since >= IDLE_SWEEPS)
        evict(TAILQ_FIRST(queue));
    sweep_later(cache);
}

static size_t key_size(const char *name)
{
    return offsetof(struct node_key, name) + strlen(name);
}

static struct node_key *key_new(const void *parent_or_root, const char *name)
{
    struct node_key *key = malloc(key_size(name) + 1);

    if (key) {
        key->parent_or_root = parent_or_root;
        memcpy(key->name, name, strlen(name) + 1);
    }
    return key;
}

static struct node *find(const struct node_tree *tree, const void *parent_or_root, const char *name)
{
    char key[sizeof(struct node_key) + NAME_MAX + 1];

    memcpy(key, &parent_or_root, sizeof parent_or_root);
    memcpy(key + offsetof(struct node_key, name), name, strlen(name) + 1);
    struct table_entry *entry = table_find(&tree->by_key, key, key_size(name));
    return entry ? CONTAINER_OF(entry, struct node, entry) : NULL;
}

/* If this fails the node still works, but later walks and renames do not find it. */
static void hash(struct node *node)
{
    node->hashed =
        table_add(&node->tree->by_key, &node->entry, node->key, key_size(node->key->name)) == 0;
}

static void unhash(struct node *node)
{
    if (node && node->hashed) {
        table_remove(&node->tree->by_key, &node->entry);
        node->hashed = false;
    }
}

static struct node *make(struct node_tree *tree, const void *parent_or_root, const char *name,
                         const struct lookup_result *found)
{
    struct filesystem *filesystem = filesystem_of(tree->cache, found->id.device);
    struct node_key *key = key_new(parent_or_root, name);
    struct node *node = malloc(sizeof *node);

    if (!filesystem || !key || !node) {
        free(key);
        free(node);
        return NULL;
    }
    *node = (struct node){.fd = found->fd,
                          .type = found->type,
                          .id = found->id,
                          .filesystem = filesystem,
                          .key = key,
                          .tree = tree,
                          .references = 1};
    return node;
}

struct node *node_root(struct node_tree *tree, const struct lookup_result *root)
{
    struct node *node = find(tree, root, "");

    if (node)
        return node_hold(node);
    node = make(tree, root, "", root);
    if (!node)
        return NULL;
    node->pins = 1;
    hash(node);
    return node;
}

/* Without a birth time a reused inode number passes for the old file. The type must still match, or
 * a FIFO or a device would be opened as a regular file. */
static bool is_node_of(const struct node *node, const struct lookup_result *found)
{
    return node->type == found->type && hostfs_same_file(&node->id, &found->id);
}

int node_restore(struct node *node, const struct lookup_result *found)
{
    bool same = is_node_of(node, found);

    if (same && node->fd < 0) {
        node->fd = found->fd;
        enter_cache(node);
    } else if (same) {
        close(found->fd); /* not the file's last reference, so this cannot hang */
    } else {
        discard(node->tree, found);
    }
    return node->fd >= 0 ? 0 : -ESTALE;
}

struct node *node_adopt(struct node *parent, const char *name, const struct lookup_result *found,
                        bool is_hashed)
{
    struct node *node = make(parent->tree, parent, name, found);

    if (!node) {
        if (found->fd >= 0)
            discard(parent->tree, found);
        return NULL;
    }
    node->parent = node_hold(parent);
    if (is_hashed)
        hash(node);
    if (node->fd >= 0)
        enter_cache(node);
    return node;
}

struct node *node_child(struct node *parent, const char *name, const struct lookup_result *found)
{
    struct node *node = find(parent->tree, parent, name);

    /* Files made with O_TMPFILE all have the empty name, and may reuse an inode number at once. */
    if (node && *name && is_node_of(node, found)) {
        node_restore(node, found);
        return node_hold(node);
    }
    unhash(node);
    return node_adopt(parent, name, found, true);
}

struct node *node_hold(struct node *node)
{
    node->references++;
    return node;
}

void node_release(struct node *node)
{
    while (node && --node->references == 0) {
        struct node *parent = node->parent;
        if (parent && node->fd >= 0)
            evict(node);
        unhash(node);
        free(node->key);
        free(node);
        node = parent;
    }
}

struct node *node_first_evicted(struct node *node)
{
    while (node->parent->fd < 0)
        node = node->parent;
    return node;
}

/* The node must be unhashed. Returns its old parent, for the caller to release. */
static struct node *move(struct node *node, struct node *parent, const char *name)
{
    /* After renames on the host the recorded tree may be out of date, and must not get a cycle. */
    for (const struct node *above = parent; above; above = above->parent) {
        if (above == node)
            return NULL;
    }
    struct node_key *key = key_new(parent, name);
    if (!key)
        return NULL;
    struct node *old_parent = node->parent;
    free(node->key);
    node->key = key;
    node->parent = node_hold(parent);
    hash(node);
    return old_parent;
}

void node_rename(struct node *from, const char *from_name, struct node *to, const char *to_name,
                 bool exchange)
{
    struct node *moved = find(from->tree, from, from_name);
    struct node *target = find(to->tree, to, to_name);

    /* Between two links to one file, a rename does nothing. */
    if (moved && target && hostfs_same_file(&moved->id, &target->id))
        return;
    unhash(moved);
    unhash(target);
    struct node *left = moved ? move(moved, to, to_name) : NULL;
    struct node *also_left = target && exchange ? move(target, from, from_name) : NULL;
    node_release(left);
    node_release(also_left);
}
