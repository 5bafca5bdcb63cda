#include "client/mount/mount.h"
#include "client/fs/lifecycle.h"
#include "client/mount/fuse.h"
#include "client/mount/mountpoint.h"
#include "client/mount/slow_link.h"
#include "common/base.h"
#include "common/busypoll.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP};

/* A second signal gives up on what is pending. */
static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct fs *fs = context;

    (void)number, (void)what;
    fs_stop(fs, fs->stopping);
}

/* ssh or an exec: command is run again at each reconnection, and its arguments must then mean the
 * same files. So for those the daemon keeps its working directory. */
static bool go_to_background(const struct options *options)
{
    bool stays = address_is_command(&options->fs.session.address);
    int directory = stays ? open(".", O_PATH | O_CLOEXEC) : -1;

    if (stays && directory < 0) {
        log_line("cannot use the working directory: %s; start from another", strerror(errno));
        return false;
    }
    int trace_fd = options->fs.session.rpc.trace ? dup(STDERR_FILENO) : -1;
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

static void suggest_fast_cache(struct fs *fs, const struct options *options)
{
    if (options->cache_was_named || !fs_has_feature(fs, P9_FEATURE_ORDER))
        return;
    if (slow_link_detect(fs_session(fs)))
        log_line("a round trip to the server takes %.1f ms; -o cache=fast waits for far fewer",
                 (double)fs_session(fs)->least_round_trip / (double)MILLISECOND);
}

/* Mounts, and serves until the file system has stopped. */
static bool serve(struct channel *channel, const struct options *options, const char *mountpoint)
{
    struct fs *fs = channel->fs;
    struct busypoll busypoll = {.length = options->busy_poll};

    if (channel_mount(channel, options, mountpoint) != 0)
        return false;
    if (!mountpoint_add_flags(mountpoint, options))
        return false;
    if (!options->foreground && !go_to_background(options))
        return false;
    if (channel_start(channel) != 0)
        return false;
    if (options->notify && agent_enable(&channel->agent, fs, mountpoint) != 0) {
        log_line("cannot start: %s", strerror(ENOMEM));
        return false;
    }
    fs_start(fs);
    while (!event_base_got_break(fs->base)) {
        if (busypoll_run_once(&busypoll, fs->base) != 0)
            return false;
    }
    return !fs->lost_writes;
}

/* Signals are caught for as long as there is a mount that they could leave dead. */
static bool serve_with_signals(struct channel *channel, const struct options *options,
                               const char *mountpoint)
{
    struct event *signals[ARRAY_LENGTH(stop_signals)];
    bool succeeded = true;

    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
        signals[i] = evsignal_new(channel->fs->base, stop_signals[i], on_signal, channel->fs);
        if (!signals[i] || evsignal_add(signals[i], NULL) != 0)
            succeeded = false;
    }
    if (succeeded)
        succeeded = serve(channel, options, mountpoint);
    channel_close(channel);
    for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
        if (signals[i])
            event_free(signals[i]);
    }
    return succeeded;
}

int mount_run(const struct options *options)
{
    struct channel channel;
    struct fs fs;
    char mountpoint[PATH_MAX];
    bool succeeded = false;

    if (!mountpoint_find(options->mountpoint, mountpoint))
        return EXIT_FAILURE;
    channel_init(&channel, &fs);
    int error = fs_open(&fs, &options->fs, &channel.frontend);
    if (!error && mountpoint_check_outside(mountpoint, &fs.cache.root->attributes) &&
        mountpoint_check_device(mountpoint)) {
        suggest_fast_cache(&fs, options);
        succeeded = serve_with_signals(&channel, options, mountpoint);
    }
    fs_close(&fs);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
