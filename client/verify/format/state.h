/* The record of what a run wrote and made durable, as ranges. A later stage checks against it, and
 * so does a later run, which gets it through statefile.h.
 *
 * Workers may call state_update and the writing functions of statefile.h at the same time, each for
 * its own records. Everything else is for the main thread, or for records that nobody is updating.
 * A state owns its records and their strings. */
#pragma once

#include "client/verify/base/problem.h"
#include "client/verify/format/generation_map.h"
#include "client/verify/format/stamp.h"

#include <pthread.h>
#include <sys/queue.h>

struct state_range {
    uint64_t offset, length;
    uint64_t written; /* the newest generation known to have been sent, or 0 */
    uint64_t durable; /* the oldest that may be there, or 0 if none was synced */
    bool unknown;     /* a write or a sync failed, so anything may be there */
};

/* One job's part of one file. Where two overlap, the earlier still counts wherever the later
 * has made nothing durable. */
struct state_record {
    TAILQ_ENTRY(state_record) link, bucket_link;
    char *path;
    char *pattern;      /* as typed; NULL for the default */
    struct stamp stamp; /* of the first interval, with generation 0 */
    uint64_t length;
    struct state_range *ranges; /* by offset; a gap had not been written at the last update */
    size_t range_count, range_capacity;
    bool kept; /* it is from an earlier invocation than the one that saves, or saved, the state */
    bool confirmed; /* it was kept, and its file still shows some of it */
    bool used;      /* a job has checked it, or a later record hides it */
    size_t number;  /* its place in the state file as last saved, from 0 */
};

enum {
    STATE_BUCKETS = 1024
};

struct state {
    TAILQ_HEAD(state_records, state_record) records; /* oldest first */
    struct state_records buckets[STATE_BUCKETS];     /* the same, hashed by stamp_name */
    pthread_mutex_t lock;
    bool may_append; /* the state file is as statefile_save and statefile_append left it */
};

static inline uint64_t state_record_end(const struct state_record *record)
{
    return record->stamp.offset + record->length;
}

static inline bool state_same_path(const struct state_record *one, const struct state_record *other)
{
    return stamp_name(one->stamp.file) == stamp_name(other->stamp.file) &&
           strcmp(one->path, other->path) == 0;
}

void state_init(struct state *state);
void state_free(struct state *state);

/* Copies the strings. Returns NULL if out of memory. */
struct state_record *state_add(struct state *state, const char *path, const char *pattern,
                               const struct stamp *stamp, uint64_t length);
void state_remove(struct state *state, struct state_record *record);
/* The records of files with one stamp_name, oldest first, and then NULL. */
struct state_record *state_first_named(const struct state *state, uint32_t name);
struct state_record *state_next_named(const struct state_record *record);
/* Removes the records of a path. */
void state_forget(struct state *state, const char *path);
/* Removes the kept records that a later one hides. */
void state_prune(struct state *state);
/* Whether, for two records of one file, nothing is left to check against the earlier. */
bool state_hides(const struct state_record *later, const struct state_record *earlier);
/* Notes that a generation is durable in whole intervals of a record. The caller holds the lock, if
 * workers are running. Returns 0 or -ENOMEM. */
int state_mark_durable(struct state_record *record, uint64_t offset, uint64_t length,
                       uint64_t generation);
/* Brings a record up to date with the generation map of its range. Returns 0 or -ENOMEM. */
int state_update(struct state *state, struct state_record *record,
                 const struct generation_map *map);
/* The range that holds an offset; in a gap, one with nothing written. */
struct state_range state_range_at(const struct state_record *record, uint64_t offset);

/* For the parser: adds a range after the last. Returns 0 or -ENOMEM. */
int state_append_range(struct state_record *record, struct state_range range);
