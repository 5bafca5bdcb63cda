#include "client/fs/services/readahead.h"

#include "client/fs/cache/cache.h"
#include "client/fs/cache/kernel_size.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"

#include <stdlib.h>

#define CHUNK_SIZE (512 * KIB)
#define SHORTEST_STREAK (192 * KIB)
#define WIDEST_WINDOW (4 * MIB)
#define MOUNT_LIMIT (64 * MIB)

enum {
    CHUNKS_PER_READ = 8,
};

struct chunk {
    TAILQ_ENTRY(chunk) link;
    struct mount *mount;
    struct handle *handle; /* NULL once dropped */
    struct buffer *buffer;
    struct fid *fid; /* held while in flight */
    uint64_t offset, asked;
    size_t length;
    size_t count; /* less than `length` at the end of the file */
    size_t served;
    bool failed;
    struct split_io transfer;
};

static void free_chunk(struct chunk *chunk)
{
    chunk->mount->readahead_bytes -= chunk->length;
    buffer_release(chunk->buffer);
    free(chunk);
}

static void drop_chunk(struct handle *handle, struct chunk *chunk)
{
    TAILQ_REMOVE(&handle->ahead.chunks, chunk, link);
    chunk->handle = NULL;
    if (chunk->fid)
        request_wake(&handle->inode->waiters);
    else
        free_chunk(chunk);
}

void readahead_drop(struct handle *handle)
{
    for (struct chunk *next, *chunk = TAILQ_FIRST(&handle->ahead.chunks); chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        drop_chunk(handle, chunk);
    }
    handle->ahead.streak = 0;
}

static struct chunk *add_chunk(struct mount *mount, struct handle *handle, uint64_t offset,
                               size_t length, size_t room)
{
    struct chunk *chunk = mount->readahead_bytes < MOUNT_LIMIT ? malloc(sizeof *chunk) : NULL;
    struct buffer *buffer = chunk ? buffer_get(&mount->buffers, room) : NULL;

    if (!buffer) {
        free(chunk);
        return NULL;
    }
    *chunk = (struct chunk){.mount = mount,
                            .handle = handle,
                            .buffer = buffer,
                            .offset = offset,
                            .asked = clock_now(),
                            .length = length};
    mount->readahead_bytes += length;
    TAILQ_INSERT_TAIL(&handle->ahead.chunks, chunk, link);
    return chunk;
}

void readahead_keep_start(struct mount *mount, struct handle *handle, struct p9_payload data,
                          uint32_t asked_for)
{
    struct chunk *chunk = add_chunk(mount, handle, 0, asked_for, data.count);

    if (chunk) {
        memcpy(chunk->buffer->data, data.data, data.count);
        chunk->count = data.count;
    }
}

static void on_chunk(struct split_io *transfer, int error)
{
    struct chunk *chunk = CONTAINER_OF(transfer, struct chunk, transfer);

    fid_release(chunk->fid);
    chunk->fid = NULL;
    chunk->count = transfer->moved;
    chunk->failed = error;
    if (chunk->handle)
        request_wake(&chunk->handle->inode->waiters);
    else
        free_chunk(chunk);
}

static bool fetch(struct mount *mount, struct handle *handle, uint64_t offset)
{
    struct chunk *chunk = add_chunk(mount, handle, offset, CHUNK_SIZE, CHUNK_SIZE);

    if (!chunk)
        return false;
    chunk->transfer = (struct split_io){.type = P9_TREAD,
                                        .fid = handle->fid->number,
                                        .iounit = handle->iounit,
                                        .offset = offset,
                                        .data = chunk->buffer->data,
                                        .length = chunk->length,
                                        .file_size = handle->inode->attributes.size};
    if (split_io_submit(&mount->reconnector.session, &chunk->transfer, on_chunk) != 0) {
        drop_chunk(handle, chunk);
        return false;
    }
    chunk->fid = fid_hold(handle->fid);
    return true;
}

static struct chunk *chunk_at(const struct handle *handle, uint64_t offset)
{
    struct chunk *chunk = TAILQ_FIRST(&handle->ahead.chunks);

    while (chunk && (offset < chunk->offset || offset - chunk->offset >= chunk->length))
        chunk = TAILQ_NEXT(chunk, link);
    return chunk;
}

void readahead_note_read(struct handle *handle, uint64_t offset, size_t size)
{
    struct readahead *ahead = &handle->ahead;

    if (offset != ahead->next_offset && !chunk_at(handle, offset))
        readahead_drop(handle);
    else
        ahead->streak += size;
    ahead->next_offset = offset + size;
}

/* Drops what has been used or passed over, and everything if any of it cannot be trusted. */
static void prune(const struct mount *mount, struct handle *handle, uint64_t offset)
{
    const struct inode *inode = handle->inode;
    uint64_t now = clock_now();

    for (struct chunk *next, *chunk = TAILQ_FIRST(&handle->ahead.chunks); chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (chunk->failed || chunk->asked < inode->data_changed_at ||
            now - chunk->asked > MAX(SECOND, cache_lifetime(mount, inode, chunk->asked))) {
            readahead_drop(handle);
            return;
        }
        if (chunk->offset + chunk->length + 2 * CHUNK_SIZE <= offset)
            drop_chunk(handle, chunk);
    }
}

static void top_up(struct mount *mount, struct handle *handle, uint64_t offset, size_t size)
{
    const struct readahead *ahead = &handle->ahead;
    const struct chunk *last = TAILQ_LAST(&ahead->chunks, chunk_queue);
    uint64_t next = last ? MAX(last->offset + last->length, offset) : offset;
    uint64_t goal = offset + size + MIN(2 * ahead->streak, WIDEST_WINDOW);

    if (ahead->streak < SHORTEST_STREAK || !fid_is_current(handle->fid) ||
        !TAILQ_EMPTY(&handle->inode->writes))
        return;
    while (next < MIN(goal, handle->inode->attributes.size) && fetch(mount, handle, next))
        next += CHUNK_SIZE;
}

bool readahead_serve(struct request *request, uint64_t offset, size_t size)
{
    struct handle *handle = request->handle;
    struct chunk *chunks[CHUNKS_PER_READ];
    struct iovec vectors[CHUNKS_PER_READ];
    int count = 0;

    prune(request->mount, handle, offset);
    top_up(request->mount, handle, offset, size);
    uint64_t at = offset;
    while (at < offset + size) {
        struct chunk *chunk = chunk_at(handle, at);
        if (!chunk || count == CHUNKS_PER_READ)
            return false;
        if (chunk->fid) {
            request_wait(request, &request->inode->waiters);
            return true;
        }
        size_t start = (size_t)MIN(at - chunk->offset, chunk->count);
        size_t length = (size_t)MIN(chunk->count - start, offset + size - at);
        chunks[count] = chunk;
        vectors[count++] = (struct iovec){chunk->buffer->data + start, length};
        at += length;
        if (chunk->count < chunk->length)
            break;
    }
    if (at < offset + size)
        kernel_size_note_end(request->inode, at);
    reply_vectors(request, vectors, count);
    for (int i = 0; i < count; i++) {
        chunks[i]->served += vectors[i].iov_len;
        if (chunks[i]->served >= chunks[i]->count)
            drop_chunk(handle, chunks[i]);
    }
    request_end(request, 0);
    return true;
}
