#include "client/verify/engine/pool.h"

#include "client/verify/format/stamp.h"
#include "common/base.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int pool_init(struct pool *pool, const struct pattern *pattern, size_t count, size_t size)
{
    size_t stride = roundup(size, (size_t)getpagesize());

    *pool = (struct pool){.pattern = pattern, .buffers = calloc(count, sizeof *pool->buffers)};
    if (!pool->buffers)
        return -ENOMEM;
    if (__builtin_mul_overflow(count, stride, &pool->memory_size))
        return -ENOMEM;
    void *memory =
        mmap(NULL, pool->memory_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return -ENOMEM;
    pool->memory = memory;
    for (size_t i = count; i-- > 0;) {
        pool->buffers[i].data = pool->memory + i * stride;
        pool_give_back(pool, &pool->buffers[i]);
    }
    return 0;
}

void pool_free(struct pool *pool)
{
    if (pool->memory)
        munmap(pool->memory, pool->memory_size);
    free(pool->buffers);
    pool->memory = NULL;
    pool->buffers = pool->filled = pool->blank = NULL;
}

bool pool_is_corrupt_at(const struct pool *pool, uint32_t place)
{
    for (size_t i = 0; i < pool->corrupt_count; i++) {
        if (pool->corrupt_offsets[i] == place)
            return true;
    }
    return false;
}

static void audit_interval(struct pool *pool, const uint8_t *data)
{
    const uint8_t *pattern = pool->pattern->bytes;

    for (size_t sector = 0; sector < pool->pattern->interval; sector += STAMP_SECTOR) {
        size_t at = sector + stamp_size_at(sector);
        if (memcmp(data + at, pattern + at, sector + STAMP_SECTOR - at) == 0)
            continue;
        while (data[at] == pattern[at])
            at++;
        if (pool->corrupt_count < POOL_MAX_CORRUPT && !pool_is_corrupt_at(pool, (uint32_t)at))
            pool->corrupt_offsets[pool->corrupt_count++] = (uint32_t)at;
        return;
    }
}

static void audit_buffer(struct pool *pool, const struct pool_buffer *buffer)
{
    for (size_t at = 0; at < buffer->filled; at += pool->pattern->interval)
        audit_interval(pool, buffer->data + at);
}

void pool_audit(struct pool *pool)
{
    for (const struct pool_buffer *buffer = pool->filled; buffer; buffer = buffer->next)
        audit_buffer(pool, buffer);
}

static struct pool_buffer *take(struct pool_buffer **preferred, struct pool_buffer **other)
{
    struct pool_buffer **stack = *preferred ? preferred : other;
    struct pool_buffer *buffer = *stack;

    *stack = buffer->next;
    return buffer;
}

struct pool_buffer *pool_take_for_write(struct pool *pool, size_t length)
{
    struct pool_buffer *buffer = take(&pool->filled, &pool->blank);
    size_t interval = pool->pattern->interval;

    if (pool->refill)
        buffer->filled = 0;
    for (; buffer->filled < length; buffer->filled += interval) {
        memcpy(buffer->data + buffer->filled, pool->pattern->bytes, interval);
        pool->bytes_filled += interval;
    }
    return buffer;
}

struct pool_buffer *pool_take_for_read(struct pool *pool, size_t length)
{
    struct pool_buffer *buffer = take(&pool->blank, &pool->filled);

    /* The read will overwrite the pattern, so this is the last chance to see that it was
     * corrupted. */
    audit_buffer(pool, buffer);
    buffer->filled = 0;
    /* Damage each sector. Otherwise a read that reports success but stores nothing could pass the
     * check with what the buffer held before. */
    for (size_t at = 0; at < length; at += STAMP_SECTOR)
        buffer->data[at] = 0xff;
    return buffer;
}

void pool_give_back(struct pool *pool, struct pool_buffer *buffer)
{
    struct pool_buffer **stack = buffer->filled ? &pool->filled : &pool->blank;

    buffer->next = *stack;
    *stack = buffer;
}
