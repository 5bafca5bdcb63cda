#include "server/session/fid.h"

#include "common/base.h"

#include <stdlib.h>

void attachment_release(struct attachment *attachment)
{
    if (!attachment || --attachment->references > 0)
        return;
    if (attachment->is_listed)
        LIST_REMOVE(attachment, link);
    node_release(attachment->root);
    account_release(attachment->account);
    free(attachment);
}

struct fid *fid_find(const struct fid_table *table, uint32_t number)
{
    struct table_entry *entry = table_find(&table->fids, &number, sizeof number);

    return entry ? CONTAINER_OF(entry, struct fid, entry) : NULL;
}

struct fid *fid_reserve(struct fid_table *table, uint32_t number)
{
    struct fid *fid = malloc(sizeof *fid);

    if (!fid)
        return NULL;
    *fid = (struct fid){.number = number, .references = 2, .hashed = true, .table = table};
    if (table_add(&table->fids, &fid->entry, &fid->number, sizeof number) != 0) {
        free(fid);
        return NULL;
    }
    return fid;
}

void fid_make(struct fid *fid, struct attachment *attachment, struct node *node)
{
    if (!attachment->is_listed) {
        LIST_INSERT_HEAD(&fid->table->attachments, attachment, link);
        attachment->is_listed = fid->table->has_attached = true;
    }
    attachment->references++;
    fid->attachment = attachment;
    fid->account = account_hold(attachment->account);
    fid->node = node_hold(node);
}

void fid_remove(struct fid *fid)
{
    if (!fid->hashed)
        return;
    fid->hashed = false;
    table_remove(&fid->table->fids, &fid->entry);
    fid_release(fid);
}

void fid_remove_all(struct fid_table *table)
{
    for (struct table_entry *entry = table_first(&table->fids), *next; entry; entry = next) {
        next = table_next(entry);
        fid_remove(CONTAINER_OF(entry, struct fid, entry));
    }
}

struct fid *fid_hold(struct fid *fid)
{
    fid->references++;
    return fid;
}

void fid_unwatch(struct fid *fid)
{
    if (fid->watch)
        watcher_remove(&fid->table->watcher, fid->watch);
    free(fid->watch);
    fid->watch = NULL;
}

static void release_contents(struct fid *fid)
{
    if (fid->file) {
        file_release(fid->file);
        node_unpin(fid->node);
        fid->table->open_files--;
        if (--fid->node->open_files == 0)
            fid->table->open_nodes--;
    }
    if (fid->xattr)
        fid->table->xattr_bytes -= fid->xattr->size;
    free(fid->xattr);
    fid_unwatch(fid);
    node_release(fid->node);
    account_release(fid->account);
    attachment_release(fid->attachment);
}

void fid_release(struct fid *fid)
{
    if (!fid || --fid->references > 0)
        return;
    release_contents(fid);
    free(fid);
}

void fid_revoke(struct fid *fid)
{
    release_contents(fid);
    fid->node = NULL;
    fid->attachment = NULL;
    fid->account = NULL;
    fid->file = NULL;
    fid->xattr = NULL;
    fid->is_revoked = true;
}

void fid_move(struct fid *fid, struct node *node)
{
    struct node *old = fid->node;

    fid_unwatch(fid);
    fid->node = node_hold(node);
    node_release(old);
}

void fid_open(struct fid *fid, struct file *file, struct account *account)
{
    account_hold(account);
    account_release(fid->account);
    fid->account = account;
    fid->file = file;
    fid->table->open_files++;
    if (fid->node->open_files++ == 0)
        fid->table->open_nodes++;
    node_pin(fid->node);
}

void fid_set_xattr(struct fid *fid, struct xattr *xattr)
{
    fid->xattr = xattr;
    fid->table->xattr_bytes += xattr->size;
}
