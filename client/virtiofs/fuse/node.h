/* The inodes that the guest knows: their node ids, its lookups of them, and what it was told.
 *
 * The file system counts lookups too, but trusts its caller to forget no more than it got. */
#pragma once

#include "client/virtiofs/fuse/guest.h"

struct node {
    uint64_t id;
    struct inode *inode; /* kept alive by the lookups; its frontend_state points back here */
    uint64_t lookups;

    /* What the guest was last told, and until when it trusts that. */
    uint64_t name_expires, attributes_expire;
    struct {
        off_t size;
        struct timespec mtime;
        mode_t mode;
        uid_t uid;
        gid_t gid;
    } told;
};

/* Makes the root's node, which is there for good. Returns 0 or -ENOMEM. */
int nodes_open(struct guest *guest);
/* After the file system has been closed, or before nodes_open. */
void nodes_close(struct guest *guest);
/* The guest has forgotten them all. */
void nodes_forget_all(struct guest *guest);

/* NULL if the guest has no such id. */
struct node *node_find(const struct guest *guest, uint64_t id);
bool nodes_are_full(const struct guest *guest);
/* Counts a lookup that the file system has counted already. Returns 0, -ENFILE or -ENOMEM. */
int node_add_lookup(struct guest *guest, struct inode *inode, struct node **node);
/* Takes that back, if it was not passed on after all. The file system takes back its own. */
void node_undo_lookup(struct guest *guest, struct node *node);
/* Also in the file system. May free the node. */
void node_forget(struct guest *guest, struct node *node, uint64_t lookups);

void node_note_attributes(struct node *node, const struct stat *status, uint64_t expires);
/* For struct frontend_ops. */
bool node_trusts_other_attributes(struct frontend *frontend, struct inode *inode);
/* Whether the guest has no dentry for that name which it would still trust. */
bool node_name_has_expired(const struct guest *guest, struct inode *parent, const char *name);
