/* The requests that remove or move a name. If a connection ends before the answer, the names are
 * looked at, and the request is repeated only if the very same file is still where it was. */
#include "client/fs/cache/cache.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"

#include <errno.h>
#include <stdio.h>

/* The request's inode and other are the directories. Its source is what had the name, and its
 * target what had the new name, as far as they were known. */
struct moving {
    struct request request;
    uint32_t flags;
    bool by_fid;        /* the server lacks Tunlinkat or Trenameat */
    bool not_at_target; /* in doubt, and the new name has been looked at */
    struct fid *from, *to, *fid;
    char name[P9_NAME_MAX + 1], new_name[P9_NAME_MAX + 1];
};

static void note_unlinked(struct mount *mount, struct inode *inode)
{
    if (!inode)
        return;
    cache_note_change(mount, inode);
    if (inode_is_directory(inode) || inode->attributes.nlink <= 1) {
        inode_unhash(mount, inode);
        inode->attributes.nlink = 0;
        late_error_forget(mount, inode);
    } else {
        inode->attributes.nlink--;
    }
}

static void note_moved(struct mount *mount, struct inode *inode, struct inode *directory,
                       const char *name)
{
    if (inode) {
        cache_note_change(mount, inode);
        dentry_set(mount, directory, name, inode);
    }
    /* A server that goes by paths has lost everything below it. */
    if ((!inode || inode_is_directory(inode)) && !mount_has_dialect(mount))
        mount->directory_moves++;
    /* The kernel now has a name of which there is no record to compare changes with. */
    if (!dentry_find(mount, directory, name))
        notifier_drop_name(&mount->notifier, inode_id(mount, directory), name, false);
}

static void succeed(struct moving *moving)
{
    struct request *request = &moving->request;
    struct mount *mount = request->mount;

    cache_note_entries(request, request->inode, moving->from);
    dentry_remove(mount, dentry_find(mount, request->inode, moving->name));
    if (!request->other) {
        note_unlinked(mount, request->source);
        request_end(request, 0);
        return;
    }
    if (request->other != request->inode)
        cache_note_entries(request, request->other, moving->to);
    dentry_remove(mount, dentry_find(mount, request->other, moving->new_name));
    note_moved(mount, request->source, request->other, moving->new_name);
    if (moving->flags & P9_RENAME_EXCHANGE)
        note_moved(mount, request->target, request->inode, moving->name);
    else
        note_unlinked(mount, request->target);
    request_end(request, 0);
}

static void finish_move(struct request *request, int error)
{
    struct moving *moving = (struct moving *)request;

    if (request->chain.completed > (moving->by_fid ? 1 : 0)) {
        succeed(moving);
    } else if (error == -EOPNOTSUPP && !moving->by_fid && !mount_has_dialect(request->mount)) {
        moving->by_fid = true;
        request_start(request);
    } else {
        request_end(request, error);
    }
}

static void finish_look(struct request *request, int error)
{
    struct moving *moving = (struct moving *)request;
    const struct p9_attributes *found = request_attributes(request, moving->fid);
    bool is_there = found && inode_is(request->source, found);
    bool answered = !error || error == -ENOENT;
    bool at_target = request->other && !moving->not_at_target;

    moving->from = moving->to = moving->fid;
    moving->not_at_target = at_target && !is_there;
    if (answered && (at_target ? is_there : !is_there && !request->other)) {
        succeed(moving);
    } else if (answered && (at_target || is_there)) {
        request->in_doubt = at_target;
        request_start(request);
    } else {
        request_end(request, -EIO); /* it cannot be found under either name */
    }
}

static void look(struct moving *moving)
{
    struct request *request = &moving->request;

    if (!request->source) {
        request_end(request, -EIO);
        return;
    }
    moving->fid = request->other && !moving->not_at_target
                      ? fid_lookup_name(request, request->other, moving->new_name)
                      : fid_lookup_name(request, request->inode, moving->name);
    if (moving->fid)
        request_send(request, finish_look);
}

static bool add_steps(struct moving *moving)
{
    struct request *request = &moving->request;
    const struct fid *fid = moving->from;

    if (moving->by_fid && !(fid = request_step_walk(request, moving->from, moving->name)))
        return false;
    if (!request->other) {
        request_step(request, moving->by_fid ? P9_TREMOVE : P9_TUNLINKAT, fid)->unlink =
            (struct p9_tunlinkat){p9_string_of(moving->name), moving->flags};
        return true;
    }
    uint8_t type = moving->by_fid ? P9_TRENAME : moving->flags ? P9_TRENAMEAT2 : P9_TRENAMEAT;
    request_step(request, type, fid)->rename =
        (struct p9_trename){p9_string_of(moving->name), p9_string_of(moving->new_name),
                            moving->to->number, moving->flags};
    if (request->other != request->inode)
        cache_step_refresh(request, moving->to);
    return true;
}

/* A check: a file that has lost a write does not take the place of another. */
static bool replaces_safely(struct moving *moving)
{
    struct request *request = &moving->request;
    const struct inode *source = request->source;
    const struct inode *target = request->target;
    int error = source && target ? source->late_error : 0;

    if (!error && target && moving->flags & P9_RENAME_EXCHANGE)
        error = target->late_error;
    if (!error)
        return true;
    log_limited(&request->mount->log_limit, "refused to rename %s over %s, as a write was lost: %s",
                moving->name, moving->new_name, strerror(-error));
    request_end(request, error);
    return false;
}

/* Whoever sees the new name must find the data there, and a write that has to be repeated needs a
 * name to open the file by. A directory's writes are its abandoned changes. */
static bool follows_writes(struct moving *moving)
{
    struct request *request = &moving->request;
    struct inode *exchanged = moving->flags & P9_RENAME_EXCHANGE ? request->target : NULL;

    return request_follows_writes(request, request->source) &&
           request_follows_writes(request, exchanged) &&
           request_follows_writes(request, request->inode);
}

static void start_move(struct request *request)
{
    struct moving *moving = (struct moving *)request;

    if (request->in_doubt) {
        look(moving);
    } else if (request->other && moving->flags && !mount_has_dialect(request->mount)) {
        request_end(request, -EINVAL);
    } else if (follows_writes(moving) && replaces_safely(moving) &&
               (moving->from = fid_lookup(request, request->inode)) &&
               (!request->other || (moving->to = fid_lookup(request, request->other))) &&
               add_steps(moving)) {
        cache_step_refresh(request, moving->from);
        request_send(request, finish_move);
    }
}

static void end_move(struct request *request, int error)
{
    const struct moving *moving = (struct moving *)request;

    (void)error;
    if (request->abandoned)
        cache_expire_text(request->mount, request->inode, moving->name);
    if (request->abandoned && request->other)
        cache_expire_text(request->mount, request->other, moving->new_name);
}

static struct inode *hold_named(struct mount *mount, struct inode *directory, const char *text)
{
    const struct dentry *name = dentry_find(mount, directory, text);

    return name && name->inode ? inode_hold(name->inode) : NULL;
}

static struct moving *new_moving(fuse_req_t kernel, fuse_ino_t parent, const char *name,
                                 uint32_t flags)
{
    static const struct request_kind kind = {.size = sizeof(struct moving),
                                             .start = start_move,
                                             .ended = end_move,
                                             .changes = true,
                                             .only_once = true};
    struct moving *moving = request_new(kernel, &kind, parent);

    if (!moving || !request_keep_name(&moving->request, moving->name, name))
        return NULL;
    moving->request.source = hold_named(moving->request.mount, moving->request.inode, name);
    moving->flags = flags;
    return moving;
}

void op_unlink(fuse_req_t kernel, fuse_ino_t parent, const char *name)
{
    struct moving *moving = new_moving(kernel, parent, name, 0);

    if (moving)
        request_start(&moving->request);
}

void op_rmdir(fuse_req_t kernel, fuse_ino_t parent, const char *name)
{
    struct moving *moving = new_moving(kernel, parent, name, P9_UNLINK_DIRECTORY);

    if (moving)
        request_start(&moving->request);
}

void op_rename(fuse_req_t kernel, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
               const char *new_name, unsigned flags)
{
    struct moving *moving = new_moving(kernel, parent, name, flags);

    if (!moving || !request_keep_name(&moving->request, moving->new_name, new_name))
        return;
    struct request *request = &moving->request;
    request->other = inode_hold(inode_of(request->mount, new_parent));
    request->target = hold_named(request->mount, request->other, new_name);
    if (flags & ~(unsigned)(P9_RENAME_NOREPLACE | P9_RENAME_EXCHANGE))
        request_end(request, -EINVAL);
    else
        request_start(request);
}
