/* The bad ranges of one file, with neighbours of one kind merged. Starts zeroed; belongs to one
 * thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    FINDINGS_MAX = 65536,
};

enum finding_kind {
    FINDING_CORRUPT,
    FINDING_ZEROS,
    FINDING_STALE,
    FINDING_MISPLACED,
    FINDING_TORN,
    FINDING_MISSING,
    FINDING_MEMORY, /* corrupt, and through our own buffer */
};

/* After a merge, what is said of the first bad byte stays true. */
struct finding {
    uint64_t offset, length; /* whole intervals */
    enum finding_kind kind;
    uint64_t first_bad; /* an offset in the file */

    /* Corrupt and memory. `bits` is 0 if there was no stamp to say what to expect. */
    uint64_t bits;
    uint8_t expected_byte, found_byte;
    /* Stale and torn. Both are 0 for data of another run. */
    uint64_t expected_generation, found_generation;
    /* Misplaced: where the byte at first_bad was meant to go. A tag gives only the name's half of
     * the file's id, and leaves the other 0. */
    uint64_t meant_file;
    uint64_t meant_offset;
};

struct findings {
    struct finding *items;
    size_t count, capacity;
    uint64_t unlisted_bytes; /* bad, but past FINDINGS_MAX or out of memory */
    bool full;
};

void findings_add(struct findings *findings, const struct finding *finding);
/* Leaves `from` empty and usable. */
void findings_move(struct findings *into, struct findings *from);
/* Sorts by offset, and merges what was added out of order or twice. */
void findings_tidy(struct findings *findings);
/* Leaves it empty and usable. */
void findings_free(struct findings *findings);

static inline bool findings_any(const struct findings *findings)
{
    return findings->count > 0 || findings->unlisted_bytes > 0;
}

const char *finding_kind_name(enum finding_kind kind);
