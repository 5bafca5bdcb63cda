/* UNLINK, RMDIR and RENAME.
 *
 * If a connection ends before the reply, such a request is in doubt, and looks at the names. It is
 * repeated only if the very same file is still where it was. */
#include "client/fs/events/answers.h"
#include "client/fs/events/view.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"

#include <errno.h>
#include <stdio.h>

/* The request's `inode` and `other` are the directories; a removal has no `other`. Its `source` is
 * what had the name, and its `target` what had the new name, as far as they were known. */
struct moving {
    struct request request;
    uint32_t flags;
    bool by_fid;        /* the server lacks Tunlinkat or Trenameat */
    bool not_at_target; /* in doubt, and the new name has been looked at */
    struct fid *from, *to, *fid;
    char name[P9_NAME_MAX + 1], new_name[P9_NAME_MAX + 1];
};

static bool may_be_directory(const struct inode *inode)
{
    return !inode || inode_is_directory(inode);
}

static int succeed(struct moving *moving)
{
    struct request *request = &moving->request;
    struct fs *fs = request->fs;
    struct cache_name from = {request->inode, moving->name, request->source};
    struct cache_name to = {request->other, moving->new_name, request->target};
    bool is_exchange = request->other && moving->flags & P9_RENAME_EXCHANGE;
    struct inode *unlinked = request->other ? request->target : request->source;

    if (request->other)
        cache_note_rename(&fs->cache, from, to, moving->flags, request->ticket);
    else
        cache_note_unlink(&fs->cache, from);
    view_note_own_change(fs->replay, from.parent, from.name);
    if (request->other)
        view_note_own_change(fs->replay, to.parent, to.name);
    if (unlinked && !is_exchange && unlinked->attributes.nlink == 0)
        late_error_forget(fs, unlinked);
    /* A server that goes by paths has lost everything below a directory that moved. */
    if (request->other && may_be_directory(request->source) && !fs_has_dialect(fs))
        fs->path_fids.directory_moves++;
    cache_note_entries(&fs->cache, request->inode, steps_attributes(request, moving->from),
                       request->ticket);
    if (request->other && request->other != request->inode)
        cache_note_entries(&fs->cache, request->other, steps_attributes(request, moving->to),
                           request->ticket);
    return DONE;
}

static int finish_move(struct request *request, int error)
{
    struct moving *moving = (struct moving *)request;
    unsigned steps_before_change = moving->by_fid ? 1 : 0;

    if (request->chain.completed > steps_before_change)
        return succeed(moving);
    if (error == -EOPNOTSUPP && !moving->by_fid && !fs_has_dialect(request->fs)) {
        moving->by_fid = true;
        return RESTART;
    }
    return error;
}

/* A rename looks at the new name first, and then at the old one. */
static bool looks_at_target(const struct moving *moving)
{
    return moving->request.other && !moving->not_at_target;
}

static int finish_resolving_doubt(struct request *request, int error)
{
    struct moving *moving = (struct moving *)request;
    const struct p9_attributes *found = steps_attributes(request, moving->fid);
    bool is_there = found && inode_is(request->source, found);

    if (error && error != -ENOENT)
        return -EIO;
    if (looks_at_target(moving)) {
        moving->not_at_target = !is_there;
        return is_there ? succeed(moving) : RESTART;
    }
    moving->not_at_target = false;
    if (is_there) {
        request->in_doubt = false;
        return RESTART;
    }
    /* A removal has been done. A renamed file cannot be found under either name. */
    return request->other ? -EIO : succeed(moving);
}

static int resolve_doubt(struct moving *moving)
{
    struct request *request = &moving->request;

    if (!request->source)
        return -EIO;
    int status = looks_at_target(moving)
                     ? fid_lookup_name(request, request->other, moving->new_name, &moving->fid)
                     : fid_lookup_name(request, request->inode, moving->name, &moving->fid);
    return status == READY ? steps_send(request, finish_resolving_doubt) : status;
}

static uint8_t message_type(const struct moving *moving)
{
    if (!moving->request.other)
        return moving->by_fid ? P9_TREMOVE : P9_TUNLINKAT;
    if (moving->by_fid)
        return P9_TRENAME;
    return moving->flags ? P9_TRENAMEAT2 : P9_TRENAMEAT;
}

static void add_steps(struct moving *moving)
{
    struct request *request = &moving->request;
    const struct fid *fid =
        moving->by_fid ? steps_add_walk(request, moving->from, moving->name) : moving->from;
    struct p9_message *step = steps_add(request, message_type(moving), fid);

    if (request->other)
        step->rename =
            (struct p9_trename){p9_string_of(moving->name), p9_string_of(moving->new_name),
                                moving->to->number, moving->flags};
    else
        step->unlink = (struct p9_tunlinkat){p9_string_of(moving->name), moving->flags};
    if (request->other && request->other != request->inode)
        steps_add_directory_refresh(request, moving->to);
    steps_add_directory_refresh(request, moving->from);
}

/* A file that has lost a write does not take the place of another. */
static int check_late_errors(struct moving *moving)
{
    struct request *request = &moving->request;
    const struct inode *source = request->source;
    const struct inode *target = request->target;
    int error = source && target ? source->late_error : 0;

    if (!error && target && moving->flags & P9_RENAME_EXCHANGE)
        error = target->late_error;
    if (!error)
        return READY;
    log_limited(&request->fs->log_limit, "refused to rename %s over %s, as a write was lost: %s",
                moving->name, moving->new_name, strerror(-error));
    return error;
}

/* Whoever sees the new name must find the data there, and a write that has to be repeated needs a
 * name to open the file by. A directory's "writes" are its abandoned changes. */
static int check_all_writes(struct moving *moving)
{
    struct request *request = &moving->request;
    int status = check_writes(request, request->source);

    if (status == READY && moving->flags & P9_RENAME_EXCHANGE)
        status = check_writes(request, request->target);
    return status == READY ? check_writes(request, request->inode) : status;
}

static int start_move(struct request *request)
{
    struct moving *moving = (struct moving *)request;

    moving->from = moving->to = NULL;
    if (request->in_doubt)
        return resolve_doubt(moving);
    if (request->other && moving->flags && !fs_has_dialect(request->fs))
        return -EINVAL;
    int status = check_all_writes(moving);
    if (status == READY)
        status = check_late_errors(moving);
    if (status == READY)
        status = fid_lookup(request, request->inode, &moving->from);
    if (status == READY && request->other)
        status = fid_lookup(request, request->other, &moving->to);
    if (status != READY)
        return status;
    add_steps(moving);
    return steps_send(request, finish_move);
}

static void end_move(struct request *request, int error)
{
    const struct moving *moving = (struct moving *)request;

    (void)error;
    if (request->abandoned)
        cache_expire_name(&request->fs->cache, request->inode, moving->name);
    if (request->abandoned && request->other)
        cache_expire_name(&request->fs->cache, request->other, moving->new_name);
}

static struct inode *hold_named(struct fs *fs, struct inode *directory, const char *name)
{
    const struct dentry *dentry = dentry_find(&fs->cache, directory, name);

    return dentry && dentry->inode ? inode_hold(dentry->inode) : NULL;
}

static struct moving *new_moving(const struct call *call, struct inode *parent, const char *name,
                                 uint32_t flags)
{
    static const struct request_kind kind = {.size = sizeof(struct moving),
                                             .start = start_move,
                                             .ended = end_move,
                                             .changes = true,
                                             .only_once = true};

    if (call_refuses_name(call, name))
        return NULL;
    struct moving *moving = request_new(call, &kind, parent);
    if (!moving)
        return NULL;
    snprintf(moving->name, sizeof moving->name, "%s", name);
    moving->request.source = hold_named(call->fs, parent, name);
    moving->flags = flags;
    return moving;
}

static void remove_name(const struct call *call, struct inode *parent, const char *name,
                        uint32_t flags)
{
    if (replay_takes_removal(call, parent, name))
        return;
    struct moving *moving = new_moving(call, parent, name, flags);
    if (moving)
        request_start(&moving->request);
}

void op_unlink(const struct call *call, struct inode *parent, const char *name)
{
    remove_name(call, parent, name, 0);
}

void op_rmdir(const struct call *call, struct inode *parent, const char *name)
{
    remove_name(call, parent, name, P9_UNLINK_DIRECTORY);
}

void op_rename(const struct call *call, struct inode *parent, const char *name,
               struct inode *new_parent, const char *new_name, unsigned flags)
{
    if (flags & ~(unsigned)P9_RENAME_FLAGS) {
        call_fail(call, -EINVAL);
        return;
    }
    if (replay_takes_rename(call, parent, name, new_parent, new_name) ||
        call_refuses_name(call, new_name))
        return;
    struct moving *moving = new_moving(call, parent, name, flags);
    if (!moving)
        return;
    snprintf(moving->new_name, sizeof moving->new_name, "%s", new_name);
    moving->request.other = inode_hold(new_parent);
    moving->request.target = hold_named(call->fs, new_parent, new_name);
    request_start(&moving->request);
}
