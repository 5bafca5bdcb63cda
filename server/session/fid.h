/* A session's fids: the numbers by which its client names files. On the session's event loop.
 *
 * The table holds a reference to each fid, and so does each request on it, so a Tclunk never closes
 * a descriptor that work in progress still uses. A fid holds or owns all that it points at. */
#pragma once

#include "server/fs/export.h"
#include "server/fs/file.h"
#include "server/fs/watcher.h"

/* What the fids that descend from one attach have in common. */
struct attachment {
    unsigned references;
    const struct export *export;
    struct node *root;
    struct account *account;
    struct state_place saved;
    bool is_listed; /* in its table, from its first fid_make on */
    LIST_ENTRY(attachment) link;
};

/* The value of an extended attribute, which the client is reading or writing through a fid. */
struct xattr {
    bool incoming; /* from Txattrcreate, not Txattrwalk */
    uint32_t flags;
    size_t size, filled;
    char name[P9_NAME_MAX + 1];
    uint8_t value[];
};

struct fid {
    uint32_t number;
    struct node *node; /* NULL while the request that makes the fid is under way */
    struct attachment *attachment;
    struct account *account; /* whom it acts for */
    struct file *file;       /* these three may be NULL */
    struct xattr *xattr;
    struct watch *watch;
    bool claimed;    /* a request is opening or moving it */
    bool is_revoked; /* its export has been removed: it has no node, and can only be clunked */

    unsigned references;
    bool hashed; /* it is in the table, under its number */
    struct table_entry entry;
    struct fid_table *table;
};

struct fid_table {
    struct table fids;
    struct watcher watcher;
    size_t open_files;
    size_t open_nodes; /* that open files pin; several may share one */
    /* Opens, locks and watches in flight, which count against the limits already. */
    size_t opening, locking, watching;
    size_t xattr_bytes;
    LIST_HEAD(, attachment) attachments;
    bool has_attached; /* at any time */
};

/* Returns a borrowed fid, which may be only reserved so far, or NULL. */
struct fid *fid_find(const struct fid_table *table, uint32_t number);
/* Claims an unused number. Returns a fid with a reference for the caller, or NULL. */
struct fid *fid_reserve(struct fid_table *table, uint32_t number);
/* Makes a reserved fid usable. Holds the attachment and the node. */
void fid_make(struct fid *fid, struct attachment *attachment, struct node *node);
/* Frees the number, and drops the table's reference. May be repeated. */
void fid_remove(struct fid *fid);
void fid_remove_all(struct fid_table *table);

struct fid *fid_hold(struct fid *fid);
/* Accepts NULL. */
void fid_release(struct fid *fid);

/* Releases all that it points at, but keeps its number. No request may hold it. */
void fid_revoke(struct fid *fid);

/* Points an unopened fid at another node, which it holds. */
void fid_move(struct fid *fid, struct node *node);
/* Takes the file and holds the account. The node stays pinned from here on. */
void fid_open(struct fid *fid, struct file *file, struct account *account);
/* Takes the attribute. */
void fid_set_xattr(struct fid *fid, struct xattr *xattr);
void fid_unwatch(struct fid *fid);

/* Accepts NULL. */
void attachment_release(struct attachment *attachment);
