#include "client/verify/engine/pool.h"

#include "client/verify/format/contents.h"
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

/* Compares bodies only: beyond the last write, a buffer in format 1 has the stamps of older ones.
 */
static void audit_interval(struct pool *pool, const uint8_t *data, struct stamp stamp)
{
    uint8_t expected[STAMP_MAX_SECTOR];

    for (size_t sector = 0, length; sector < stamp.interval; sector += length) {
        size_t at = contents_header_size(stamp.format, sector);
        length = stamp_sector_length(stamp.interval, sector);
        contents_fill(pool->pattern, &stamp, sector, expected, length);
        stamp.offset += length;
        if (at >= length || memcmp(data + sector + at, expected + at, length - at) == 0)
            continue;
        while (data[sector + at] == expected[at])
            at++;
        uint32_t place = (uint32_t)(sector + at);
        if (pool->corrupt_count < POOL_MAX_CORRUPT && !pool_is_corrupt_at(pool, place))
            pool->corrupt_offsets[pool->corrupt_count++] = place;
        return;
    }
}

static void audit_buffer(struct pool *pool, const struct pool_buffer *buffer)
{
    struct stamp stamp = buffer->stamp;

    for (size_t at = 0; buffer->filled && at + stamp.interval <= buffer->filled;
         at += stamp.interval) {
        audit_interval(pool, buffer->data + at, stamp);
        stamp.offset += stamp.interval;
    }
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

struct pool_buffer *pool_take_for_write(struct pool *pool, const struct stamp *first, size_t length)
{
    struct pool_buffer *buffer = take(&pool->filled, &pool->blank);

    if (pool->refill || first->format != STAMP_FORMAT_1)
        buffer->filled = 0;
    size_t kept = MIN(buffer->filled, length);
    contents_refresh(pool->pattern, first, 0, buffer->data, kept);
    buffer->stamp = *first;
    if (kept < length) {
        struct stamp rest = *first;
        rest.offset += kept;
        contents_fill(pool->pattern, &rest, 0, buffer->data + kept, length - kept);
        pool->bytes_filled += length - kept;
        buffer->filled = length;
    }
    return buffer;
}

struct pool_buffer *pool_take_for_read(struct pool *pool, size_t length)
{
    struct pool_buffer *buffer = take(&pool->blank, &pool->filled);
    const struct pattern *pattern = pool->pattern;

    if (pool->checked) {
        /* The read will overwrite the contents, so this is the last chance to see that they were
         * corrupted. */
        audit_buffer(pool, buffer);
        /* Otherwise a read that reports more bytes than it stored could pass the check with what
         * the buffer held before. */
        memset(buffer->data, pattern->bytes[pattern->interval - 1] == 0xff ? 0xfe : 0xff, length);
    }
    buffer->filled = 0;
    return buffer;
}

void pool_give_back(struct pool *pool, struct pool_buffer *buffer)
{
    struct pool_buffer **stack = buffer->filled ? &pool->filled : &pool->blank;

    buffer->next = *stack;
    *stack = buffer;
}
