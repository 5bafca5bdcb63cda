#include "client/fs/lifecycle.h"

#include "client/fs/cache_hooks.h"
#include "client/fs/core/interrupt.h"
#include "client/fs/events/replay.h"
#include "client/fs/events/watch.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/lazy_open.h"
#include "client/fs/services/lister.h"
#include "client/fs/services/readahead.h"
#include "client/fs/services/recovery.h"
#include "client/fs/services/small_files.h"

#include <errno.h>
#include <unistd.h>

#define STOP_POLL (2 * MILLISECOND)
#define STOP_TIMEOUT (10 * SECOND) /* for what is pending to be acknowledged */

void fs_set_kernel_features(struct fs *fs, struct kernel_features features)
{
    fs->kernel = features;
    fs_set_cache_policy(fs);
}

static void log_fallback(const struct fs *fs)
{
    if (fs->settings->cache == CACHE_FAST && !fs_pipelines(fs))
        log_line("cache=fast needs a newer ninepind as the server; falling back to cache=auto");
}

static void on_reconnected(struct fs *fs)
{
    struct inode *inode;

    fs_set_cache_policy(fs);
    log_fallback(fs);
    permit_withdraw_all(&fs->permits);
    LIST_FOREACH (inode, &fs->cache.all_inodes, link) {
        inode->lost_writes |= inode->unsynced && !fs->reconnector.same_boot;
        cache_lose_watch(&fs->cache, inode);
        recovery_start(fs, inode);
    }
    watcher_listen(fs);
    replay_lose_events(fs, "the connection was lost");
}

static void on_connection_changed(void *context)
{
    struct fs *fs = context;

    if (fs->reconnector.state == RECONNECTOR_DOWN && fs->regaining_count == 0)
        fs->locks_lost_at = fs->reconnector.lost_at;
    if (fs->reconnector.state == RECONNECTOR_UP)
        on_reconnected(fs);
    if (fs->reconnector.state != RECONNECTOR_DOWN)
        request_wake(&fs->offline);
    if (fs->reconnector.state == RECONNECTOR_FAILED)
        request_wake_callers(fs);
}

/* The loop must go on until no notice is pending, as one may be waiting for an answer of ours. */
static void on_stop_timer(evutil_socket_t fd, short what, void *context)
{
    struct fs *fs = context;
    struct timeval poll = clock_timeval(STOP_POLL);
    bool is_idle = fs->frontend->ops->is_idle(fs->frontend);

    (void)fd, (void)what;
    /* A slow link may need long for the pipeline, and gets that while it makes progress. */
    if (fs->stop_deadline && fs->pipeline.count > 0)
        fs->stop_deadline = MAX(fs->stop_deadline, fs->pipeline.active_at + STOP_TIMEOUT);
    if ((is_idle && fs->deferred_bytes == 0 && fs->pipeline.count == 0) ||
        clock_now() > fs->stop_deadline) {
        reconnector_close(&fs->reconnector);
        request_wake(&fs->offline);
    }
    if (is_idle && !fs_session(fs)->rpc && fs->request_count == 0)
        event_base_loopbreak(fs->base);
    else
        evtimer_add(fs->stop_timer, &poll);
}

void fs_stop(struct fs *fs, bool at_once)
{
    struct inode *inode;

    if (!fs->stopping) {
        fs->stopping = true;
        fs->stop_deadline = clock_now() + STOP_TIMEOUT;
        fs->lost_writes |= fs->late_errors.has_untold;
        replay_stop(fs);
        /* Dropping pages makes the kernel write out those that a mapping has dirtied. */
        LIST_FOREACH (inode, &fs->cache.all_inodes, link) {
            if (handle_has_writer(inode))
                fs->frontend->ops->drop_pages(fs->frontend, inode);
        }
        event_active(fs->stop_timer, 0, 0);
    }
    if (at_once)
        fs->stop_deadline = 0;
}

static int find_root(struct fs *fs)
{
    struct p9_message request = {
        .type = P9_TGETATTR, .fid = fs_session(fs)->root, .getattr_mask = INODE_GETATTR_MASK};
    struct p9_message reply;
    struct ticket ticket = fs_ticket(fs);
    int error = session_call(fs_session(fs), &request, &reply);

    if (!error && !S_ISDIR(reply.attributes.mode))
        error = -ENOTDIR;
    if (!error)
        error = inode_obtain(&fs->cache, &reply.attributes, &fs->cache.root);
    if (error) {
        log_line("cannot use export \"%s\" of %s: %s", fs->settings->session.aname,
                 fs->settings->source, strerror(-error));
        return error;
    }
    cache_fill_attributes(&fs->cache, fs->cache.root, &reply.attributes, ticket);
    fs->cache.root->watcher_uid = geteuid();
    fs->cache.root->watcher_gid = getegid();
    return 0;
}

static int make_events(struct fs *fs)
{
    fs->base = event_base_new();
    if (!fs->base)
        return -ENOMEM;
    fs->stop_timer = evtimer_new(fs->base, on_stop_timer, fs);
    int error = fs->stop_timer ? requests_open(fs) : -ENOMEM;
    if (!error)
        error = interrupts_open(fs);
    if (!error)
        error = listers_open(fs);
    if (!error)
        error = lazy_opens_open(fs);
    if (!error)
        error = small_files_open(fs);
    if (!error)
        error = replay_open(fs);
    return error ? error : watcher_open(fs);
}

static int log_failure(int error)
{
    log_line("cannot start: %s", strerror(-error));
    return error;
}

int fs_open(struct fs *fs, const struct fs_settings *settings, struct frontend *frontend)
{
    struct reconnector_options options = {.session = settings->session,
                                          .reconnect = settings->reconnect,
                                          .timeout = settings->reconnect_timeout,
                                          .changed = on_connection_changed,
                                          .context = fs};

    *fs = (struct fs){.settings = settings, .frontend = frontend, .no_fid.number = P9_NOFID};
    cache_init(&fs->cache, &fs_cache_hooks, fs);
    TAILQ_INIT(&fs->runnable);
    TAILQ_INIT(&fs->offline);
    TAILQ_INIT(&fs->deferred_writes);
    TAILQ_INIT(&fs->pipeline.entries);
    TAILQ_INIT(&fs->pipeline.parked);
    TAILQ_INIT(&fs->pipeline.waiters);
    TAILQ_INIT(&fs->lazy_opens.handles);
    TAILQ_INIT(&fs->small_files.files);
    TAILQ_INIT(&fs->late_errors.inodes);
    TAILQ_INIT(&fs->interrupts.unanswered);
    TAILQ_INIT(&fs->path_fids.files);
    TAILQ_INIT(&fs->listers.handles);
    int error = make_events(fs);
    if (error)
        return log_failure(error);
    error = reconnector_open(&fs->reconnector, fs->base, &options);
    if (error)
        return error;
    if (settings->maps_owner)
        fs->owners =
            (struct owner_map){{geteuid(), fs_session(fs)->uid}, {getegid(), fs_session(fs)->gid}};
    error = fid_pool_open(&fs->fids, &fs->reconnector);
    if (error)
        return log_failure(error);
    fs_set_cache_policy(fs);
    log_fallback(fs);
    error = find_root(fs);
    if (!error)
        statfs_fetch_first(fs);
    return error;
}

void fs_start(struct fs *fs)
{
    watcher_listen(fs);
}

/* The kernel need not release or forget anything when it unmounts. */
static void free_inodes(struct fs *fs)
{
    struct inode *inode;

    LIST_FOREACH (inode, &fs->cache.all_inodes, link)
        inode_hold(inode);
    LIST_FOREACH (inode, &fs->cache.all_inodes, link) {
        for (struct handle *next, *handle = LIST_FIRST(&inode->handles); handle; handle = next) {
            next = LIST_NEXT(handle, link);
            readahead_drop(handle);
            handle_release(fs, handle); /* no request is left, so that was its last reference */
        }
    }
    inode_free_all(&fs->cache);
}

void fs_close(struct fs *fs)
{
    struct event *events[] = {
        fs->run,        fs->interrupts.timer, fs->listers.timer,    fs->watcher.pause,
        fs->stop_timer, fs->lazy_opens.timer, fs->small_files.timer};

    if (fs->agent.is_present)
        replay_stop(fs);
    if (fs->reconnector.base)
        reconnector_close(&fs->reconnector);
    small_files_close(fs);
    free_inodes(fs);
    replay_close(fs);
    fid_pool_close(&fs->fids);
    buffer_pool_empty(&fs->buffers);
    for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
        if (events[i])
            event_free(events[i]);
    }
    if (fs->base)
        event_base_free(fs->base);
}
