#include "common/scatter.h"

#include "common/base.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

enum {
    VECTORS_PER_COPY = 64,
};

struct scatter *scatter_new(const struct iovec *vectors, size_t count)
{
    struct scatter *scatter = malloc(sizeof *scatter + count * sizeof *vectors);

    if (!scatter)
        return NULL;
    *scatter = (struct scatter){.references = 1, .count = count};
    for (size_t i = 0; i < count; i++) {
        scatter->vectors[i] = vectors[i];
        scatter->size += vectors[i].iov_len;
    }
    return scatter;
}

struct scatter *scatter_hold(struct scatter *scatter)
{
    if (scatter)
        scatter->references++;
    return scatter;
}

void scatter_release(struct scatter *scatter)
{
    if (!scatter)
        return;
    if (--scatter->references > 0)
        return;
    buffer_release(scatter->copy);
    free(scatter);
}

size_t scatter_slice(struct scatter_position from, size_t *length, struct iovec *vectors,
                     size_t room)
{
    const struct scatter *scatter = from.scatter;
    size_t skip = from.offset;
    size_t left = *length;
    size_t used = 0;

    assert(skip <= scatter->size && left <= scatter->size - skip && room > 0);
    if (scatter->copy) {
        vectors[0] = (struct iovec){scatter->copy->data + skip, left};
        return 1;
    }
    for (const struct iovec *vector = scatter->vectors; left > 0 && used < room; vector++) {
        if (skip >= vector->iov_len) {
            skip -= vector->iov_len;
            continue;
        }
        size_t part = MIN(vector->iov_len - skip, left);
        vectors[used++] = (struct iovec){(uint8_t *)vector->iov_base + skip, part};
        left -= part;
        skip = 0;
    }
    *length -= left;
    return used;
}

static void copy(struct scatter_position position, uint8_t *flat, size_t length, bool into_scatter)
{
    struct iovec vectors[VECTORS_PER_COPY];

    while (length > 0) {
        size_t part = length;
        size_t count = scatter_slice(position, &part, vectors, ARRAY_LENGTH(vectors));
        for (size_t i = 0; i < count; i++) {
            if (into_scatter)
                memcpy(vectors[i].iov_base, flat, vectors[i].iov_len);
            else
                memcpy(flat, vectors[i].iov_base, vectors[i].iov_len);
            flat += vectors[i].iov_len;
        }
        position.offset += part;
        length -= part;
    }
}

void scatter_read(struct scatter_position from, void *to, size_t length)
{
    copy(from, to, length, false);
}

void scatter_write(struct scatter_position to, const void *from, size_t length)
{
    copy(to, unconst(from), length, true);
}

bool scatter_detach(struct scatter *scatter, struct buffer_pool *pool)
{
    if (scatter->copy)
        return true;
    struct buffer *buffer = buffer_get(pool, scatter->size);
    if (!buffer)
        return false;
    scatter_read((struct scatter_position){scatter, 0}, buffer->data, scatter->size);
    scatter->copy = buffer;
    return true;
}

void scatter_write_back(const struct scatter *scatter, size_t length)
{
    size_t done = 0;

    assert(length <= scatter->size);
    for (const struct iovec *vector = scatter->vectors; scatter->copy && done < length; vector++) {
        size_t part = MIN(vector->iov_len, length - done);
        memcpy(vector->iov_base, scatter->copy->data + done, part);
        done += part;
    }
}
