#include "client/cli/copy/file_copy.h"

#include "client/cli/base/output.h"
#include "common/base.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK_SIZE (256 * KIB)
#define SMALL_CHUNK_SIZE (4 * KIB)
#define WINDOW 16

struct pump_chunk {
    struct remote_call call;
    TAILQ_ENTRY(pump_chunk) link;
    struct pump *pump;
    struct buffer *buffer;
    uint64_t offset;
    uint32_t length, moved;
    bool finished;
};

static void advance(struct pump *pump);
static void submit(struct pump_chunk *chunk);

static void fail(struct pump *pump, int error, bool local)
{
    if (!pump->error) {
        pump->error = error;
        pump->local_error = local;
    }
}

static void on_moved(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct pump_chunk *chunk = CONTAINER_OF(call, struct pump_chunk, call);
    struct pump *pump = chunk->pump;
    uint32_t count = error ? 0 : pump->uploading ? reply->count : reply->payload.count;

    /* A write that makes no progress would be repeated for ever. */
    if (error || (pump->uploading && count == 0))
        fail(pump, error ? error : -EPROTO, false);
    if (pump->remote->signal)
        fail(pump, -EINTR, false);
    if (pump->moved)
        *pump->moved += count;
    chunk->moved += count;
    chunk->finished = pump->error || count == 0 || chunk->moved == chunk->length || !pump->sized;
    if (chunk->finished)
        advance(pump);
    else
        submit(chunk);
}

static void submit(struct pump_chunk *chunk)
{
    const struct pump *pump = chunk->pump;
    uint8_t *data = chunk->buffer->data + chunk->moved;
    struct p9_message request = {
        .type = pump->uploading ? P9_TWRITE : P9_TREAD,
        .fid = pump->fid,
        .io = {chunk->offset + chunk->moved, chunk->length - chunk->moved},
    };

    if (pump->uploading)
        request.payload = (struct p9_payload){data, request.io.count};
    else
        chunk->call.rpc.destination = data;
    remote_submit(pump->remote, &chunk->call, &request, on_moved);
}

static void free_chunk(struct pump_chunk *chunk)
{
    if (chunk)
        buffer_release(chunk->buffer);
    free(chunk);
}

static size_t next_length(const struct pump *pump)
{
    size_t most = MIN(session_io_size(&pump->remote->session, pump->iounit), CHUNK_SIZE);
    uint64_t left = pump->size - pump->offset;

    /* A small file takes a small buffer, with room to notice that it has grown. */
    return MIN(most, pump->uploading ? MAX(left, SMALL_CHUNK_SIZE) : left);
}

static void start_chunk(struct pump *pump)
{
    struct pump_chunk *chunk = calloc(1, sizeof *chunk);
    ssize_t length = (ssize_t)next_length(pump);

    if (!chunk || !(chunk->buffer = buffer_get(&pump->remote->pool, (size_t)length)))
        fail(pump, -ENOMEM, true);
    else if (pump->uploading && (length = read(pump->fd, chunk->buffer->data, (size_t)length)) < 0)
        fail(pump, -errno, true);
    if (!chunk || pump->error || length == 0) {
        pump->ended = true;
        free_chunk(chunk);
        return;
    }
    chunk->pump = pump;
    chunk->offset = pump->offset;
    chunk->length = (uint32_t)length;
    pump->offset += chunk->length;
    TAILQ_INSERT_TAIL(&pump->chunks, chunk, link);
    pump->chunk_count++;
    submit(chunk);
}

static int write_out(const struct pump *pump, const uint8_t *data, size_t length)
{
    if (pump->escape) {
        output_escaped((const char *)data, length);
        return fflush(stdout) == 0 ? 0 : -errno;
    }
    while (length > 0) {
        ssize_t written = write(pump->fd, data, length);
        if (written < 0)
            return -errno;
        data += written;
        length -= (size_t)written;
    }
    return 0;
}

/* Takes the next chunk of a download, in the file's order. */
static void deliver(struct pump *pump, const struct pump_chunk *chunk)
{
    int error = write_out(pump, chunk->buffer->data, chunk->moved);
    uint64_t end = chunk->offset + chunk->moved;

    if (error)
        fail(pump, error, true);
    if (pump->sized) {
        pump->ended = chunk->moved < chunk->length;
        return;
    }
    pump->offset = end;
    pump->ended = chunk->moved == 0;
    if (end == pump->size)
        fail(pump, -EFBIG, false);
}

static bool wants_chunk(const struct pump *pump)
{
    return !pump->error && !pump->ended && pump->chunk_count < (pump->sized ? WINDOW : 1) &&
           (pump->uploading || pump->offset < pump->size);
}

static void advance(struct pump *pump)
{
    for (struct pump_chunk *chunk = TAILQ_FIRST(&pump->chunks), *next; chunk && chunk->finished;
         chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (!pump->uploading && !pump->error && !pump->ended)
            deliver(pump, chunk);
        TAILQ_REMOVE(&pump->chunks, chunk, link);
        pump->chunk_count--;
        free_chunk(chunk);
    }
    while (wants_chunk(pump))
        start_chunk(pump);
    if (pump->chunk_count == 0)
        pump->done(pump, pump->error);
}

void pump_download(struct pump *pump, uint64_t size, uint64_t limit)
{
    TAILQ_INIT(&pump->chunks);
    pump->sized = size > 0;
    pump->size = pump->sized ? size : limit;
    advance(pump);
}

void pump_upload(struct pump *pump, uint64_t size)
{
    TAILQ_INIT(&pump->chunks);
    pump->uploading = pump->sized = true;
    pump->size = size;
    advance(pump);
}
