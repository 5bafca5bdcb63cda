/* The files that a session has walked to: the server's counterpart of the kernel's dentries.
 *
 * A node holds an O_PATH descriptor, so it follows its file through renames and unlinks by anyone.
 * It also records the parent and name that it was reached by. That is what ".." means, and how the
 * file is looked up again after its descriptor has been closed ("evicted"). Descriptors of unpinned
 * nodes are a bounded cache. Those on a mount inside an export are also evicted when idle, so that
 * the host can unmount it.
 *
 * On the event loop. Work may read `fd`, `type` and `id` of a node that is pinned for it. */
#pragma once

#include "common/table.h"
#include "server/fs/hostfs.h"
#include "server/sched/deferred_close.h"

TAILQ_HEAD(node_queue, node);

/* What one event loop knows of one file system. */
struct filesystem {
    struct table_entry entry;
    dev_t device;
    struct work_queue work_queue;
    bool lacks_nowait; /* preadv2(2) has refused RWF_NOWAIT */
};

/* One for each event loop. */
struct node_cache {
    /* Unpinned and with a descriptor, oldest first. */
    struct node_queue files, directories, on_submounts;
    size_t count, limit;
    struct event *sweep; /* a timer that evicts idle nodes from on_submounts */
    uint64_t sweeps;
    struct table filesystems;
};

/* One for each session. Borrows the cache and `closes`. */
struct node_tree {
    struct table by_key;
    struct node_cache *cache;
    struct deferred_close *closes;
};

/* The key of a node in its tree. */
struct node_key {
    const void *parent_or_root; /* the parent, or for a root the export's lookup_result */
    char name[];
};

struct node {
    int fd; /* -1 while evicted */
    mode_t type;
    struct file_id id;
    struct filesystem *filesystem;
    struct node *parent; /* held; NULL for an export's root, which is never evicted */
    struct node_key *key;
    struct state_place saved;
    unsigned open_files; /* counted by the fids that have opened it */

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
/* Evicts down to `count` descriptors. Directories go last, as restoring needs the parent. */
void node_cache_trim(struct node_cache *cache, size_t count);

/* These two return a node with a reference for the caller, or NULL if out of memory. A root borrows
 * the export's descriptor. A child takes the descriptor, also on failure. */
struct node *node_root(struct node_tree *tree, const struct lookup_result *root);
struct node *node_child(struct node *parent, const char *name, const struct lookup_result *found);

/* As node_child, for a saved node, which may be evicted. Unless `is_hashed`, its name no longer
 * leads to it. */
struct node *node_adopt(struct node *parent, const char *name, const struct lookup_result *found,
                        bool is_hashed);
struct node *node_hold(struct node *node);
/* Accepts NULL. */
void node_release(struct node *node);

/* Prevents eviction until node_unpin. The node must have its descriptor. */
void node_pin(struct node *node);
void node_unpin(struct node *node);

/* For an evicted node: itself or its nearest ancestor whose parent still has a descriptor. */
struct node *node_first_evicted(struct node *node);
/* Gives an evicted node the result of a new look-up of its name, and takes that descriptor in any
 * case. Returns 0, or -ESTALE if it is another file. */
int node_restore(struct node *node, const struct lookup_result *found);

/* Records a rename that this session made. */
void node_rename(struct node *from, const char *from_name, struct node *to, const char *to_name,
                 bool exchange);
