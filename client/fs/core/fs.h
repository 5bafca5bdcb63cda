/* One mounted file system: the state that all its modules share. lifecycle.h opens and closes it.
 *
 * Everything in client/fs belongs to the thread of one event loop. Times are by clock_now(). */
#pragma once

#include "client/fs/cache/cache.h"
#include "client/fs/core/frontend.h"
#include "client/fs/core/open_retry.h"
#include "client/fs/core/owner_map.h"
#include "client/fs/core/permit.h"
#include "client/fs/core/settings.h"
#include "client/rpc/fid.h"
#include "common/base.h"
#include "common/buffer.h"
#include "common/log.h"

struct fs {
    const struct fs_settings *settings;
    struct event_base *base;
    struct frontend *frontend;
    struct kernel_features kernel;
    struct reconnector reconnector;
    struct owner_map owners;
    struct fid_pool fids;
    struct fid no_fid; /* stands in for one that there was no memory for, and is never sent */
    struct buffer_pool buffers;
    struct cache cache;
    size_t inode_peak; /* since memory was last given back */
    struct log_limit log_limit;
    struct open_retries open_retries;

    /* For request.c. */
    size_t request_count;
    struct request_queue runnable;
    struct event *run;
    struct request_queue offline; /* waiting for the server */

    /* For interrupt.c. */
    struct {
        struct request_queue unanswered;
        struct event *timer;
        bool timer_is_set;
        uint64_t round;
        pid_t dying; /* the last caller that was found to be */
    } interrupts;

    /* For path_fid.c. */
    struct {
        TAILQ_HEAD(, inode) files; /* those that have one, less directories; oldest first */
        size_t file_count;
        uint64_t directory_moves;
    } path_fids;

    /* For lister.c. */
    struct {
        TAILQ_HEAD(, handle) handles; /* oldest first */
        unsigned count;
        struct event *timer;
    } listers;

    /* For watch.c. */
    struct {
        struct rpc_call call;
        struct event *pause;
        bool is_listening, has_listened;
        uint64_t paced_until;
        unsigned hurried; /* by requests that may be waiting at a Tbarrier */
    } watcher;

    /* The process that raises inotify events: see events/replay.h. */
    struct replay *replay;
    struct {
        bool is_present;
        pid_t pid; /* as in struct call, or 0; a guest's is known by its gid instead */
        /* For directory_watch.c. */
        unsigned background_watches;
        bool has_logged_refusal;
        bool kernel_has_root; /* it has asked for the root's attributes */
    } agent;

    /* After a reconnection. */
    unsigned regaining_count; /* handles of locked files that are being opened again */
    uint64_t locks_lost_at;   /* when the connection that last had all the locks was seen to end */
    struct lock_list lost_locks;

    size_t lock_records; /* see lock_table.h */
    size_t cookie_count; /* see cookie.h */

    /* Acknowledged to the kernel, but not yet by the server; in the order of that. */
    struct request_queue deferred_writes;
    size_t deferred_bytes;
    uint64_t write_refused_at;
    size_t readahead_bytes;
    unsigned readahead_streams; /* handles that have a chunk in flight */

    /* For pipeline.c. */
    struct {
        struct request_queue entries; /* oldest first */
        size_t count;
        struct request_queue parked;     /* entries that wait for the one before them to be sent */
        struct request_queue waiters;    /* woken whenever an entry leaves */
        uint64_t last, last_non_removal; /* sequence numbers of entries */
        uint64_t burst_began;            /* a sequence number */
        uint64_t active_at;
        uint64_t progress_epoch; /* of the connection on which the oldest entry became that */
    } pipeline;
    struct permits permits;

    /* For lazy_open.c. */
    struct {
        TAILQ_HEAD(, handle) handles; /* oldest first */
        struct event *timer;
    } lazy_opens;

    /* For small_files.c. */
    struct {
        TAILQ_HEAD(, small_file) files; /* in flight or waiting for an open; oldest first */
        size_t bytes, budget;
        unsigned hits;                      /* opens that found theirs, since the last pause */
        uint64_t last_open, last_directory; /* its time, and the key of its directory */
        pid_t last_reader;
        uint64_t fetched_bytes, unused_bytes;
        struct event *timer;
    } small_files;

    struct {
        TAILQ_HEAD(, inode) inodes; /* that have one, oldest first; without the root */
        size_t count;
        int below_root;  /* for the root's next fsync */
        int unseen;      /* no program has been told of any error since this one */
        bool has_untold; /* likewise, but also for a failure that lost no file's data */
    } late_errors;

    struct statvfs last_statfs;
    struct statvfs root_statfs; /* for when the server is silent */

    bool stopping;
    bool lost_writes; /* while stopping, when no program will hear of it */
    uint64_t stop_deadline;
    struct event *stop_timer;
};

static inline struct session *fs_session(struct fs *fs)
{
    return &fs->reconnector.session;
}

static inline bool fs_has_dialect(const struct fs *fs)
{
    return fs->reconnector.session.dialect > 0;
}

static inline bool fs_has_feature(const struct fs *fs, enum p9_feature feature)
{
    return fs->reconnector.session.identity.features & feature;
}

/* Whether the mode gives up close-to-open for speed. With virtiofsd's --cache always, a guest's
 * close must still mean that the host has the data. */
static inline bool fs_is_relaxed(const struct fs *fs)
{
    return fs->settings->cache == CACHE_FAST ||
           (fs->settings->cache == CACHE_LOOSE && !fs->kernel.is_guest);
}

/* Whether changes go through the pipeline: see pipeline.h. */
static inline bool fs_pipelines(const struct fs *fs)
{
    return fs_is_relaxed(fs) && fs_has_feature(fs, P9_FEATURE_ORDER);
}

static inline bool fs_raises_events(const struct fs *fs)
{
    return fs->agent.is_present && fs->settings->cache != CACHE_LOOSE &&
           fs_has_feature(fs, P9_FEATURE_EVENTS);
}

/* Call it whenever the server, the kernel or the agent turns out to be another. */
static inline void fs_set_cache_policy(struct fs *fs)
{
    cache_set_policy(&fs->cache,
                     (struct cache_policy){.mode = fs->settings->cache,
                                           .has_watches = fs_has_dialect(fs),
                                           .raises_events = fs_raises_events(fs),
                                           .has_barrier = fs_has_feature(fs, P9_FEATURE_BARRIER),
                                           .pipelines = fs_pipelines(fs),
                                           .can_expire = fs->kernel.can_expire});
}

static inline bool fs_caches(const struct fs *fs)
{
    return fs->settings->cache != CACHE_NONE;
}

/* Whether a symbolic link's target may be kept for as long as its inode. Other servers cannot tell
 * a link from an earlier one with the same inode number. */
static inline bool fs_keeps_link_targets(const struct fs *fs)
{
    return fs_has_dialect(fs) && fs_caches(fs);
}

/* Whether the inode lies on a mount inside the export, as far as the server tells. */
static inline bool fs_is_on_submount(const struct fs *fs, const struct inode *inode)
{
    return fs_has_dialect(fs) && inode->attributes.gen != 0;
}

static inline struct ticket fs_ticket(struct fs *fs)
{
    return cache_begin(&fs->cache, clock_now());
}
