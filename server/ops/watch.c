/* Twatch, Tchanges and Tbarrier. */
#include "proto/codec.h"
#include "server/session/operation.h"
#include "server/session/step.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#define EVENT_BYTES (16 * KIB)

enum {
    MAX_EVENTS = EVENT_BYTES / sizeof(struct inotify_event),
    MIN_COUNT = P9_MSIZE_MIN - P9_IO_HEADER_SIZE,
    MERGE_DISTANCE = 8,
};

/* One change, with what work needs to look at its name. */
struct change_event {
    const struct inotify_event *event;
    uint64_t cookie;
    uint8_t what;
    struct node *directory; /* pinned; NULL if there is no looking */
    struct account *account;
    struct identity identity;
    struct attribute_options attribute_options;
};

struct batch {
    size_t count;
    _Alignas(struct inotify_event) char events[EVENT_BYTES];
    struct change_event changed[];
};

static const char *name_of(const struct inotify_event *event)
{
    return event->len ? event->name : "";
}

static uint8_t what_of(uint32_t mask)
{
    return (mask & (IN_CREATE | IN_DELETE | IN_MOVE) ? P9_CHANGE_NAME : 0) |
           (mask & IN_ATTRIB ? P9_CHANGE_ATTRIBUTES : 0) |
           (mask & IN_MODIFY ? P9_CHANGE_DATA | P9_CHANGE_ATTRIBUTES : 0) |
           (mask & IN_IGNORED ? P9_CHANGE_UNWATCHED : 0) |
           (mask & IN_Q_OVERFLOW ? P9_CHANGE_OVERFLOW : 0);
}

static bool merge(struct batch *batch, const struct inotify_event *event)
{
    for (size_t back = 1; back <= MIN(batch->count, MERGE_DISTANCE); back++) {
        struct change_event *earlier = &batch->changed[batch->count - back];
        if (earlier->event->wd == event->wd &&
            strcmp(name_of(earlier->event), name_of(event)) == 0) {
            earlier->what |= what_of(event->mask);
            return true;
        }
    }
    return false;
}

static void add_event(struct request *request, struct batch *batch,
                      const struct inotify_event *event)
{
    struct watcher *watcher = &request->connection->fids.watcher;
    struct watch *watch = watcher_find(watcher, event->wd);
    struct step *step = &request->step;

    if ((watch || (event->mask & IN_Q_OVERFLOW)) && !merge(batch, event)) {
        struct change_event *changed = &batch->changed[batch->count++];
        struct fid *fid = watch ? watch->fid : NULL;
        *changed = (struct change_event){
            event, watch ? watch->cookie : 0, what_of(event->mask), NULL, NULL, {0}, {0}};
        if (fid && step_set_identity(request, fid->attachment->export, fid->account) != 0) {
            /* New rules have shut the peer out, so it learns no more names. */
            changed->what = P9_CHANGE_UNWATCHED;
            watcher_remove(watcher, watch);
        } else if (fid && fid->node->fd >= 0) {
            changed->directory = node_hold(fid->node);
            node_pin(fid->node);
            changed->account = account_hold(fid->account);
            changed->identity = step->identity;
            changed->attribute_options = step->attribute_options;
        }
    }
    if (event->mask & IN_IGNORED) {
        watcher->endings++;
        if (watch)
            watcher_remove(watcher, watch);
    }
}

/* A Tbarrier's reply takes a job, and so leaves after an Rchanges that is being finished. */
static void note_reported(struct connection *connection)
{
    struct watcher *watcher = &connection->fids.watcher;
    struct request *request = TAILQ_FIRST(&connection->requests.sleeping);

    watcher->reported = watcher->taken;
    while (request) {
        struct request *next = TAILQ_NEXT(request, queue_link);
        if (request->step.operation == &op_barrier && request->step.progress <= watcher->reported)
            request_proceed(request, NEXT_WORK);
        request = next;
    }
}

/* Takes from the kernel as many events as the reply is sure to have room for. */
static int collect(struct request *request)
{
    struct watcher *watcher = &request->connection->fids.watcher;
    struct step *step = &request->step;
    size_t most = MIN(step->room / P9_CHANGE_SIZE, MAX_EVENTS);

    if (!watcher->readable)
        return NEXT_SLEEP;
    struct batch *batch = malloc(sizeof *batch + most * sizeof *batch->changed);
    if (!batch || step_allocate_reply(request) != 0) {
        free(batch);
        return -ENOMEM;
    }
    batch->count = 0;
    ssize_t length = watcher_take(watcher, batch->events, most * sizeof(struct inotify_event));
    for (ssize_t at = 0; at < length;) {
        const struct inotify_event *event = (const void *)(batch->events + at);
        add_event(request, batch, event);
        at += (ssize_t)(sizeof *event + event->len);
    }
    if (batch->count == 0) {
        free(batch);
        step_release_reply(step);
        watcher_await(watcher);
        note_reported(request->connection);
        return NEXT_SLEEP;
    }
    step->state = batch;
    step->identity =
        (struct identity){.mode = IDENTITY_UNCHANGED}; /* each piece of news has its own */
    request->committed = true;
    return NEXT_WORK;
}

static void on_changes(evutil_socket_t fd, short what, void *context)
{
    struct watcher *watcher = context;
    struct request *request = watcher->waiter;

    (void)fd, (void)what;
    if (!request || request->step.state)
        return;
    int next = collect(request);
    request_proceed(request, next < 0 ? step_abandon(request, next) : next);
}

static int changes_prepare(struct request *request)
{
    struct watcher *watcher = &request->connection->fids.watcher;

    if (watcher->waiter)
        return -EBUSY;
    if (request->in.count < MIN_COUNT)
        return -EINVAL;
    step_set_reply_room(request, MIN(request->in.count, MAX_EVENTS * P9_CHANGE_SIZE));
    int next = collect(request);
    if (next > NEXT_REPLY)
        watcher->waiter = request;
    return next;
}

static void look(struct request *request, const struct change_event *changed,
                 struct p9_change *change)
{
    const struct node *directory = changed->directory;

    if (credentials_assume(request->step.credentials,
                           &request->connection->shard->server->capabilities,
                           &changed->identity) == 0 &&
        attributes_of_entry(&changed->attribute_options, directory->fd, &directory->id,
                            name_of(changed->event), &change->attributes) == -ENOENT)
        change->what |= P9_CHANGE_ABSENT;
}

static int changes_work(struct request *request)
{
    struct step *step = &request->step;
    const struct batch *batch = step->state;
    uint32_t *used = &request->out.payload.count;

    for (size_t i = 0; i < batch->count; i++) {
        const struct change_event *changed = &batch->changed[i];
        bool named = !(changed->what & P9_CHANGE_UNWATCHED);
        struct p9_change change = {.cookie = changed->cookie,
                                   .what = changed->what,
                                   .name = p9_string_of(named ? name_of(changed->event) : "")};
        if (changed->directory)
            look(request, changed, &change);
        *used +=
            (uint32_t)p9_encode_change(&change, step->buffer->data + *used, step->room - *used);
    }
    return 0;
}

static int changes_finish(struct request *request, int error)
{
    struct batch *batch = request->step.state;

    request->connection->fids.watcher.waiter = NULL;
    for (size_t i = 0; batch && i < batch->count; i++) {
        struct change_event *changed = &batch->changed[i];
        if (changed->directory)
            node_unpin(changed->directory);
        node_release(changed->directory);
        account_release(changed->account);
    }
    if (batch)
        note_reported(request->connection);
    free(batch);
    request->started = clock_now(); /* waiting for news is not latency */
    return error;
}

const struct operation op_changes = {
    .flags = UNCHAINED, .prepare = changes_prepare, .work = changes_work, .finish = changes_finish};

/* step.progress: the events that must have been reported, as watcher.taken counts them. */
static int barrier_prepare(struct request *request)
{
    const struct watcher *watcher = &request->connection->fids.watcher;

    request->step.progress = watcher_end_of_queue(watcher);
    return request->step.progress > watcher->reported ? NEXT_SLEEP : NEXT_REPLY;
}

static int barrier_work(struct request *request)
{
    (void)request;
    return 0;
}

const struct operation op_barrier = {
    .feature = P9_FEATURE_BARRIER, .prepare = barrier_prepare, .work = barrier_work};

/* step.progress: how many watches had ended when the work began. step.found.fd: the descriptor. */
static int watch_prepare(struct request *request)
{
    struct connection *connection = request->connection;
    struct watcher *watcher = &connection->fids.watcher;

    request->out.vouched = false;
    if (watcher_start(watcher, connection->shard->executor.base, on_changes) != 0) {
        connection_log(connection, "gets no invalidations: raise fs.inotify.max_user_instances");
        return NEXT_REPLY;
    }
    fid_unwatch(request->step.fid);
    request->step.progress = watcher->endings;
    request->step.state = malloc(sizeof(struct watch));
    return request->step.state ? NEXT_WORK : -ENOMEM;
}

static int watch_work(struct request *request)
{
    struct step *step = &request->step;

    step->found.fd = watcher_subscribe(request->connection->fids.watcher.fd, step->main.node->fd);
    return 0;
}

static int watch_finish(struct request *request, int error)
{
    struct watcher *watcher = &request->connection->fids.watcher;
    struct step *step = &request->step;
    struct watch *watch = step->state;
    int descriptor = step->found.fd;

    /* inotify has one descriptor for each directory, and this may be the one that just ended. */
    if (!error && descriptor >= 0 && step->progress != watcher->endings) {
        step->progress = watcher->endings;
        return NEXT_WORK;
    }
    if (descriptor == -ENOSPC)
        connection_log(request->connection,
                       "gets fewer invalidations: raise fs.inotify.max_user_watches");
    *watch = (struct watch){
        .fid = step->fid, .cookie = request->in.cookie, .mount = step->main.node->id.mount.id};
    request->out.vouched = !error && descriptor >= 0 && step->fid->node == step->main.node &&
                           watcher_add(watcher, watch, descriptor) == 0;
    if (request->out.vouched) {
        fid_unwatch(step->fid);
        step->fid->watch = watch;
    } else {
        free(watch);
    }
    return error;
}

const struct operation op_watch = {
    .flags = ON_DIRECTORY, .prepare = watch_prepare, .work = watch_work, .finish = watch_finish};
