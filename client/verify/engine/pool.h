/* A worker's I/O buffers. In format 1 they keep the pattern from one write to the next, so that
 * a write only has to change the stamps.
 *
 * The buffer that was given back last is taken first, while it is still in the CPU's cache, and one
 * that is never needed never takes up memory. A pool belongs to its worker's thread and borrows its
 * pattern. */
#pragma once

#include "client/verify/format/pattern.h"

#include <stddef.h>

enum {
    POOL_MAX_CORRUPT = 64,
};

struct pool_buffer {
    uint8_t *data;      /* aligned for O_DIRECT */
    size_t filled;      /* so many bytes at its start hold the pattern */
    struct stamp stamp; /* of its last write */
    struct pool_buffer *next;
};

struct pool {
    const struct pattern *pattern;
    bool refill;           /* fill for every write */
    bool checked;          /* what is read will be checked */
    uint64_t bytes_filled; /* anew, rather than only stamped */
    /* Offsets within an interval at which a buffer was found to differ from the pattern. Nothing
     * should write there, so these are faults of memory or of a driver. */
    uint32_t corrupt_offsets[POOL_MAX_CORRUPT];
    size_t corrupt_count;

    /* Private. */
    struct pool_buffer *buffers, *filled, *blank;
    uint8_t *memory;
    size_t memory_size;
};

/* Returns 0 or -ENOMEM. Call pool_free either way. */
int pool_init(struct pool *pool, const struct pattern *pattern, size_t count, size_t size);
void pool_free(struct pool *pool);

/* A buffer must be free. `length` is in bytes, and a multiple of the interval. A write's buffer
 * comes with its contents. */
struct pool_buffer *pool_take_for_write(struct pool *pool, const struct stamp *first,
                                        size_t length);
struct pool_buffer *pool_take_for_read(struct pool *pool, size_t length);
void pool_give_back(struct pool *pool, struct pool_buffer *buffer);

/* Compares the free buffers with what was put there, and adds to `corrupt_offsets`. */
void pool_audit(struct pool *pool);
bool pool_is_corrupt_at(const struct pool *pool, uint32_t place);
