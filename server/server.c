#include "server/server.h"

#include "server/handover/inheritance.h"
#include "server/ops/table.h"
#include "server/quota/defaults.h"
#include "server/session/session.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

enum {
    MAX_SHARDS = 64,
    MAX_CACHED_DESCRIPTORS = 65536,
    /* What the server needs for itself, beside those of its exports and listeners. */
    OWN_DESCRIPTORS = 26,
    DESCRIPTORS_PER_SHARD = 4,
};

static void stop_loop(struct job *job)
{
    executor_stop(&CONTAINER_OF(job, struct shard, stop)->executor);
}

static void close_sessions(struct job *job)
{
    struct shard *shard = CONTAINER_OF(job, struct shard, close_all);
    struct session *session;

    LIST_FOREACH (session, &shard->sessions, link) {
        session_close(session);
    }
}

/* inotify has no event for a new mount, so clients are told that they have missed changes. */
static void report_mounts(struct job *job)
{
    struct shard *shard = CONTAINER_OF(job, struct shard, mounts_changed);
    struct session *session;

    shard->mounts_change_posted = false;
    LIST_FOREACH (session, &shard->sessions, link) {
        watcher_report_overflow(&session->fids.watcher);
    }
}

void server_check_mounts(struct server *server)
{
    uint64_t fingerprint = mount_table_fingerprint(&server->mounts);

    if (fingerprint == server->mounts_fingerprint)
        return;
    server->mounts_fingerprint = fingerprint;
    for (size_t i = 0; i < server->shard_count; i++) {
        struct shard *shard = &server->shards[i];
        if (!atomic_exchange(&shard->mounts_change_posted, true))
            executor_post(&shard->executor, &shard->mounts_changed);
    }
}

static int open_shards(struct server *server, size_t descriptors)
{
    cpu_set_t cpus;
    size_t count = sched_getaffinity(0, sizeof cpus, &cpus) == 0
                       ? (size_t)MIN(CPU_COUNT(&cpus), MAX_SHARDS)
                       : MAX_SHARDS;
    size_t cached_descriptors =
        MAX(MIN(descriptors / 4 / count, MAX_CACHED_DESCRIPTORS), SHARD_LEAST_CACHE);

    server->cache_limit = server->full_cache_limit = cached_descriptors;
    defaults_fill_in(&server->limits, descriptors,
                     OWN_DESCRIPTORS + count * DESCRIPTORS_PER_SHARD +
                         server->settings->export_count + server->settings->listener_count);
    /* An event loop moves between threads, and would leave freed memory in the malloc arena of
     * each. */
    mallopt(M_ARENA_MAX, (int)count);
    server->shards = calloc(count, sizeof *server->shards);
    if (!server->shards)
        return -ENOMEM;
    for (; server->shard_count < count; server->shard_count++) {
        struct shard *shard = &server->shards[server->shard_count];
        int error = shard_init(shard, server, cached_descriptors);
        if (error)
            return error;
        shard->close_all.finish = close_sessions;
        shard->stop.finish = stop_loop;
        shard->mounts_changed.finish = report_mounts;
    }
    return 0;
}

static int open_exports(struct server *server, struct state *inheritance)
{
    const struct settings *settings = server->settings;

    server->exports = calloc(settings->export_count, sizeof *server->exports);
    if (!server->exports) {
        log_line("cannot start: %s", strerror(ENOMEM));
        return -ENOMEM;
    }
    while (server->export_count < settings->export_count) {
        const struct export_settings *wanted = &settings->exports[server->export_count];
        struct export *export = &server->exports[server->export_count++];
        export_init(export, wanted->name, wanted->path, &wanted->rules);
        int error = inheritance_open_export(export, wanted->may_be_missing, inheritance);
        if (error)
            return error;
        server->can_unsquash |= wanted->rules.no_root_squash;
    }
    return 0;
}

static int open_mounts(struct server *server)
{
    int error = mount_table_open(&server->mounts, server->exports, server->export_count);

    if (error) {
        log_line("cannot open /proc/self/mountinfo: %s", strerror(-error));
        return error;
    }
    for (size_t i = 0; i < server->export_count; i++)
        mount_table_describe(&server->mounts, NULL, "", &server->exports[i].root.id.mount);
    server->mounts_fingerprint = mount_table_fingerprint(&server->mounts);
    return 0;
}

int server_open(struct server *server, const struct settings *settings, struct state *inheritance)
{
    size_t descriptors = hostfs_raise_descriptor_limit();
    sd_id128_t boot = SD_ID128_NULL;

    *server = (struct server){.settings = settings,
                              .limits = settings->limits,
                              .operations = operation_table,
                              .privilege = credentials_privilege(),
                              .locks.mutex = PTHREAD_MUTEX_INITIALIZER,
                              .proc = hostfs_open_proc(),
                              .ended_eventfd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                              .started = clock_now()};
    quota_init(&server->quota, &server->limits);
    sd_id128_get_boot(&boot);
    memcpy(server->boot_id, boot.bytes, sizeof server->boot_id);
    umask(0); /* only a client's own umask applies to what it makes */

    if (server->proc < 0) {
        log_line("cannot open /proc/self/fd: %s; is /proc mounted?", strerror(-server->proc));
        return server->proc;
    }
    int error = open_exports(server, inheritance);
    if (!error)
        error = open_mounts(server);
    if (error)
        return error;
    error = server->ended_eventfd < 0 ? -EMFILE : open_shards(server, descriptors);
    if (error)
        log_line("cannot start: %s", strerror(-error));
    return error;
}

int server_drop_privilege(struct server *server)
{
    int error = credentials_restrict(&server->capabilities, server->can_unsquash);

    if (error)
        log_line("cannot drop capabilities: %s", strerror(-error));
    return error;
}

static bool supervise_shards(void *context)
{
    struct server *server = context;
    bool busy = false;

    for (size_t i = 0; i < server->shard_count; i++)
        busy |= executor_supervise(&server->shards[i].executor);
    return busy;
}

int server_start(struct server *server)
{
    server->pool = threadpool_new(
        &(struct threadpool_options){sizeof(struct credentials), supervise_shards, server});
    if (!server->pool) {
        log_line("cannot start a thread; check the limits on memory and processes");
        return -EAGAIN;
    }
    pthread_barrier_init(&server->parking, NULL, (unsigned)server->shard_count + 1);
    for (size_t i = 0; i < server->shard_count; i++)
        executor_start(&server->shards[i].executor, server->pool);
    return 0;
}

void server_close_sessions(struct server *server)
{
    for (size_t i = 0; i < server->shard_count; i++)
        executor_post(&server->shards[i].executor, &server->shards[i].close_all);
}

bool server_stop(struct server *server, uint64_t timeout)
{
    uint64_t deadline = clock_now() + timeout;
    struct pollfd ended_eventfd = {.fd = server->ended_eventfd, .events = POLLIN};
    eventfd_t ended;

    while (shard_total_sessions(server) > 0) {
        uint64_t now = clock_now();
        if (now >= deadline)
            return false;
        poll(&ended_eventfd, 1, (int)((deadline - now) / MILLISECOND) + 1);
        eventfd_read(server->ended_eventfd, &ended);
    }
    /* Only now, since a request may visit the event loops of other sessions. */
    for (size_t i = 0; i < server->shard_count; i++)
        executor_post(&server->shards[i].executor, &server->shards[i].stop);
    threadpool_free(server->pool);
    pthread_barrier_destroy(&server->parking);
    return true;
}

void server_close(struct server *server)
{
    for (size_t i = 0; i < server->shard_count; i++)
        shard_destroy(&server->shards[i]);
    free(server->shards);
    quota_destroy(&server->quota);
    mount_table_close(&server->mounts);
    for (size_t i = 0; i < server->export_count; i++)
        export_close(&server->exports[i]);
    free(server->exports);
    credentials_free_capabilities(&server->capabilities);
    if (server->proc >= 0)
        close(server->proc);
    if (server->ended_eventfd >= 0)
        close(server->ended_eventfd);
}
