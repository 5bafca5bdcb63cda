/* A non-blocking byte stream with vectored input and output. It makes its own system calls, since
 * libevent's bufferevents read only 4 KiB a call. Its owner watches the descriptors, and calls
 * stream_receive and stream_flush when they are ready.
 *
 * A stream borrows its buffer pool, and belongs to the pool's thread. While idle it holds no
 * buffer. */
#pragma once

#include "common/scatter.h"

#include <stdbool.h>
#include <sys/types.h>

/* A piece of queued output. */
struct stream_segment {
    const uint8_t *data;
    size_t length;
    struct buffer *owner; /* NULL if the bytes are borrowed */
    struct scatter_position
        pages; /* if this has a scatter, the bytes are there and not at `data` */
};

struct stream {
    int input_fd;
    int output_fd;
    bool is_socket;
    struct buffer_pool *pool;

    /* Unconsumed input is input->data[input_start..input_end). To keep using bytes after
     * stream_consume, call buffer_hold on `input`: they are then never overwritten. */
    struct buffer *input;
    size_t input_start;
    size_t input_end;
    size_t expected;                      /* see stream_expect */
    uint8_t *divert_to;                   /* see stream_divert */
    struct scatter_position divert_pages; /* in its place, if this has a scatter */
    size_t divert_remaining;

    struct buffer *staging; /* where copied output collects */
    size_t staging_used;
    struct stream_segment *segments;
    size_t first_segment;
    size_t segment_end;
    size_t segment_capacity;
    uint64_t bytes_queued; /* this and the next count from stream_open */
    uint64_t bytes_sent;
};

/* Takes the descriptors, which may be one and the same, and makes them non-blocking. A program that
 * gives it pipes must ignore SIGPIPE. */
void stream_open(struct stream *stream, int input_fd, int output_fd, struct buffer_pool *pool);
/* Closes the descriptors and drops what is queued. May be repeated. */
void stream_close(struct stream *stream);

/* Makes one system call, which first fills the destination of stream_divert, if any, and then the
 * input buffer. A nonzero `window` limits the second part to that many bytes beyond those of
 * stream_expect, which leaves a large payload in the socket until its destination is known. Returns
 * 0, -EAGAIN, -EPIPE at the end of the input, or another negative errno. */
int stream_receive(struct stream *stream, size_t window);

static inline size_t stream_available(const struct stream *stream)
{
    return stream->input_end - stream->input_start;
}

/* The unconsumed input, of which there must be some. */
static inline const uint8_t *stream_input(const struct stream *stream)
{
    return stream->input->data + stream->input_start;
}

void stream_consume(struct stream *stream, size_t length);
/* Has the next `length` bytes, counting those available, end up contiguous in the input buffer. */
void stream_expect(struct stream *stream, size_t length);
/* Sends the next `length` bytes of input to `destination`, borrowed until divert_remaining is 0. */
void stream_divert(struct stream *stream, void *destination, size_t length);
/* The same, for a scatter. */
void stream_divert_pages(struct stream *stream, struct scatter_position destination, size_t length);
/* Gives a new stream the input that another had not consumed. Returns 0 or -ENOMEM. */
int stream_preload(struct stream *stream, const void *bytes, size_t length);
/* Returns the input buffer to the pool if it has nothing unconsumed. */
void stream_rest(struct stream *stream);

/* Room for `length` bytes of output, or NULL. After it, one stream_commit and one stream_attach
 * cannot fail. */
uint8_t *stream_reserve(struct stream *stream, size_t length);
void stream_commit(struct stream *stream, size_t length);
/* Queues a copy of any number of bytes. Returns 0, or -ENOMEM after queueing a part. */
int stream_write(struct stream *stream, const void *bytes, size_t length);
/* Queues bytes without copying them. Holds `owner`; without one, the bytes are borrowed until
 * bytes_sent has passed them or the stream is closed. */
void stream_attach(struct stream *stream, const void *data, size_t length, struct buffer *owner);
/* The same, for bytes in a scatter, which is borrowed. */
void stream_attach_pages(struct stream *stream, struct scatter_position pages, size_t length);
/* Sends what the peer will take. Returns 0 if that was all, -EAGAIN, or another negative errno. */
int stream_flush(struct stream *stream);

static inline size_t stream_unsent(const struct stream *stream)
{
    return (size_t)(stream->bytes_queued - stream->bytes_sent);
}
