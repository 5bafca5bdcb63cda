#include "server/ops/watch.h"

#include "proto/codec.h"
#include "server/session/dispatch.h"
#include "server/session/own_events.h"
#include "server/session/step.h"
#include "server/session/usage.h"

#include <stdlib.h>

enum {
    MIN_CHANGES_COUNT = P9_MSIZE_MIN - P9_IO_HEADER_SIZE,
    MAX_CHANGES_COUNT = 1024 * P9_CHANGE_SIZE,
};

/* One record of an Rchanges, with what work needs to stat its name as the watch's user. */
struct report {
    struct change change;
    uint64_t cookie;
    struct node *directory;  /* held and pinned; NULL if the record gets no attributes */
    struct account *account; /* held, since `identity` borrows it */
    struct identity identity;
    struct attribute_options attribute_options;
};

/* step.state of a Tchanges, from when it has something to report. */
struct batch {
    bool has_events;
    size_t count;
    struct report reports[];
};

static void prepare_stat(struct request *request, struct watch *watch, struct report *report)
{
    struct fid *fid = watch->fid;

    report->cookie = watch->cookie;
    if (step_set_identity(request, fid->attachment->export, fid->account) != 0) {
        /* Reloaded rules have shut the peer out, so it learns no more names. */
        report->change = (struct change){.what = P9_CHANGE_UNWATCHED};
    } else if (fid->node->fd >= 0) {
        report->directory = node_hold(fid->node);
        node_pin(fid->node);
        report->account = account_hold(fid->account);
        report->identity = request->step.identity;
        report->attribute_options = request->step.attribute_options;
    }
}

/* Takes changes until the reply is full. Those of watches that have ended are dropped. */
static void fill_batch(struct request *request, struct batch *batch)
{
    struct watcher *watcher = &request->session->fids.watcher;
    size_t room = request->step.room;
    size_t room_after = room;
    struct change change;

    while (watcher_take(watcher, &room_after, &change)) {
        struct watch *watch = watcher_find(watcher, change.wd);
        if (change.what & P9_CHANGE_UNWATCHED)
            watcher->ended_watches++;
        if (!watch && !(change.what & P9_CHANGE_OVERFLOW)) {
            room_after = room;
            continue;
        }
        room = room_after;
        struct report *report = &batch->reports[batch->count++];
        *report = (struct report){.change = change};
        if (!watch)
            continue;
        prepare_stat(request, watch, report);
        if (report->change.what & P9_CHANGE_UNWATCHED)
            watcher_remove(watcher, watch);
    }
}

/* Wakes each Tbarrier whose changes have all been reported. It goes through a job that does
 * nothing, so that its reply is queued after an Rchanges that is being finished. */
static void release_barriers(struct session *session)
{
    struct watcher *watcher = &session->fids.watcher;
    struct request *request = TAILQ_FIRST(&session->requests.sleeping);

    watcher_mark_reported(watcher);
    while (request) {
        struct request *next = TAILQ_NEXT(request, queue_link);
        if (request->in.type == P9_TBARRIER && request->step.progress <= watcher->reported)
            dispatch_wake(request, NEXT_WORK);
        request = next;
    }
}

/* Gives the Tchanges a batch and asks for work, or has it sleep until inotify has more. */
static int collect_changes(struct request *request)
{
    struct watcher *watcher = &request->session->fids.watcher;
    struct step *step = &request->step;

    if (!watcher_drain(watcher, step->room)) {
        watcher_await(watcher);
        return NEXT_SLEEP;
    }
    size_t most = MIN(watcher_change_count(watcher), step->room / P9_CHANGE_SIZE);
    if (most > 0) {
        struct batch *batch = malloc(sizeof *batch + most * sizeof *batch->reports);
        if (!batch || step_allocate_reply(request) != 0) {
            free(batch);
            return -ENOMEM;
        }
        *batch = (struct batch){.has_events = watcher->changes.has_events};
        fill_batch(request, batch);
        if (batch->count > 0) {
            step->state = batch;
            step->identity = (struct identity){.mode = IDENTITY_UNCHANGED}; /* set per report */
            request->committed = true;
            return NEXT_WORK;
        }
        free(batch);
        step_release_reply(request);
    }
    watcher_await(watcher);
    release_barriers(request->session);
    return NEXT_SLEEP;
}

static void on_changes(struct watcher *watcher)
{
    struct session *session = CONTAINER_OF(watcher, struct session, fids.watcher);
    struct request *request = session->changes_request;

    if (request && request->state == REQUEST_SLEEPING)
        dispatch_wake(request, collect_changes(request));
}

const struct watcher_ops watch_watcher_ops = {on_changes, own_events_include};

static int changes_prepare(struct request *request)
{
    if (request->session->changes_request)
        return -EBUSY;
    if (request->in.count < MIN_CHANGES_COUNT)
        return -EINVAL;
    step_set_reply_room(request, MIN(request->in.count, MAX_CHANGES_COUNT));
    int next = collect_changes(request);
    if (next > NEXT_REPLY)
        request->session->changes_request = request;
    return next;
}

static void stat_name(struct request *request, const struct report *report,
                      struct p9_change *record)
{
    const struct node *directory = report->directory;

    if (step_assume(request, &report->identity) != 0)
        return;
    int error = attributes_of_entry(&report->attribute_options, directory->fd, &directory->id,
                                    report->change.name, &record->attributes);
    if (error == -ENOENT)
        record->what |= P9_CHANGE_ABSENT;
}

static int changes_work(struct request *request)
{
    struct step *step = &request->step;
    const struct batch *batch = step->state;
    uint32_t *used = &request->out.payload.count;

    for (size_t i = 0; i < batch->count; i++) {
        const struct report *report = &batch->reports[i];
        struct p9_change record = {.cookie = report->cookie,
                                   .what = report->change.what,
                                   .name = p9_string_of(report->change.name),
                                   .events = report->change.events,
                                   .move = report->change.move};
        if (report->directory)
            stat_name(request, report, &record);
        *used += (uint32_t)p9_encode_change(&record, batch->has_events, step->buffer->data + *used,
                                            step->room - *used);
    }
    return 0;
}

static int changes_finish(struct request *request, int error)
{
    struct batch *batch = request->step.state;

    request->session->changes_request = NULL;
    for (size_t i = 0; batch && i < batch->count; i++) {
        struct report *report = &batch->reports[i];
        if (report->directory)
            node_unpin(report->directory);
        node_release(report->directory);
        account_release(report->account);
    }
    if (batch)
        release_barriers(request->session);
    free(batch);
    request->started = clock_now(); /* the wait for a change does not count as latency */
    return error;
}

const struct operation op_changes = {.flags = UNCHAINED | RESTARTS,
                                     .prepare = changes_prepare,
                                     .work = changes_work,
                                     .finish = changes_finish};

/* step.progress: the position up to which events must have been reported. */
static int barrier_prepare(struct request *request)
{
    const struct watcher *watcher = &request->session->fids.watcher;

    request->step.progress = request->turn == TURN_EXCLUSIVE ? watcher_end_of_others(watcher)
                                                             : watcher_end_position(watcher);
    return request->step.progress > watcher->reported ? NEXT_SLEEP : NEXT_REPLY;
}

static int barrier_work(struct request *request)
{
    (void)request;
    return 0;
}

const struct operation op_barrier = {.flags = RESTARTS,
                                     .feature = P9_FEATURE_BARRIER,
                                     .prepare = barrier_prepare,
                                     .work = barrier_work};

/* Past a limit the watch is not vouched for, and the client goes on with shorter caching. */
static bool claim_inotify(struct session *session, enum resource resource)
{
    const char *limit = usage_claim(session, resource, 1);

    if (limit)
        session_log(session, "gets fewer invalidations: more would exceed %s", limit);
    return !limit;
}

/* step.state: the new watch, whose `wd` holds the result of watcher_subscribe until it is added.
 * step.progress: watcher.ended_watches when the work began. */
static int watch_prepare(struct request *request)
{
    struct session *session = request->session;
    struct watcher *watcher = &session->fids.watcher;
    struct step *step = &request->step;

    request->out.vouched = false;
    if (!watcher_is_started(watcher) && !claim_inotify(session, RESOURCE_INSTANCES))
        return NEXT_REPLY;
    if (watcher_start(watcher, session->shard->executor.base, &watch_watcher_ops) != 0) {
        session_log(session, "gets no invalidations: raise fs.inotify.max_user_instances");
        return NEXT_REPLY;
    }
    fid_unwatch(step->fid);
    if (!claim_inotify(session, RESOURCE_WATCHES))
        return NEXT_REPLY;
    struct watch *watch = malloc(sizeof *watch);
    if (!watch)
        return -ENOMEM;
    *watch = (struct watch){.fid = step->fid,
                            .cookie = request->in.cookie,
                            .mount_id = step->main.node->id.mount.id,
                            .wd = -1};
    step->state = watch;
    session->fids.watching++;
    step->progress = watcher->ended_watches;
    return NEXT_WORK;
}

static int watch_work(struct request *request)
{
    struct step *step = &request->step;
    struct watch *watch = step->state;

    watch->wd = watcher_subscribe(request->session->fids.watcher.fd, step->main.node->fd,
                                  step->features & P9_FEATURE_CLOSE_WRITE);
    return 0;
}

static int watch_finish(struct request *request, int error)
{
    struct watcher *watcher = &request->session->fids.watcher;
    struct step *step = &request->step;
    struct watch *watch = step->state;
    bool subscribed = !error && watch->wd >= 0;

    /* inotify has one watch descriptor for each directory, and ours may be the one that has just
     * been removed for another fid. */
    if (subscribed && step->progress != watcher->ended_watches) {
        step->progress = watcher->ended_watches;
        return NEXT_WORK;
    }
    request->session->fids.watching--;
    if (watch->wd == -ENOSPC)
        session_log(request->session,
                    "gets fewer invalidations: raise fs.inotify.max_user_watches");
    /* A Twalk may have moved the fid meanwhile. */
    if (subscribed && step->fid->node == step->main.node)
        request->out.vouched = watcher_add(watcher, watch, watch->wd) == 0;
    if (request->out.vouched) {
        fid_unwatch(step->fid);
        step->fid->watch = watch;
        return error;
    }
    /* The kernel's watch must not stay behind, where no limit would count it. */
    if (watch->wd >= 0 && !watcher_find(watcher, watch->wd)) {
        if (watcher_add(watcher, watch, watch->wd) == 0)
            watcher_remove(watcher, watch);
    }
    free(watch);
    return error;
}

const struct operation op_watch = {
    .flags = ON_DIRECTORY, .prepare = watch_prepare, .work = watch_work, .finish = watch_finish};
