/* What all connections share, and the loops that serve them: one shard for each CPU.
 *
 * The functions belong to the thread that accepts connections. Shards only read the server, apart
 * from its atomics and its lock and mount tables. */
#pragma once

#include "common/buffer.h"
#include "common/log.h"
#include "server/auth/credentials.h"
#include "server/config/settings.h"
#include "server/fs/export.h"
#include "server/fs/lock.h"
#include "server/fs/mount_table.h"
#include "server/fs/node.h"
#include "server/session/counters.h"

/* A loop with all that its connections share. Belongs to that loop. */
struct shard {
    struct executor executor;
    struct server *server;
    struct buffer_pool buffers;
    struct node_cache nodes;
    struct work_queue general_queue; /* for work on no exported file system */
    struct work_queue account_queue; /* for the steward, whose name service may hang */
    LIST_HEAD(, connection) connections;
    TAILQ_HEAD(, connection) touched; /* to be serviced after this batch of jobs */
    LIST_HEAD(, request) spare_requests;
    size_t spare_count;
    struct log_limit log_limit;
    struct counters ended_counters; /* of the connections that have ended */
    uint64_t operations[UINT8_MAX + 1];
    struct job close_all, stop, mounts_changed;
    atomic_bool mounts_change_posted;
    atomic_size_t load; /* its connections */
};

struct server {
    const struct settings *settings; /* borrowed; the ones it started with */
    struct limits limits;            /* with the defaults that depend on the machine filled in */
    struct export *exports;
    size_t export_count;
    struct privilege privilege;
    struct capability_sets capabilities;
    bool can_unsquash;       /* the capabilities for --no-root-squash were kept */
    struct privsep *privsep; /* borrowed; may be NULL */
    bool has_one_client;     /* it was started for one connection, as by ssh */
    struct lock_table locks;
    struct mount_table mounts;
    uint64_t mounts_fingerprint; /* as clients were last told */
    int proc;
    int ended_eventfd; /* an eventfd that counts the connections that have ended */
    uint8_t boot_id[P9_BOOT_ID_SIZE];
    uint64_t started;
    atomic_uint_fast64_t connections_total;

    struct threadpool *pool;
    struct shard *shards;
    size_t shard_count;
    struct log_limit log_limit;
};

/* These go in this order. The first three log why, if they fail. */

/* Opens all that the sandbox will put out of reach. Whatever it returns, server_close must follow.
 */
int server_open(struct server *server, const struct settings *settings);
int server_drop_privilege(struct server *server);
/* Starts the threads. */
int server_start(struct server *server);
/* Closes every connection. */
void server_close_connections(struct server *server);
/* Ends the threads. Returns false if, after `patience` nanoseconds, some work still hangs; the
 * process must then exit without server_close. */
bool server_stop(struct server *server, uint64_t timeout);
void server_close(struct server *server);

/* Serves a connection, or refuses it. Takes the descriptors and the peer's account. */
void server_adopt(struct server *server, int input_fd, int output_fd, const struct peer *peer);
/* Call it when the host's mounts may have changed. Clients are told if that was in an export. */
void server_check_mounts(struct server *server);
size_t server_connection_count(const struct server *server);
