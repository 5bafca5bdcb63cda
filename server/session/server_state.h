/* What all sessions share. server/server.c fills it in, on the main thread, before any other thread
 * starts. After that only the atomics, the lock and mount tables and the main thread's own part
 * change while the shards run, so any thread may read the rest. */
#pragma once

#include "common/log.h"
#include "server/auth/credentials.h"
#include "server/config/settings.h"
#include "server/fs/export.h"
#include "server/fs/lock.h"
#include "server/fs/mount_table.h"
#include "server/quota/quota.h"

struct operation;
struct shard;
struct threadpool;

struct server {
    const struct settings *settings; /* borrowed; the ones it started with */
    struct limits limits;            /* with the defaults that depend on the machine filled in */
    /* Indexed by message type; NULL where there is no such request. */
    const struct operation *const *operations;
    struct export *exports;
    size_t export_count;
    struct privilege privilege;
    struct capability_sets capabilities;
    bool can_unsquash;       /* the capabilities for --no-root-squash were kept */
    struct privsep *privsep; /* borrowed; may be NULL */
    bool has_one_client;     /* it was started for one connection, as by ssh */
    struct quota quota;
    /* The descriptors that each shard's node cache may hold: at best, and for now. */
    size_t full_cache_limit;
    atomic_size_t cache_limit;
    struct lock_table locks;
    struct mount_table mounts;
    int proc;          /* /proc/self/fd, for hostfs_reopen */
    int ended_eventfd; /* signalled whenever a session has been freed */
    uint8_t boot_id[P9_BOOT_ID_SIZE];
    uint64_t started;
    atomic_uint_fast64_t sessions_total;
    struct shard *shards;
    size_t shard_count;
    pthread_barrier_t parking; /* see shard_park_all */

    /* The main thread's. */
    struct threadpool *pool;
    uint64_t mounts_fingerprint; /* as clients were last told */
    struct log_limit log_limit;
};
