#include "client/mount/mount.h"

#include "client/fs/cache/cache.h"
#include "client/fs/core/handle.h"
#include "client/fs/ops/statfs.h"
#include "client/fs/services/recovery.h"
#include "client/mount/mountpoint.h"
#include "common/busypoll.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define STOP_POLL (2 * MILLISECOND)
#define STOP_TIMEOUT (10 * SECOND) /* for what is pending to be acknowledged */

static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP};

static void on_link_changed(void *context)
{
    struct mount *mount = context;
    struct inode *inode;

    if (mount->reconnector.state == RECONNECTOR_DOWN && mount->regaining_count == 0)
        mount->locks_lost_at = mount->reconnector.lost_at;
    if (mount->reconnector.state == RECONNECTOR_UP) {
        LIST_FOREACH (inode, &mount->all_inodes, link) {
            inode->lost_writes |= inode->unsynced && !mount->reconnector.same_boot;
            cache_distrust(mount, inode);
            inode->watch = WATCH_NONE;
            recovery_start_all_handles(mount, inode);
        }
        watcher_listen(mount);
    }
    if (mount->reconnector.state != RECONNECTOR_DOWN)
        request_wake(&mount->offline);
}

/* The loop must go on until the notifier rests, as that may be waiting for one of its replies. */
static void on_stop_timer(evutil_socket_t fd, short what, void *context)
{
    struct mount *mount = context;
    struct timeval poll = clock_timeval(STOP_POLL);
    bool resting = notifier_is_idle(&mount->notifier);

    (void)fd, (void)what;
    if ((resting && mount->behind_bytes == 0) || clock_now() > mount->stop_deadline)
        reconnector_close(&mount->reconnector);
    if (resting && !mount->reconnector.session.rpc && mount->request_count == 0)
        event_base_loopbreak(mount->base);
    else
        evtimer_add(mount->stop_timer, &poll);
}

void mount_stop(struct mount *mount)
{
    struct inode *inode;

    if (mount->stopping)
        return;
    mount->stopping = true;
    mount->stop_deadline = clock_now() + STOP_TIMEOUT;
    /* Dropping pages makes the kernel write out those that a mapping has dirtied. */
    LIST_FOREACH (inode, &mount->all_inodes, link) {
        if (handle_has_writer(inode))
            notifier_drop_pages(&mount->notifier, inode_id(mount, inode));
    }
    event_active(mount->stop_timer, 0, 0);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct mount *mount = context;

    (void)number, (void)what;
    if (mount->stopping)
        mount->stop_deadline = 0;
    mount_stop(mount);
}

static bool find_root(struct mount *mount)
{
    struct session *session = &mount->reconnector.session;
    struct p9_message request = {
        .type = P9_TGETATTR, .fid = session->root, .getattr_mask = INODE_GETATTR_MASK};
    struct p9_message reply;
    int error = session_call(session, &request, &reply);

    if (!error && !S_ISDIR(reply.attributes.mode))
        error = -ENOTDIR;
    if (!error)
        error = inode_obtain(mount, &reply.attributes, &mount->root);
    if (error)
        log_line("cannot use export \"%s\" of %s: %s", mount->options->session.aname,
                 mount->options->source, strerror(-error));
    else
        statfs_fetch_first(mount);
    return !error;
}

static bool connect_to_server(struct mount *mount)
{
    const struct options *options = mount->options;
    struct reconnector_options link = {.session = options->session,
                                       .reconnect = options->reconnect,
                                       .timeout = options->reconnect_timeout,
                                       .changed = on_link_changed,
                                       .context = mount};

    mount->base = event_base_new();
    if (mount->base) {
        mount->run = event_new(mount->base, -1, 0, request_run_queue, mount);
        mount->stop_timer = evtimer_new(mount->base, on_stop_timer, mount);
        mount->lister_timer = evtimer_new(mount->base, handle_close_idle_listers, mount);
    }
    bool has_memory =
        mount->run && mount->stop_timer && mount->lister_timer && interrupts_open(mount) == 0;
    if (has_memory && reconnector_open(&mount->reconnector, mount->base, &link) != 0)
        return false;
    if (has_memory && fid_pool_open(&mount->fids, &mount->reconnector) == 0 &&
        watcher_open(mount) == 0)
        return find_root(mount);
    log_line("cannot start: %s", strerror(ENOMEM));
    return false;
}

/* A command that is run again must mean the same files, so then the directory is kept. */
static bool go_to_background(const struct options *options)
{
    bool stays = options->session.address.kind == ADDRESS_EXEC;
    int directory = stays ? open(".", O_PATH | O_CLOEXEC) : -1;

    if (stays && directory < 0) {
        log_line("cannot use the working directory: %s; start from another", strerror(errno));
        return false;
    }
    int trace_fd = options->session.rpc.trace ? dup(STDERR_FILENO) : -1;
    bool done = fuse_daemonize(false) == 0 && (!stays || fchdir(directory) == 0);
    if (stays)
        close(directory);
    if (trace_fd >= 0) {
        dup2(trace_fd, STDERR_FILENO);
        close(trace_fd);
    } else if (done) {
        log_to_syslog();
    }
    return done;
}

/* Signals are caught before there is a mount that they could leave dead, and threads come after
 * the fork. */
static bool serve(struct mount *mount, const char *mountpoint)
{
    struct event *signals[ARRAY_LENGTH(stop_signals)];
    bool ready = true;

    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
        signals[i] = evsignal_new(mount->base, stop_signals[i], on_signal, mount);
        ready = ready && signals[i] && evsignal_add(signals[i], NULL) == 0;
    }
    ready = ready && device_open(mount, mountpoint) == 0 &&
            mountpoint_add_flags(mountpoint, mount->options) &&
            (mount->options->foreground || go_to_background(mount->options)) &&
            notifier_start(&mount->notifier, mount->device.session, mount->base) == 0;
    if (ready) {
        watcher_listen(mount);
        struct busypoll busypoll = {.length = mount->options->busy_poll};
        while (ready && !event_base_got_break(mount->base))
            ready = busypoll_run_once(&busypoll, mount->base) == 0;
        notifier_stop(&mount->notifier);
    }
    device_close(&mount->device);
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
        if (signals[i])
            event_free(signals[i]);
    }
    return ready && !mount->lost_writes;
}

static void tear_down(struct mount *mount)
{
    struct inode *inode;

    if (mount->reconnector.base)
        reconnector_close(&mount->reconnector);
    /* The kernel need not release or forget anything when it unmounts. */
    LIST_FOREACH (inode, &mount->all_inodes, link)
        inode_hold(inode);
    LIST_FOREACH (inode, &mount->all_inodes, link)
        handle_free_all(mount, inode);
    inode_free_all(mount);
    free(mount->last_ended);
    watcher_close(&mount->watcher);
    interrupts_close(&mount->interrupts);
    fid_pool_close(&mount->fids);
    buffer_pool_empty(&mount->buffers);
    if (mount->run)
        event_free(mount->run);
    if (mount->stop_timer)
        event_free(mount->stop_timer);
    if (mount->lister_timer)
        event_free(mount->lister_timer);
    if (mount->base)
        event_base_free(mount->base);
}

int mount_run(const struct options *options)
{
    struct mount mount = {.options = options};
    char mountpoint[PATH_MAX];

    TAILQ_INIT(&mount.absent_names);
    TAILQ_INIT(&mount.leased_names);
    TAILQ_INIT(&mount.walked_files);
    TAILQ_INIT(&mount.listers);
    TAILQ_INIT(&mount.runnable);
    TAILQ_INIT(&mount.offline);
    TAILQ_INIT(&mount.deferred_writes);
    bool served = mountpoint_find(options->mountpoint, mountpoint) && connect_to_server(&mount) &&
                  mountpoint_check_outside(mountpoint, &mount.root->attributes) &&
                  mountpoint_check_device(mountpoint) && serve(&mount, mountpoint);
    tear_down(&mount);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
