#include "client/virtiofs/fuse/node.h"

#include "client/fs/ops/ops.h"
#include "proto/convert.h"

#include <assert.h>
#include <errno.h>
#include <linux/fuse.h>
#include <stdlib.h>

static struct node *new_node(struct guest *guest, struct inode *inode)
{
    struct node *node = malloc(sizeof *node);
    uint64_t id = node ? id_table_add(&guest->nodes, node) : 0;

    if (!id) {
        free(node);
        return NULL;
    }
    *node = (struct node){.id = id, .inode = inode};
    inode->frontend_state = node;
    return node;
}

static void remove_lookups(struct guest *guest, struct node *node, uint64_t lookups)
{
    node->lookups -= lookups;
    if (node->lookups > 0 || node->id == FUSE_ROOT_ID)
        return;
    node->inode->frontend_state = NULL;
    id_table_remove(&guest->nodes, node->id);
    free(node);
}

int nodes_open(struct guest *guest)
{
    const struct node *root = new_node(guest, guest->fs->cache.root);

    assert(!root || root->id == FUSE_ROOT_ID);
    return root ? 0 : -ENOMEM;
}

void nodes_close(struct guest *guest)
{
    for (uint32_t i = 0; i < guest->nodes.extent; i++)
        free(id_table_at(&guest->nodes, i));
    id_table_free(&guest->nodes);
}

void nodes_forget_all(struct guest *guest)
{
    for (uint32_t i = 0; i < guest->nodes.extent; i++) {
        struct node *node = id_table_at(&guest->nodes, i);
        if (node)
            node_forget(guest, node, node->lookups);
    }
}

struct node *node_find(const struct guest *guest, uint64_t id)
{
    return id_table_find(&guest->nodes, id);
}

bool nodes_are_full(const struct guest *guest)
{
    return guest->nodes.count >= guest->settings->max_inodes;
}

int node_add_lookup(struct guest *guest, struct inode *inode, struct node **node)
{
    *node = inode->frontend_state;
    if (!*node && nodes_are_full(guest))
        return -ENFILE;
    if (!*node)
        *node = new_node(guest, inode);
    if (!*node)
        return -ENOMEM;
    (*node)->lookups++;
    return 0;
}

void node_undo_lookup(struct guest *guest, struct node *node)
{
    remove_lookups(guest, node, 1);
}

void node_forget(struct guest *guest, struct node *node, uint64_t lookups)
{
    struct inode *inode = node->inode;

    lookups = MIN(lookups, node->lookups);
    remove_lookups(guest, node, lookups);
    op_forget(guest->fs, inode, lookups);
}

void node_note_attributes(struct node *node, const struct stat *status, uint64_t expires)
{
    node->attributes_expire = expires;
    node->told.size = status->st_size;
    node->told.mtime = status->st_mtim;
    node->told.mode = status->st_mode;
    node->told.uid = status->st_uid;
    node->told.gid = status->st_gid;
}

/* ctime is left out: the guest's own renames and links change it, and the guest knows that. */
bool node_trusts_other_attributes(struct frontend *frontend, struct inode *inode)
{
    const struct node *node = inode->frontend_state;
    const struct p9_attributes *now = &inode->attributes;

    (void)frontend;
    if (!node || node->attributes_expire <= clock_now())
        return false;
    return (uint64_t)node->told.size != now->size ||
           !p9_time_equals(p9_time_from_host(node->told.mtime), now->mtime) ||
           node->told.mode != now->mode || node->told.uid != now->uid || node->told.gid != now->gid;
}

bool node_name_has_expired(const struct guest *guest, struct inode *parent, const char *name)
{
    const struct dentry *dentry = dentry_find(&guest->fs->cache, parent, name);
    const struct node *node = dentry && dentry->inode ? dentry->inode->frontend_state : NULL;

    return !node || node->name_expires <= clock_now();
}
