#include "client/cli/copy/file_copy.h"

#include "client/cli/base/output.h"
#include "client/rpc/reply.h"
#include "common/base.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK_SIZE (256 * KIB)
#define SMALL_CHUNK_SIZE (4 * KIB)
#define WINDOW 16

/* One buffer's worth of the file, with at most one request in flight. */
struct file_copy_chunk {
    struct rpc_call call;
    TAILQ_ENTRY(file_copy_chunk) link;
    struct file_copy *copy;
    struct buffer *buffer;
    uint32_t length;
    struct io_range rest; /* what has not yet been moved */
    bool finished;
};

static void advance(struct file_copy *copy);
static void submit(struct file_copy_chunk *chunk);

static void fail(struct file_copy *copy, int error, bool local)
{
    if (!copy->error) {
        copy->error = error;
        copy->local_error = local;
    }
}

static void on_moved(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct file_copy_chunk *chunk = CONTAINER_OF(call, struct file_copy_chunk, call);
    struct file_copy *copy = chunk->copy;
    bool more = false;

    if (error) {
        fail(copy, error, false);
    } else {
        uint32_t count = rpc_reply_io_count(reply);
        enum io_progress progress = io_range_advance(&chunk->rest, count, copy->uploading);
        if (progress == IO_STALLED)
            fail(copy, -EPROTO, false);
        if (copy->moved)
            *copy->moved += count;
        /* Of a file of unknown size, whatever a read returns is passed on at once. */
        more = progress == IO_SHORT && copy->sized;
    }
    if (copy->remote->signal)
        fail(copy, -EINTR, false);
    chunk->finished = copy->error || !more;
    if (chunk->finished)
        advance(copy);
    else
        submit(chunk);
}

static void submit(struct file_copy_chunk *chunk)
{
    const struct file_copy *copy = chunk->copy;

    chunk->call.done = on_moved;
    rpc_call_prepare_io(&chunk->call, copy->uploading ? P9_TWRITE : P9_TREAD, copy->fid,
                        chunk->rest, chunk->length);
    rpc_submit(copy->remote->session.rpc, &chunk->call);
}

static void free_chunk(struct file_copy_chunk *chunk)
{
    if (chunk)
        buffer_release(chunk->buffer);
    free(chunk);
}

static size_t next_length(const struct file_copy *copy)
{
    size_t most = MIN(session_io_size(&copy->remote->session, copy->iounit), CHUNK_SIZE);
    uint64_t left = copy->size - copy->offset;

    /* A small file takes a small buffer, with room to notice that it has grown. */
    return MIN(most, copy->uploading ? MAX(left, SMALL_CHUNK_SIZE) : left);
}

/* Gives a chunk its buffer and its length, and for an upload its data. The length stays 0 at the
 * end of the local file. Returns 0 or a negative errno. */
static int fill_chunk(struct file_copy *copy, struct file_copy_chunk *chunk)
{
    ssize_t length = (ssize_t)next_length(copy);

    chunk->buffer = buffer_get(&copy->remote->pool, (size_t)length);
    if (!chunk->buffer)
        return -ENOMEM;
    if (copy->uploading)
        length = read(copy->fd, chunk->buffer->data, (size_t)length);
    if (length < 0)
        return -errno;
    chunk->length = (uint32_t)length;
    return 0;
}

static void start_chunk(struct file_copy *copy)
{
    struct file_copy_chunk *chunk = calloc(1, sizeof *chunk);
    int error = chunk ? fill_chunk(copy, chunk) : -ENOMEM;

    if (error)
        fail(copy, error, true);
    if (error || chunk->length == 0) {
        copy->ended = true;
        free_chunk(chunk);
        return;
    }
    chunk->copy = copy;
    chunk->rest = (struct io_range){copy->offset, chunk->buffer->data, chunk->length};
    copy->offset += chunk->length;
    TAILQ_INSERT_TAIL(&copy->chunks, chunk, link);
    copy->chunk_count++;
    submit(chunk);
}

static int write_out(const struct file_copy *copy, const uint8_t *data, size_t length)
{
    if (copy->escape) {
        output_escaped((const char *)data, length);
        return fflush(stdout) == 0 ? 0 : -errno;
    }
    while (length > 0) {
        ssize_t written = write(copy->fd, data, length);
        if (written < 0)
            return -errno;
        data += written;
        length -= (size_t)written;
    }
    return 0;
}

/* Writes out the next chunk of a download, in the file's order. */
static void deliver(struct file_copy *copy, const struct file_copy_chunk *chunk)
{
    size_t received = chunk->length - chunk->rest.length;
    uint64_t end = chunk->rest.offset;
    int error = write_out(copy, chunk->buffer->data, received);

    if (error)
        fail(copy, error, true);
    if (copy->sized) {
        copy->ended = received < chunk->length;
        return;
    }
    copy->offset = end;
    copy->ended = received == 0;
    if (end == copy->size)
        fail(copy, -EFBIG, false);
}

static bool wants_chunk(const struct file_copy *copy)
{
    return !copy->error && !copy->ended && copy->chunk_count < (copy->sized ? WINDOW : 1) &&
           (copy->uploading || copy->offset < copy->size);
}

/* Retires the finished chunks at the front, starts new ones, and calls `done` when none is left. */
static void advance(struct file_copy *copy)
{
    for (struct file_copy_chunk *chunk = TAILQ_FIRST(&copy->chunks), *next;
         chunk && chunk->finished; chunk = next) {
        next = TAILQ_NEXT(chunk, link);
        if (!copy->uploading && !copy->error && !copy->ended)
            deliver(copy, chunk);
        TAILQ_REMOVE(&copy->chunks, chunk, link);
        copy->chunk_count--;
        free_chunk(chunk);
    }
    while (wants_chunk(copy))
        start_chunk(copy);
    if (copy->chunk_count == 0)
        copy->done(copy, copy->error);
}

void file_copy_download(struct file_copy *copy, uint64_t size, uint64_t limit)
{
    TAILQ_INIT(&copy->chunks);
    copy->sized = size > 0;
    copy->size = copy->sized ? size : limit;
    advance(copy);
}

void file_copy_upload(struct file_copy *copy, uint64_t size)
{
    TAILQ_INIT(&copy->chunks);
    copy->uploading = copy->sized = true;
    copy->size = size;
    advance(copy);
}
