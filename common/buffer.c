#include "common/buffer.h"

#include "common/base.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>

#define SPARE_LIMIT (16 * MIB)
/* Added to each size class, so that a payload of 2^n bytes and its headers do not need the next. */
#define HEADER_ROOM 512
#define CACHE_LINE ((size_t)64)

_Static_assert(sizeof(struct buffer) <= CACHE_LINE, "the data follows the first cache line");

static size_t class_capacity(unsigned size_class)
{
    return (4 * KIB << size_class) + HEADER_ROOM;
}

struct buffer *buffer_get(struct buffer_pool *pool, size_t size)
{
    unsigned size_class = 0;

    while (class_capacity(size_class) < size) {
        if (++size_class == BUFFER_CLASSES)
            return NULL;
    }
    size_t capacity = class_capacity(size_class);
    struct buffer *buffer = pool->spare[size_class];
    if (buffer) {
        pool->spare[size_class] = buffer->next_spare;
        pool->spare_bytes -= capacity;
        ASAN_UNPOISON_MEMORY_REGION(buffer->data, capacity);
    } else {
        buffer = aligned_alloc(CACHE_LINE, CACHE_LINE + capacity);
        if (!buffer)
            return NULL;
    }
    *buffer = (struct buffer){.pool = pool,
                              .capacity = capacity,
                              .references = 1,
                              .size_class = size_class,
                              .data = (uint8_t *)buffer + CACHE_LINE};
    return buffer;
}

struct buffer *buffer_hold(struct buffer *buffer)
{
    buffer->references++;
    return buffer;
}

void buffer_release(struct buffer *buffer)
{
    if (!buffer)
        return;
    if (--buffer->references > 0)
        return;
    struct buffer_pool *pool = buffer->pool;
    if (pool->spare_bytes + buffer->capacity > SPARE_LIMIT) {
        free(buffer);
        return;
    }
    ASAN_POISON_MEMORY_REGION(buffer->data, buffer->capacity);
    buffer->next_spare = pool->spare[buffer->size_class];
    pool->spare[buffer->size_class] = buffer;
    pool->spare_bytes += buffer->capacity;
}

void buffer_pool_empty(struct buffer_pool *pool)
{
    for (unsigned size_class = 0; size_class < BUFFER_CLASSES; size_class++) {
        while (pool->spare[size_class]) {
            struct buffer *buffer = pool->spare[size_class];
            pool->spare[size_class] = buffer->next_spare;
            free(buffer);
        }
    }
    pool->spare_bytes = 0;
}
