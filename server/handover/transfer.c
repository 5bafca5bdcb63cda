#include "server/handover/transfer.h"

#include "common/hash.h"
#include "server/handover/saved_requests.h"
#include "server/handover/saved_session.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

/* How long quiet sessions wait for the busy ones, which can also follow later. */
#define GRACE (20 * MILLISECOND)
#define HUNG_AFTER SECOND
/* Of the data in waiting requests, since all clients wait while that is copied. */
#define MOST_CARRIED (16 * MIB)

enum transfer_field {
    TRANSFER_STARTED = 1,
    TRANSFER_SESSIONS_TOTAL = 2,
    TRANSFER_MOUNTS_FINGERPRINT = 3,
    TRANSFER_EXPORTS = 4,
    TRANSFER_SESSIONS = 5,
    /* These two are what the sender has counted since its last transfer. */
    TRANSFER_ENDED_COUNTERS = 6,
    TRANSFER_OPERATIONS = 7,
};

enum export_field {
    EXPORT_NAME = 1,
    EXPORT_PATH = 2,
    EXPORT_ROOT_ID = 3,
    EXPORT_OWNER_VIEW = 4,
};

enum readiness {
    QUIET,
    BUSY,
    HUNG,
};

static enum readiness readiness_since(uint64_t start, uint64_t now)
{
    return start + HUNG_AFTER < now ? HUNG : BUSY;
}

/* A request that has only waited long in a queue that moves is not hung. */
static uint64_t last_progress(const struct request *request)
{
    if (request->state != REQUEST_WORKING)
        return request->started;
    return MAX(request->started, executor_last_progress(&request->job));
}

static enum readiness readiness_of(const struct session *session, uint64_t now)
{
    enum readiness worst = QUIET;
    const struct request *request;

    if (session->closes.pending > 0)
        worst = readiness_since(session->closes.pending_since, now);
    for (size_t i = 0; i < TAG_BUCKETS; i++) {
        LIST_FOREACH (request, &session->requests.tags[i], tag_link) {
            if (!saved_requests_can_take(request))
                worst = MAX(worst, readiness_since(last_progress(request), now));
        }
    }
    return worst;
}

enum pausing {
    PAUSE_NONE,
    PAUSE_UNLESS_HUNG,
    PAUSE_ALL,
};

/* Closed sessions do not count: they wind down where they are. */
static struct stragglers pause_sessions(struct server *server, enum pausing pausing)
{
    struct stragglers found = {0};
    struct session *session;
    uint64_t now = clock_now();

    for (size_t i = 0; i < server->shard_count; i++) {
        LIST_FOREACH (session, &server->shards[i].sessions, link) {
            if (session->state == SESSION_CLOSED)
                continue;
            enum readiness readiness = readiness_of(session, now);
            found.quiet += readiness == QUIET;
            found.busy += readiness == BUSY;
            found.hung += readiness == HUNG;
            session_set_paused(session, pausing == PAUSE_ALL ||
                                            (pausing == PAUSE_UNLESS_HUNG && readiness != HUNG));
        }
    }
    return found;
}

struct stragglers transfer_survey(struct server *server, bool prepares)
{
    shard_park_all(server);
    struct stragglers found = pause_sessions(server, prepares ? PAUSE_UNLESS_HUNG : PAUSE_NONE);
    shard_unpark_all(server);
    return found;
}

/* Returns with the shards parked. Work that looks hung may be about to end. */
static void quiesce(struct server *server)
{
    uint64_t deadline = clock_now() + GRACE;

    for (;;) {
        shard_park_all(server);
        struct stragglers found = pause_sessions(server, PAUSE_ALL);
        if (found.busy + found.hung == 0 || clock_now() >= deadline)
            return;
        shard_unpark_all(server);
        poll(NULL, 0, 1);
    }
}

static uint64_t hash_map(uint64_t hash, const struct id_map *map)
{
    for (size_t i = 0; i < map->to_client.count; i++) {
        const struct id_range *range = &map->to_client.each[i];
        hash = hash_number(hash + ((uint64_t)range->first << 32 | range->count));
        hash = hash_number(hash + ((uint64_t)range->squashes << 32 | range->target));
    }
    return hash_number(hash + map->is_closed);
}

/* A number that changes with the rules that decide which owners clients are shown. */
static uint64_t owner_view(const struct rules *rules)
{
    return hash_map(hash_map(rules->map_owners, &rules->maps.uids), &rules->maps.gids);
}

static void write_exports(struct state *state, const struct server *server)
{
    size_t list = state_begin(state, TRANSFER_EXPORTS);

    for (size_t i = 0; i < server->export_count; i++) {
        const struct export *export = &server->exports[i];
        size_t item = state_begin_item(state);
        state_put_text(state, EXPORT_NAME, export->name);
        state_put_text(state, EXPORT_PATH, export->path);
        hostfs_save_id(state, EXPORT_ROOT_ID, &export->root.id);
        state_put(state, EXPORT_OWNER_VIEW, owner_view(export->rules));
        state_end(state, item);
    }
    state_end(state, list);
}

static void write_totals(struct state *state, const struct server *server)
{
    uint64_t operations[UINT8_MAX + 1] = {0};
    struct counters ended = {0};

    for (size_t i = 0; i < server->shard_count; i++) {
        counters_merge(&ended, &server->shards[i].ended_counters);
        for (size_t type = 0; type <= UINT8_MAX; type++)
            operations[type] += server->shards[i].operations[type];
    }
    state_put(state, TRANSFER_STARTED, server->started);
    state_put(state, TRANSFER_SESSIONS_TOTAL, server->sessions_total);
    saved_counters_write(state, TRANSFER_ENDED_COUNTERS, &ended);
    state_put_numbers(state, TRANSFER_OPERATIONS, operations, ARRAY_LENGTH(operations));
}

/* A session with more than its share follows later, and then alone. */
static bool has_room_for(const struct outgoing *outgoing, const struct session *session)
{
    return outgoing->carried + session->requests.bytes <= MOST_CARRIED ||
           (outgoing->is_follow_up && outgoing->sessions.count == 0);
}

void transfer_save(struct outgoing *outgoing, struct server *server)
{
    struct state *state = &outgoing->state;
    struct session *session;

    quiesce(server);
    write_totals(state, server);
    write_exports(state, server);
    state_put(state, TRANSFER_MOUNTS_FINGERPRINT, server->mounts_fingerprint);
    size_t list = state_begin(state, TRANSFER_SESSIONS);
    for (size_t i = 0; i < server->shard_count; i++) {
        LIST_FOREACH (session, &server->shards[i].sessions, link) {
            if (session->state == SESSION_CLOSED || readiness_of(session, 0) != QUIET ||
                !has_room_for(outgoing, session) || !saved_session_write(state, session))
                continue;
            state_index_add(&outgoing->sessions, state, session);
            outgoing->carried += session->requests.bytes;
        }
    }
    state_end(state, list);
}

void transfer_finish_sending(struct outgoing *outgoing, struct server *server, bool is_committed)
{
    for (size_t i = 0; is_committed && i < outgoing->sessions.count; i++)
        session_let_go(outgoing->sessions.each[i]);
    for (size_t i = 0; is_committed && i < server->shard_count; i++) {
        server->shards[i].ended_counters = (struct counters){0};
        memset(server->shards[i].operations, 0, sizeof server->shards[i].operations);
    }
    pause_sessions(server, is_committed ? PAUSE_UNLESS_HUNG : PAUSE_NONE);
    shard_unpark_all(server);
    free(outgoing->sessions.each);
    state_destroy(&outgoing->state);
}

static void match_export(struct export_match *match, const struct record *item,
                         const struct server *server)
{
    struct file_id root = hostfs_restore_id(item, EXPORT_ROOT_ID);

    /* Nothing is done through the stand-in, so any descriptor serves. */
    *match =
        (struct export_match){.looks_different = true, .stand_in = {server->proc, S_IFDIR, root}};
    for (size_t i = 0; !match->export && i < server->export_count; i++) {
        const struct export *export = &server->exports[i];
        if (export->root.fd < 0 || !export_is(export, record_get_text(item, EXPORT_NAME),
                                              record_get_text(item, EXPORT_PATH)))
            continue;
        match->export = export;
        match->is_replaced = !hostfs_same_file(&root, &export->root.id);
        match->looks_different =
            match->is_replaced || owner_view(export->rules) != record_get(item, EXPORT_OWNER_VIEW);
    }
}

/* Returns a zeroed block that the index owns, or NULL. */
static void *add_new(struct state_index *index, struct state *state, size_t size)
{
    void *block = calloc(1, size);

    if (block && state_index_add(index, state, block))
        return block;
    state_fail(state, -ENOMEM);
    free(block);
    return NULL;
}

static void free_all(struct state_index *index)
{
    for (size_t i = 0; i < index->count; i++)
        free(index->each[i]);
    free(index->each);
}

int transfer_restore(struct incoming *incoming, struct server *server)
{
    struct state *state = &incoming->state;
    struct record whole;
    struct record item;

    shard_park_all(server);
    record_open_state(&whole, state);
    bool mounts_differ =
        record_get(&whole, TRANSFER_MOUNTS_FINGERPRINT) != server->mounts_fingerprint;
    for (struct record_list list = record_list(&whole, TRANSFER_EXPORTS);
         record_next(&list, &item);) {
        struct export_match *match = add_new(&incoming->matches, state, sizeof *match);
        if (match) {
            match_export(match, &item, server);
            match->looks_different |= mounts_differ;
        }
    }
    for (struct record_list list = record_list(&whole, TRANSFER_SESSIONS);
         record_next(&list, &item);) {
        struct arrival *arrival = add_new(&incoming->arrivals, state, sizeof *arrival);
        if (arrival)
            saved_session_read(arrival, &item, server, &incoming->matches);
    }
    return state->error;
}

static void take_totals(struct state *state, struct server *server)
{
    struct shard *shard = &server->shards[0];
    struct record whole;

    record_open_state(&whole, state);
    server->started = record_get(&whole, TRANSFER_STARTED);
    server->sessions_total =
        MAX(server->sessions_total, record_get(&whole, TRANSFER_SESSIONS_TOTAL));
    saved_counters_read(&whole, TRANSFER_ENDED_COUNTERS, &shard->ended_counters);
    record_add_numbers(&whole, TRANSFER_OPERATIONS, shard->operations,
                       ARRAY_LENGTH(shard->operations));
}

void transfer_finish_receiving(struct incoming *incoming, struct server *server, bool is_committed)
{
    if (is_committed)
        take_totals(&incoming->state, server);
    for (size_t i = 0; i < incoming->arrivals.count; i++) {
        struct arrival *arrival = incoming->arrivals.each[i];
        if (arrival->session)
            saved_session_settle(arrival, is_committed);
    }
    shard_unpark_all(server);
    free_all(&incoming->arrivals);
    free_all(&incoming->matches);
    state_destroy(&incoming->state);
}
