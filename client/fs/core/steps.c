#include "client/fs/core/steps.h"

#include "client/fs/core/path_fid.h"
#include "client/fs/core/pipeline.h"

#include <assert.h>
#include <errno.h>

struct fid *steps_hold_fid(struct request *request, struct fid *fid)
{
    assert(request->fid_count < REQUEST_MAX_FIDS);
    request->fids[request->fid_count++] = fid_hold(fid);
    return fid;
}

struct fid *steps_new_fid(struct request *request)
{
    struct fid *fid = fid_new(&request->fs->fids);

    if (!fid) {
        request->lacks_a_fid = true;
        return &request->fs->no_fid;
    }
    steps_hold_fid(request, fid);
    fid_release(fid);
    return fid;
}

struct p9_message *steps_add(struct request *request, uint8_t type, const struct fid *fid)
{
    return chain_add(&request->chain, type, fid ? fid->number : P9_NOFID);
}

void steps_add_getattr(struct request *request, const struct fid *fid)
{
    steps_add(request, P9_TGETATTR, fid)->getattr_mask = INODE_GETATTR_MASK;
}

struct fid *steps_add_walk(struct request *request, const struct fid *from, const char *name)
{
    struct fid *fid = steps_new_fid(request);
    struct p9_twalk *walk = &steps_add(request, P9_TWALK, from)->walk;

    walk->newfid = fid->number;
    if (name)
        walk->names[walk->count++] = p9_string_of(name);
    return fid;
}

void steps_add_watch(struct request *request, struct inode *directory, const struct fid *fid)
{
    assert(request->chain.count == 0 && !request->watching);
    request->watch_token = cache_begin_watch(&request->fs->cache, directory, request->arrival.time);
    if (!request->watch_token)
        return;
    request->watching = inode_hold(directory);
    steps_add(request, P9_TWATCH, fid)->cookie = directory->key;
}

void steps_add_statfs_for_open(struct request *request, const struct fid *fid, int flags)
{
    if ((flags & O_ACCMODE) != O_RDONLY && fs_has_dialect(request->fs))
        steps_add(request, P9_TSTATFS, fid);
}

void steps_add_directory_refresh(struct request *request, const struct fid *fid)
{
    if ((fs_has_dialect(request->fs) && request->fs->settings->kernel_checks) ||
        fs_pipelines(request->fs))
        steps_add_getattr(request, fid);
}

void steps_clear(struct request *request)
{
    chain_reset(&request->chain);
}

const struct p9_message *steps_reply(const struct request *request, uint8_t type)
{
    for (unsigned i = 0; i < request->chain.completed; i++) {
        if (request->chain.steps[i].type == type)
            return &request->chain.replies[i];
    }
    return NULL;
}

const struct p9_message *steps_reply_on(const struct request *request, uint8_t type,
                                        const struct fid *fid)
{
    const struct chain *chain = &request->chain;

    for (unsigned i = 0; fid && i < chain->completed; i++) {
        if (chain->steps[i].type == type && chain->steps[i].fid == fid->number)
            return &chain->replies[i];
    }
    return NULL;
}

const struct p9_attributes *steps_attributes(const struct request *request, const struct fid *fid)
{
    const struct p9_message *reply = steps_reply_on(request, P9_TGETATTR, fid);

    return reply ? &reply->attributes : NULL;
}

static void set_live(struct request *request, uint32_t number, bool live)
{
    for (unsigned i = 0; i < request->fid_count; i++) {
        if (request->fids[i]->number == number)
            request->fids[i]->live = live;
    }
}

/* Tclunk and Tremove end their fid even when they fail, unless they were flushed. */
static void note_fids(struct request *request, int error)
{
    const struct chain *chain = &request->chain;

    for (unsigned i = 0; i < chain->count && i <= chain->completed; i++) {
        const struct p9_message *step = &chain->steps[i];
        bool succeeded = i < chain->completed;
        if (step->type == P9_TWALK)
            set_live(request, step->walk.newfid, succeeded);
        else if (step->type == P9_TXATTRWALK)
            set_live(request, step->xattr.newfid, succeeded);
        else if (step->type == P9_TATTACH)
            set_live(request, step->fid, succeeded);
        else if (step->type == P9_TCLUNK || step->type == P9_TREMOVE)
            set_live(request, step->fid, !succeeded && error == -EINTR);
    }
}

static void note_stale_fid(struct request *request, uint32_t number)
{
    struct inode *inodes[] = {request->inode, request->other, request->source,
                              request->walking_from};

    for (size_t i = 0; i < ARRAY_LENGTH(inodes); i++) {
        if (inodes[i])
            path_fid_note_stale(request->fs, inodes[i], number);
    }
}

/* Returns a status. A request that breaks every connection it is sent on must not go round for
 * ever. */
static int survive_loss(struct request *request, bool was_sent)
{
    struct fs *fs = request->fs;
    uint64_t now = clock_now();

    if (was_sent && !request->is_preparing) {
        request->in_doubt = true;
        request->doubt_epoch = fs->reconnector.epoch;
        if (request->kind->lost)
            request->kind->lost(request);
    }
    if (!request->first_loss)
        request->first_loss = now;
    bool is_overdue = now - request->first_loss > fs->settings->reconnect_timeout;
    bool gives_up = pipeline_outlasts_outage(request)
                        ? is_overdue && pipeline_is_stuck(request)
                        : is_overdue || fs->reconnector.state == RECONNECTOR_FAILED;
    if (gives_up || (was_sent && rpc_was_rejected(fs_session(fs)->rpc)))
        return -EIO;
    return request->interrupted ? -EINTR : request_wait(request, &fs->offline);
}

/* For ops/syncfs.c. The handlers that change a file's data mark that file themselves. */
static void mark_unsynced(struct request *request)
{
    request->fs->cache.root->unsynced = true;
    if (inode_is_directory(request->inode))
        request->inode->unsynced = true;
    if (request->other && inode_is_directory(request->other))
        request->other->unsynced = true;
}

/* Returns a status. */
static int complete(struct request *request, int error, bool was_sent)
{
    if (request->write_role == AN_ABANDONED_CHANGE)
        request_leave_writes(request);
    if (error == -ENOTCONN)
        return survive_loss(request, was_sent);
    /* A look at whether a change was made gets through even if the change never does. */
    if (!request->is_preparing && !(request->in_doubt && request->kind->only_once))
        request->first_loss = 0;
    if (!request->is_preparing && request->kind->changes)
        mark_unsynced(request);
    /* Programs repeat a call that says EINTR, so a server that says it unasked could make them
     * spin.
     */
    if (error == -EINTR && !request->interrupted)
        error = -EIO;
    return request->finish(request, error);
}

static int complete_chain(struct request *request, int error)
{
    const struct chain *chain = &request->chain;
    const struct p9_message *watched = steps_reply(request, P9_TWATCH);

    if (error != -ENOTCONN)
        note_fids(request, error);
    if (watched)
        request_end_watch(request, watched->vouched ? WATCH_ACTIVE : WATCH_REFUSED);
    else
        request_end_watch(request, WATCH_NONE);
    if (error == -ESTALE)
        note_stale_fid(request, chain->steps[chain->completed].fid);
    return complete(request, error, chain->sent);
}

static void on_chain(struct chain *chain, int error)
{
    request_resume(CONTAINER_OF(chain, struct request, chain), REQUEST_IN_CHAIN, complete_chain,
                   error);
}

static int complete_io(struct request *request, int error)
{
    return complete(request, error, request->io.sent);
}

static void on_io(struct split_io *io, int error)
{
    request_resume(CONTAINER_OF(io, struct request, io), REQUEST_IN_IO, complete_io, error);
}

static bool server_wants_groups(const struct request *request)
{
    /* Root is either squashed or needs none, and fetching them means reading /proc. */
    return request->fs->reconnector.session.identity.flags & P9_SESSION_WANTS_GROUPS &&
           request->caller.uid != 0;
}

const struct caller *steps_caller(struct request *request)
{
    if (server_wants_groups(request) && request->token)
        caller_fetch_groups(&request->caller, request->fs->frontend, request->token);
    return &request->caller;
}

enum membership steps_caller_membership(struct request *request, uint32_t gid)
{
    if (request->token)
        caller_fetch_groups(&request->caller, request->fs->frontend, request->token);
    return caller_membership(&request->caller, gid);
}

static struct p9_caller wire_caller(struct request *request)
{
    static const uint32_t host_groups = P9_HOST_GROUPS; /* the same in either byte order */
    const struct caller *caller = steps_caller(request);
    uint32_t uid = owner_map_uid(&request->fs->owners, caller->uid);
    uint32_t gid = owner_map_gid(&request->fs->owners, caller->gid);

    if (caller->groups_state == GROUPS_UNKNOWN && server_wants_groups(request) &&
        fs_has_feature(request->fs, P9_FEATURE_HOST_GROUPS))
        return (struct p9_caller){uid, gid, 1, &host_groups};
    return (struct p9_caller){uid, gid, caller->group_count, caller->groups};
}

static void prepare_to_send(struct request *request, request_finish_fn *finish)
{
    request->finish = finish;
    request->ticket = fs_ticket(request->fs);
    fid_pool_flush(&request->fs->fids);
}

int steps_send(struct request *request, request_finish_fn *finish)
{
    if (request->lacks_a_fid)
        return -ENOMEM;
    if (!request->kind->by_handle && request->chain.steps[0].type != P9_TATTACH &&
        (request->fs->settings->shared || server_wants_groups(request)))
        request->chain.caller = wire_caller(request);
    request->chain.is_ordered = request_is_pipelined(request) && !request->is_preparing &&
                                fs_has_feature(request->fs, P9_FEATURE_ORDER);
    prepare_to_send(request, finish);
    int error = chain_submit(fs_session(request->fs), &request->chain, on_chain);
    return error ? error : request_suspend(request, REQUEST_IN_CHAIN);
}

int steps_send_change(struct request *request, request_finish_fn *finish)
{
    int status = steps_send(request, finish);

    if (status == WAITING)
        pipeline_note_sent(request);
    return status;
}

int steps_send_io(struct request *request, request_finish_fn *finish)
{
    prepare_to_send(request, finish);
    int error = split_io_submit(fs_session(request->fs), &request->io, on_io);
    if (error)
        return error;
    pipeline_note_sent(request);
    return request_suspend(request, REQUEST_IN_IO);
}
