#include "client/fs/services/readahead.h"

#include <stdlib.h>

#define LARGEST_CHUNK (512 * KIB)
#define SHORTEST_STREAK (192 * KIB) /* of sequential reads, before any is fetched ahead */
#define KEPT_BEHIND MIB             /* the kernel's reads may arrive out of order */
#define TOTAL_LIMIT (2 * WINDOW_LARGEST)

enum {
    CHUNKS_PER_READ = 16,
    STREAK_FACTOR = 4, /* how far to run ahead, as a multiple of what has been read */
};

struct chunk {
    TAILQ_ENTRY(chunk) link;
    struct fs *fs;
    struct handle *handle; /* NULL once dropped */
    struct buffer *buffer;
    struct fid *fid; /* held while in flight */
    uint64_t offset;
    struct ticket ticket;
    size_t length;
    size_t count; /* less than `length` at the end of the file */
    size_t served;
    bool failed;
    struct split_io io;
};

static void free_chunk(struct chunk *chunk)
{
    chunk->fs->readahead_bytes -= chunk->length;
    buffer_release(chunk->buffer);
    free(chunk);
}

static void stop_awaiting(struct handle *handle, const struct chunk *chunk)
{
    handle->readahead.bytes_in_flight -= chunk->length;
    if (handle->readahead.bytes_in_flight == 0)
        chunk->fs->readahead_streams--;
    request_wake(&handle->inode->waiters);
}

static void drop_chunk(struct handle *handle, struct chunk *chunk)
{
    TAILQ_REMOVE(&handle->readahead.chunks, chunk, link);
    chunk->handle = NULL;
    if (chunk->fid)
        stop_awaiting(handle, chunk);
    else
        free_chunk(chunk);
}

void readahead_drop(struct handle *handle)
{
    for (struct chunk *next, *chunk = TAILQ_FIRST(&handle->readahead.chunks); chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        drop_chunk(handle, chunk);
    }
    handle->readahead.streak = 0;
}

static struct chunk *add_chunk(struct fs *fs, struct handle *handle, uint64_t offset, size_t length,
                               size_t room)
{
    struct chunk *chunk = fs->readahead_bytes < TOTAL_LIMIT ? malloc(sizeof *chunk) : NULL;
    struct buffer *buffer = chunk ? buffer_get(&fs->buffers, room) : NULL;

    if (!buffer) {
        free(chunk);
        return NULL;
    }
    *chunk = (struct chunk){.fs = fs,
                            .handle = handle,
                            .buffer = buffer,
                            .offset = offset,
                            .ticket = fs_ticket(fs),
                            .length = length};
    fs->readahead_bytes += length;
    TAILQ_INSERT_TAIL(&handle->readahead.chunks, chunk, link);
    return chunk;
}

void readahead_keep_start(struct fs *fs, struct handle *handle, struct p9_payload data,
                          uint32_t asked_for)
{
    struct chunk *chunk = add_chunk(fs, handle, 0, asked_for, data.count);

    if (chunk) {
        memcpy(chunk->buffer->data, data.data, data.count);
        chunk->count = data.count;
    }
}

static void on_chunk(struct split_io *io, int error)
{
    struct chunk *chunk = CONTAINER_OF(io, struct chunk, io);

    fid_release(chunk->fid);
    chunk->fid = NULL;
    chunk->count = io->moved;
    chunk->failed = error;
    if (chunk->handle)
        stop_awaiting(chunk->handle, chunk);
    else
        free_chunk(chunk);
}

static bool fetch(struct fs *fs, struct handle *handle, uint64_t offset, size_t length)
{
    struct chunk *chunk = add_chunk(fs, handle, offset, length, length);

    if (!chunk)
        return false;
    chunk->io = (struct split_io){.type = P9_TREAD,
                                  .fid = handle->fid->number,
                                  .iounit = handle->iounit,
                                  .offset = offset,
                                  .data = chunk->buffer->data,
                                  .length = chunk->length,
                                  .file_size = handle->inode->attributes.size};
    if (split_io_submit(fs_session(fs), &chunk->io, on_chunk) != 0) {
        drop_chunk(handle, chunk);
        return false;
    }
    chunk->fid = fid_hold(handle->fid);
    if (handle->readahead.bytes_in_flight == 0)
        fs->readahead_streams++;
    handle->readahead.bytes_in_flight += length;
    return true;
}

static struct chunk *chunk_at(const struct handle *handle, uint64_t offset)
{
    struct chunk *chunk = TAILQ_FIRST(&handle->readahead.chunks);

    while (chunk && (offset < chunk->offset || offset - chunk->offset >= chunk->length))
        chunk = TAILQ_NEXT(chunk, link);
    return chunk;
}

void readahead_note_read(struct handle *handle, uint64_t offset, size_t size)
{
    struct readahead *readahead = &handle->readahead;

    if (offset != readahead->next_offset && !chunk_at(handle, offset))
        readahead_drop(handle);
    else
        readahead->streak += size;
    readahead->next_offset = offset + size;
}

/* Drops what has been used or passed over, and everything if any of it cannot be trusted. */
static void prune(const struct fs *fs, struct handle *handle, uint64_t offset)
{
    const struct inode *inode = handle->inode;
    uint64_t now = clock_now();

    for (struct chunk *next, *chunk = TAILQ_FIRST(&handle->readahead.chunks); chunk; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (chunk->failed || !cache_has_data(&fs->cache, inode, chunk->ticket, now)) {
            readahead_drop(handle);
            return;
        }
        if (chunk->offset + chunk->length + KEPT_BEHIND <= offset)
            drop_chunk(handle, chunk);
    }
}

/* Fetches what this read needs, and more while the handle's share of the window lasts. */
static void top_up(struct fs *fs, struct handle *handle, uint64_t offset, size_t size)
{
    const struct readahead *readahead = &handle->readahead;
    const struct chunk *last = TAILQ_LAST(&readahead->chunks, chunk_queue);
    uint64_t next = last ? MAX(last->offset + last->length, offset) : offset;

    if (!fs->settings->reads_ahead || readahead->streak < SHORTEST_STREAK ||
        !fid_is_current(handle->fid) || !TAILQ_EMPTY(&handle->inode->writes))
        return;
    unsigned streams = fs->readahead_streams + (readahead->bytes_in_flight == 0);
    size_t share = rpc_window(fs_session(fs)->rpc, WINDOW_READS) / streams;
    size_t length = MIN(window_piece_size(share), LARGEST_CHUNK);
    uint64_t goal = offset + size + MIN(STREAK_FACTOR * readahead->streak, share);

    for (; next < MIN(goal, handle->inode->attributes.size); next += length) {
        if (next >= offset + size && readahead->bytes_in_flight >= share)
            break;
        if (!fetch(fs, handle, next, length))
            break;
    }
}

enum readahead_result readahead_serve(struct request *request, uint64_t offset, size_t size)
{
    struct handle *handle = request->handle;
    struct chunk *chunks[CHUNKS_PER_READ];
    struct iovec vectors[CHUNKS_PER_READ];
    int count = 0;

    prune(request->fs, handle, offset);
    top_up(request->fs, handle, offset, size);
    uint64_t at = offset;
    while (at < offset + size) {
        struct chunk *chunk = chunk_at(handle, at);
        if (!chunk || count == CHUNKS_PER_READ)
            return READAHEAD_MISS;
        if (chunk->fid)
            return READAHEAD_ON_ITS_WAY;
        size_t start = (size_t)MIN(at - chunk->offset, chunk->count);
        size_t length = (size_t)MIN(chunk->count - start, offset + size - at);
        chunks[count] = chunk;
        vectors[count++] = (struct iovec){chunk->buffer->data + start, length};
        at += length;
        if (chunk->count < chunk->length)
            break;
    }
    if (at < offset + size)
        cache_tell_end(&request->fs->cache, request->inode, at);
    request_answer(request, &(struct answer){ANSWER_DATA, .data = {vectors, count}});
    for (int i = 0; i < count; i++) {
        chunks[i]->served += vectors[i].iov_len;
        if (chunks[i]->served >= chunks[i]->count)
            drop_chunk(handle, chunks[i]);
    }
    return READAHEAD_ANSWERED;
}
