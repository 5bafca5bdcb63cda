/* For each interval in a range of a file: the generation that this run last wrote there, and
 * whether it has been synced. Two bytes an interval.
 *
 * An entry keeps only its generation modulo 32766, and the rest is worked out from the newest
 * generation. The writer must therefore rewrite every interval within GENERATION_MAP_REFRESH
 * generations.
 *
 * A map belongs to its worker's thread, and borrows nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    GENERATION_MAP_REFRESH = 16384,
    GENERATION_MAP_MAX_SPANS = 1024,
};

/* Intervals by their index in the map, from `first` up to but not including `end`. */
struct interval_span {
    uint64_t first, end;
};

struct generation_map {
    uint16_t *entries;
    uint64_t count;
    uint64_t newest;                /* generation */
    struct interval_span touched;   /* holds every entry that is not blank */
    struct interval_span *unsynced; /* the writes since the last sync */
    size_t unsynced_count;          /* above the maximum: too many to list, so scan `touched` */
};

struct generation_map_entry {
    uint64_t generation; /* 0 if never written, or unknown */
    bool synced;
    bool unknown; /* a write or a sync failed, so anything may be there */
};

/* Returns 0 or -ENOMEM. Call generation_map_free either way. Memory is taken as entries are set. */
int generation_map_init(struct generation_map *map, uint64_t count);
void generation_map_free(struct generation_map *map);

void generation_map_note_write(struct generation_map *map, struct interval_span span,
                               uint64_t generation);
/* For a write that was durable when it ended, as with O_DSYNC. */
void generation_map_note_synced_write(struct generation_map *map, struct interval_span span,
                                      uint64_t generation);
void generation_map_note_failure(struct generation_map *map, struct interval_span span);
/* The unsynced entries become synced or, after a failure, unknown: fsync(2) reports an error only
 * once, so a later success says nothing about them. */
void generation_map_note_sync(struct generation_map *map, bool succeeded);
void generation_map_clear(struct generation_map *map);

struct generation_map_entry generation_map_get(const struct generation_map *map, uint64_t index);
/* The end of the run of equal entries that starts at `first`, but at most `limit`. */
uint64_t generation_map_run_end(const struct generation_map *map, uint64_t first, uint64_t limit);
