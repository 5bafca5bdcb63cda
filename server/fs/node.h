/* The files that a connection has walked to.
 *
 * A node holds an O_PATH descriptor, so it follows its file through renames and unlinks by anyone.
 * It also records the parent and name that it was reached by: that is what ".." means, and how the
 * file is found again if its descriptor had to go. Descriptors of unpinned nodes are a bounded
 * cache. Those on a mount inside an export also go when idle, so that the host can unmount it.
 *
 * On the loop. Work may read `fd`, `type` and `id` of a node that is pinned for it. */
#pragma once

#include "common/table.h"
#include "server/fs/hostfs.h"
#include "server/sched/deferred_close.h"

TAILQ_HEAD(node_queue, node);

/* What a loop knows of one file system. */
struct filesystem {
    struct table_entry entry;
    dev_t device;
    struct work_queue work_queue;
    bool lacks_nowait; /* RWF_NOWAIT */
};

/* One for each loop. */
struct node_cache {
    /* Unpinned and with a descriptor, oldest first. */
    struct node_queue files, directories, on_submounts;
    size_t count, limit;
    struct event *sweep; /* of on_submounts */
    uint64_t sweeps;
    struct table filesystems;
};

/* One for each connection. */
struct node_tree {
    struct table by_key;
    struct node_cache *cache;
    struct deferred_close *closes;
};

/* The key of a node in its tree. */
struct node_key {
    const void *parent_or_root; /* the parent, or for a root the file that it was made from */
    char name[];
};

struct node {
    int fd; /* -1 while evicted */
    mode_t type;
    struct file_id id;
    struct filesystem *filesystem;
    struct node *parent; /* held; NULL for an export's root, which is never evicted */
    struct node_key *key;

    /* Private. */
    struct node_tree *tree;
    unsigned references, pins;
    uint64_t idle_since; /* in sweeps */
    bool hashed;
    struct table_entry entry;
    TAILQ_ENTRY(node) age;
};

/* Returns 0 or -ENOMEM. */
int node_cache_init(struct node_cache *cache, struct event_base *base, size_t limit);
void node_cache_destroy(struct node_cache *cache);
/* Evicts down to `count` descriptors. Directories go last, since they are the way to the rest. */
void node_cache_trim(struct node_cache *cache, size_t count);

/* These two return a node with a reference for the caller, or NULL if out of memory. A root borrows
 * its file for ever. A child takes the descriptor, also on failure. */
struct node *node_root(struct node_tree *tree, const struct lookup_result *root);
struct node *node_child(struct node *parent, const char *name, const struct lookup_result *found);

struct node *node_hold(struct node *node);
/* Accepts NULL. */
void node_release(struct node *node);

/* Keeps the descriptor, which the node must have. */
void node_pin(struct node *node);
void node_unpin(struct node *node);

/* The evicted node to look for first on the way down to `node`: its parent has a descriptor. */
struct node *node_first_evicted(struct node *node);
/* Takes the descriptor of what has an evicted node's name now. Returns 0 or -ESTALE. */
int node_restore(struct node *node, const struct lookup_result *found);

/* Records a rename that this connection made. */
void node_rename(struct node *from, const char *from_name, struct node *to, const char *to_name,
                 bool exchange);
