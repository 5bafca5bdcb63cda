/* The half of request.h that faces the server: fids, steps, callers and lost connections. */
#include "client/fs/core/request.h"
#include "client/fs/services/fid_lookup.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <stdlib.h>

enum {
    MOST_GROUPS = 1024,
};

struct fid *request_hold_fid(struct request *request, struct fid *fid)
{
    assert(request->fid_count < REQUEST_MAX_FIDS);
    return request->fids[request->fid_count++] = fid_hold(fid);
}

struct fid *request_new_fid(struct request *request)
{
    struct fid *fid = fid_new(&request->mount->fids);

    if (!fid) {
        request_end(request, -ENOMEM);
        return NULL;
    }
    assert(request->fid_count < REQUEST_MAX_FIDS);
    return request->fids[request->fid_count++] = fid;
}

struct p9_message *request_step(struct request *request, uint8_t type, const struct fid *fid)
{
    return chain_add(&request->chain, type, fid->number);
}

void request_step_getattr(struct request *request, const struct fid *fid)
{
    request_step(request, P9_TGETATTR, fid)->getattr_mask = INODE_GETATTR_MASK;
}

struct fid *request_step_walk(struct request *request, const struct fid *from, const char *name)
{
    struct fid *fid = request_new_fid(request);

    if (fid) {
        struct p9_twalk *walk = &request_step(request, P9_TWALK, from)->walk;
        walk->newfid = fid->number;
        if (name)
            walk->names[walk->count++] = p9_string_of(name);
    }
    return fid;
}

const struct p9_message *request_reply(const struct request *request, uint8_t type)
{
    for (unsigned i = 0; i < request->chain.completed; i++) {
        if (request->chain.steps[i].type == type)
            return &request->chain.replies[i];
    }
    return NULL;
}

const struct p9_attributes *request_attributes(const struct request *request, const struct fid *fid)
{
    const struct chain *chain = &request->chain;

    for (unsigned i = 0; i < chain->completed; i++) {
        if (chain->steps[i].type == P9_TGETATTR && chain->steps[i].fid == fid->number)
            return &chain->replies[i].attributes;
    }
    return NULL;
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

/* A request that breaks every connection it is sent on must not go round for ever. */
static void survive_loss(struct request *request, bool sent)
{
    const struct mount *mount = request->mount;
    uint64_t now = clock_now();

    if (sent && !request->preparing) {
        request->in_doubt = true;
        request->doubt_epoch = mount->reconnector.epoch;
        if (request->kind->lost)
            request->kind->lost(request);
    }
    if (!request->first_loss)
        request->first_loss = now;
    if (mount->reconnector.state == RECONNECTOR_FAILED ||
        (sent && rpc_was_rejected(mount->reconnector.session.rpc)) ||
        now - request->first_loss > mount->options->reconnect_timeout)
        request_end(request, -EIO);
    else if (request->interrupted)
        request_end(request, -EINTR);
    else
        request_wait(request, &request->mount->offline);
}

static void land(struct request *request, int error, bool sent)
{
    request->flight = REQUEST_IDLE;
    if (request->holds_back)
        request_leave_writes(request);
    if (error == -ENOTCONN) {
        survive_loss(request, sent);
        return;
    }
    if (!request->preparing)
        request->first_loss = 0;
    /* Programs repeat a call that says EINTR, for as long as the server likes. */
    request->finish(request, error == -EINTR && !request->interrupted ? -EIO : error);
}

static void on_chain(struct chain *chain, int error)
{
    struct request *request = CONTAINER_OF(chain, struct request, chain);

    if (error != -ENOTCONN) {
        note_fids(request, error);
        watch_note_reply(request);
    }
    if (error == -ESTALE)
        fid_lookup_note_stale(request, chain->steps[chain->completed].fid);
    land(request, error, chain->sent);
}

static void on_transfer(struct split_io *transfer, int error)
{
    land(CONTAINER_OF(transfer, struct request, transfer), error, transfer->sent);
}

static bool wants_groups(const struct request *request)
{
    /* Root is either squashed or needs none, and fetching them means reading /proc. */
    return request->mount->reconnector.session.identity.flags & P9_SESSION_WANTS_GROUPS &&
           request->caller.uid != 0;
}

static void fetch_groups(struct request *request)
{
    struct caller *caller = &request->caller;
    gid_t groups[MOST_GROUPS];

    if (caller->complete || !request->kernel)
        return;
    caller->complete = true;
    int count = fuse_req_getgroups(request->kernel, MOST_GROUPS, groups);
    count = MIN(count, MOST_GROUPS);
    if (count <= 0 || !(caller->groups = calloc((size_t)count, sizeof *caller->groups)))
        return;
    for (; caller->group_count < count; caller->group_count++)
        caller->groups[caller->group_count] = htole32(groups[caller->group_count]);
}

const struct caller *request_caller(struct request *request)
{
    if (wants_groups(request))
        fetch_groups(request);
    return &request->caller;
}

bool request_caller_is_in(struct request *request, uint32_t gid)
{
    const struct caller *caller = &request->caller;

    fetch_groups(request);
    for (unsigned i = 0; i < caller->group_count; i++) {
        if (le32toh(caller->groups[i]) == gid)
            return true;
    }
    return caller->gid == gid;
}

int caller_copy(struct caller *copy, const struct caller *caller)
{
    size_t size = caller->group_count * sizeof *caller->groups;

    *copy = *caller;
    if (!caller->groups)
        return 0;
    if (!(copy->groups = malloc(size)))
        return -ENOMEM;
    memcpy(copy->groups, caller->groups, size);
    return 0;
}

static void take_off(struct request *request, request_finish_fn *finish)
{
    request->finish = finish;
    request->asked = clock_now();
    fid_pool_flush(&request->mount->fids);
}

void request_send(struct request *request, request_finish_fn *finish)
{
    if (!request->kind->by_handle && request->chain.steps[0].type != P9_TATTACH &&
        (request->mount->options->shared || wants_groups(request))) {
        const struct caller *caller = request_caller(request);
        request->chain.caller =
            (struct p9_caller){caller->uid, caller->gid, caller->group_count, caller->groups};
    }
    take_off(request, finish);
    request->flight = REQUEST_CHAIN;
    int error = chain_submit(&request->mount->reconnector.session, &request->chain, on_chain);
    if (error)
        request_end(request, error);
}

void request_transfer(struct request *request, request_finish_fn *finish)
{
    take_off(request, finish);
    request->flight = REQUEST_TRANSFER;
    int error =
        split_io_submit(&request->mount->reconnector.session, &request->transfer, on_transfer);
    if (error)
        request_end(request, error);
}
