#include "client/fs/ops/names/moving.h"

#include "client/fs/core/pipeline.h"
#include "client/fs/events/view.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lazy_open.h"

#include <errno.h>
#include <stdio.h>

static bool may_be_directory(const struct inode *inode)
{
    return !inode || inode_is_directory(inode);
}

static struct inode *hold_named(struct fs *fs, struct inode *directory, const char *name)
{
    const struct dentry *dentry = dentry_find(&fs->cache, directory, name);

    return dentry && dentry->inode ? inode_hold(dentry->inode) : NULL;
}

void moving_find_files(struct moving *moving)
{
    struct request *request = &moving->request;

    request->source = hold_named(request->fs, request->inode, moving->name);
    if (request->other)
        request->target = hold_named(request->fs, request->other, moving->new_name);
}

static struct ticket ticket_for(struct request *request, const struct inode *directory,
                                bool was_pipelined)
{
    return was_pipelined ? cache_renew(&request->fs->cache, directory, request->ticket)
                         : request->ticket;
}

struct permit_key moving_permit_key(const struct moving *moving)
{
    return permit_key_of(&moving->request.caller, moving->request.inode, MAY_REMOVE, 0);
}

/* A name that we have removed ourselves is often asked for again, as a lock file's is. */
static void note_absence(struct moving *moving, struct ticket ticket)
{
    struct request *request = &moving->request;
    struct fs *fs = request->fs;

    if (!fs_pipelines(fs) || request->in_doubt ||
        (request->other && moving->flags & (P9_RENAME_EXCHANGE | P9_RENAME_WHITEOUT)) ||
        request->source == request->target)
        return;
    cache_fill_negative(&fs->cache, request->inode, moving->name, ticket);
}

static int succeed(struct moving *moving)
{
    struct request *request = &moving->request;
    struct fs *fs = request->fs;
    struct cache_name from = {request->inode, moving->name, request->source};
    struct cache_name to = {request->other, moving->new_name, request->target};
    bool is_exchange = request->other && moving->flags & P9_RENAME_EXCHANGE;
    struct inode *unlinked = request->other ? request->target : request->source;
    bool is_in_order = fs_pipelines(fs) && request_is_pipelined(request);

    pipeline_leave(request);
    struct ticket from_ticket = ticket_for(request, request->inode, is_in_order);
    struct ticket to_ticket = request->other && request->other != request->inode
                                  ? ticket_for(request, request->other, is_in_order)
                                  : from_ticket;
    if (request->other)
        cache_note_rename(&fs->cache, from, to, moving->flags, to_ticket);
    else
        cache_note_unlink(&fs->cache, from);
    note_absence(moving, from_ticket);
    view_note_own_change(fs->replay, from.parent, from.name);
    if (request->other)
        view_note_own_change(fs->replay, to.parent, to.name);
    if (unlinked && !is_exchange && unlinked->attributes.nlink == 0)
        late_error_forget(fs, unlinked);
    /* A server that goes by paths has lost everything below a directory that moved. */
    if (request->other && may_be_directory(request->source) && !fs_has_dialect(fs))
        fs->path_fids.directory_moves++;
    cache_note_entries(&fs->cache, request->inode, steps_attributes(request, moving->from),
                       from_ticket);
    if (request->other && request->other != request->inode)
        cache_note_entries(&fs->cache, request->other, steps_attributes(request, moving->to),
                           to_ticket);
    if (!request->other && !request->in_doubt &&
        cache_is_vouched(request->inode, request->ticket.time))
        permit_grant(&fs->permits, (struct permit){.key = moving_permit_key(moving)});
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
    if (moving->is_deferred && !request->other && error == -ENOENT)
        return succeed(moving);
    /* What made it fail may have been reported as our own doing. */
    if (error == -ENOENT || error == -EEXIST) {
        cache_drop_data(&request->fs->cache, request->inode);
        cache_drop_attributes(&request->fs->cache, request->inode);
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
        moving->checked_epoch = request->fs->reconnector.epoch;
        request_wake(&request->fs->pipeline.waiters);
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
    int status = check_online(request);
    if (status == READY)
        status = check_turn(request);
    if (status != READY)
        return status;
    status = looks_at_target(moving)
                 ? fid_lookup_name(request, request->other, moving->new_name, &moving->fid)
                 : fid_lookup_name(request, request->inode, moving->name, &moving->fid);
    /* Its directory may have been removed after it. */
    if (status == -ESTALE && !request->other && moving->is_deferred)
        return succeed(moving);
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

/* A file that has lost a write does not take the place of another. Where close does not wait, it
 * gets no new name at all. Nor is any other file destroyed while no program has heard of the loss.
 */
static int check_late_errors(struct moving *moving)
{
    struct request *request = &moving->request;
    struct fs *fs = request->fs;
    const struct inode *source = request->source;
    const struct inode *target = request->target;
    const struct inode *victim = request->other ? target : source;
    bool guards_source = source && request->other && (target || fs_is_relaxed(fs));
    int error = guards_source ? late_error_against_rename(source) : 0;

    if (!error && target && moving->flags & P9_RENAME_EXCHANGE)
        error = late_error_against_rename(target);
    if (!error && victim)
        error = late_error_protecting(fs, victim, request->arrival.time);
    if (!error)
        return READY;
    if (request->other)
        log_limited(&fs->log_limit, "refused to rename %s %s %s, as a write was lost: %s",
                    moving->name, target ? "over" : "to", moving->new_name, strerror(-error));
    else
        log_limited(&fs->log_limit, "refused to remove %s, as a write to another file was lost: %s",
                    moving->name, strerror(-error));
    return request->token ? late_error_tell(fs, error) : error;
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

static int check_names(struct moving *moving)
{
    struct request *request = &moving->request;

    if (!moving->awaits_names)
        return READY;
    int status = check_pipeline(request, UINT64_MAX);
    if (status != READY)
        return status;
    moving->awaits_names = false;
    moving_find_files(moving);
    return READY;
}

static int check_ready(struct moving *moving)
{
    struct request *request = &moving->request;
    int status = check_names(moving);

    if (status == READY)
        status = check_all_writes(moving);
    if (status == READY)
        status = check_handles_opened(request, request->source);
    if (status == READY)
        status = check_handles_opened(request, request->target);
    if (status == READY)
        status = fid_lookup(request, request->inode, &moving->from);
    if (status == READY && request->other)
        status = fid_lookup(request, request->other, &moving->to);
    return status == READY ? check_turn(request) : status;
}

/* The host may have given the name to another file while the request was held back. During an
 * outage we would not even have heard of that. */
static bool may_have_lost_name(const struct moving *moving)
{
    const struct request *request = &moving->request;
    const struct dentry *dentry = dentry_find(&request->fs->cache, request->inode, moving->name);

    if (moving->checked_epoch == request->fs->reconnector.epoch)
        return false;
    return moving->epoch != request->fs->reconnector.epoch || !dentry ||
           dentry->inode != request->source;
}

static int start_move(struct request *request)
{
    struct moving *moving = (struct moving *)request;

    moving->from = moving->to = NULL;
    if (request->in_doubt)
        return resolve_doubt(moving);
    if (request->other && moving->flags && !fs_has_dialect(request->fs))
        return -EINVAL;
    int status = check_ready(moving);
    bool was_never_made = request->source && request->source->existence == INODE_NEVER_MADE;
    if (was_never_made && status <= 0)
        return request->other ? -ENOENT : DONE;
    if (status == READY)
        status = check_late_errors(moving);
    if (status != READY)
        return status;
    if (moving->is_deferred && may_have_lost_name(moving))
        return resolve_doubt(moving);
    add_steps(moving);
    return steps_send_change(request, finish_move);
}

static void take_back(const struct moving *moving, int error)
{
    const struct request *request = &moving->request;
    struct fs *fs = request->fs;
    struct cache_name from = {request->inode, moving->name, NULL};

    if (request->source->existence == INODE_EXISTS)
        late_error_record_name(fs, request->other ? "renaming" : "removing", from, error);
    cache_drop_attributes(&fs->cache, request->source);
    cache_drop_name(&fs->cache, request->inode, moving->name);
    if (!request->other)
        return;
    /* The program believes that the new name is safe, and may go on to remove the original. */
    late_error_record_name(fs, "renaming a file to",
                           (struct cache_name){request->other, moving->new_name, request->source},
                           error);
    cache_drop_name(&fs->cache, request->other, moving->new_name);
}

static void end_move(struct request *request, int error)
{
    const struct moving *moving = (struct moving *)request;

    pipeline_leave(request);
    if (error && moving->is_deferred)
        take_back(moving, error);
    if (request->abandoned)
        cache_expire_name(&request->fs->cache, request->inode, moving->name);
    if (request->abandoned && request->other)
        cache_expire_name(&request->fs->cache, request->other, moving->new_name);
}

struct moving *moving_new(const struct call *call, struct inode *parent, const char *name,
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
    moving->flags = flags;
    moving->epoch = call->fs->reconnector.epoch;
    return moving;
}
