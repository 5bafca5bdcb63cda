/* Reference-counted byte buffers, from a pool that hands out the most recently released one first,
 * so that its bytes are still in the CPU's cache.
 *
 * A pool and the reference counts of its buffers belong to one thread at a time; the bytes may be
 * lent to another. A pool starts zeroed and must outlive its buffers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    BUFFER_CLASSES = 10, /* 4 KiB to 2 MiB, in powers of two */
};

struct buffer {
    struct buffer_pool *pool;
    struct buffer *next_spare;
    size_t capacity;
    unsigned references;
    /* Starts at 0 and is the user's. The server counts here the requests that point into the
     * buffer, to charge its size to their connection once. */
    unsigned borrowers;
    unsigned size_class;
    uint8_t *data;
};

struct buffer_pool {
    struct buffer *spare[BUFFER_CLASSES];
    size_t spare_bytes;
};

/* A buffer of at least `size` bytes with one reference, or NULL. */
struct buffer *buffer_get(struct buffer_pool *pool, size_t size);
struct buffer *buffer_hold(struct buffer *buffer);
/* Accepts NULL. */
void buffer_release(struct buffer *buffer);

/* Frees the spare buffers. */
void buffer_pool_empty(struct buffer_pool *pool);
