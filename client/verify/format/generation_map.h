/* What this run has written to a range of a file, in two bytes for each interval.
 *
 * An entry keeps only the low bits of its generation, and the rest is worked out from the newest.
 * The writer must therefore rewrite every interval within LEDGER_REFRESH generations.
 * A ledger belongs to one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LEDGER_REFRESH = 16384,
    LEDGER_MAX_SPANS = 1024,
};

struct ledger_span {
    uint64_t first, end;
};

struct ledger {
    uint16_t *entries;
    uint64_t count;
    uint64_t newest;
    struct ledger_span touched; /* holds every entry that is not blank */
    struct ledger_span *unsynced;
    size_t unsynced_count; /* past LEDGER_MAX_SPANS, only `touched` says where they are */
};

struct ledger_entry {
    uint64_t generation; /* 0 if never written, or unknown */
    bool synced;
    bool unknown; /* a write or a sync failed, so anything may be there */
};

/* Returns 0 or -ENOMEM. Call ledger_free either way. Memory is taken as entries are set. */
int ledger_init(struct ledger *ledger, uint64_t count);
void ledger_free(struct ledger *ledger);

void ledger_note_write(struct ledger *ledger, struct ledger_span span, uint64_t generation);
void ledger_note_failure(struct ledger *ledger, struct ledger_span span);
/* What was unsynced becomes synced or else unknown, since no later sync vouches for it. */
void ledger_note_sync(struct ledger *ledger, bool succeeded);
void ledger_clear(struct ledger *ledger);

struct ledger_entry ledger_get(const struct ledger *ledger, uint64_t index);
/* The end of the run of equal entries that starts at `first`, but at most `limit`. */
uint64_t ledger_run_end(const struct ledger *ledger, uint64_t first, uint64_t limit);
