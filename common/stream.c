#include "common/stream.h"

#include "common/base.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define INPUT_SIZE (256 * KIB)
#define STAGING_SIZE (64 * KIB)

enum {
    SMALLEST_READ = 256,
    VECTORS_PER_CALL = 512, /* a mebibyte in single pages, and then some */
    IDLE_SEGMENTS = 128,    /* a longer queue is freed when it drains */
};

void stream_open(struct stream *stream, int input_fd, int output_fd, struct buffer_pool *pool)
{
    struct stat status;

    *stream = (struct stream){.input_fd = input_fd, .output_fd = output_fd, .pool = pool};
    if (input_fd == output_fd)
        stream->is_socket = fstat(input_fd, &status) == 0 && S_ISSOCK(status.st_mode);
    fcntl(input_fd, F_SETFL, fcntl(input_fd, F_GETFL) | O_NONBLOCK);
    if (output_fd != input_fd)
        fcntl(output_fd, F_SETFL, fcntl(output_fd, F_GETFL) | O_NONBLOCK);
}

void stream_close(struct stream *stream)
{
    if (stream->input_fd >= 0)
        close(stream->input_fd);
    if (stream->output_fd != stream->input_fd)
        close(stream->output_fd);
    buffer_release(stream->input);
    buffer_release(stream->staging);
    for (size_t i = stream->first_segment; i < stream->segment_end; i++)
        buffer_release(stream->segments[i].owner);
    free(stream->segments);
    *stream = (struct stream){.input_fd = -1, .output_fd = -1, .pool = stream->pool};
}

/* Makes room in the input buffer for the bytes of stream_expect, and for at least SMALLEST_READ
 * more than it holds. Moves to a new buffer if somebody else holds the old one. */
static int make_input_room(struct stream *stream)
{
    struct buffer *old = stream->input;
    size_t available = stream_available(stream);
    size_t needed = MAX(stream->expected, available + SMALLEST_READ);
    bool reusable = old && old->references == 1 && old->capacity >= needed;

    if (old && available > 0 && old->capacity - stream->input_start >= needed)
        return 0;
    if (!reusable) {
        stream->input = buffer_get(stream->pool, MAX(needed, INPUT_SIZE));
        if (!stream->input) {
            stream->input = old;
            return -ENOMEM;
        }
    }
    if (old)
        memmove(stream->input->data, old->data + stream->input_start, available);
    if (!reusable)
        buffer_release(old);
    stream->input_start = 0;
    stream->input_end = available;
    return 0;
}

/* Describes the destination of stream_divert, and returns in how many vectors. `*length` is set to
 * how much of it they cover. */
static size_t describe_diversion(const struct stream *stream, size_t *length, struct iovec *vectors,
                                 size_t room)
{
    *length = stream->divert_remaining;
    if (*length == 0)
        return 0;
    if (stream->divert_pages.scatter)
        return scatter_slice(stream->divert_pages, length, vectors, room);
    vectors[0] = (struct iovec){stream->divert_to, *length};
    return 1;
}

static void advance_diversion(struct stream *stream, size_t count)
{
    if (stream->divert_pages.scatter)
        stream->divert_pages.offset += count;
    else if (count > 0)
        stream->divert_to += count;
    stream->divert_remaining -= count;
}

int stream_receive(struct stream *stream, size_t window)
{
    struct iovec vectors[VECTORS_PER_CALL];
    size_t covered;
    int error = make_input_room(stream);

    if (error)
        return error;
    size_t room = stream->input->capacity - stream->input_end;
    size_t lacking = stream->expected - MIN(stream->expected, stream_available(stream));
    size_t used = describe_diversion(stream, &covered, vectors, ARRAY_LENGTH(vectors) - 1);
    if (covered == stream->divert_remaining)
        vectors[used++] = (struct iovec){stream->input->data + stream->input_end,
                                         window ? MIN(room, lacking + window) : room};
    ssize_t count = stream->is_socket && used == 1
                        ? recv(stream->input_fd, vectors[0].iov_base, vectors[0].iov_len, 0)
                        : readv(stream->input_fd, vectors, (int)used);
    if (count == 0)
        return -EPIPE;
    if (count < 0)
        return errno == EINTR ? -EAGAIN : -errno;

    size_t diverted = MIN((size_t)count, covered);
    advance_diversion(stream, diverted);
    stream->input_end += (size_t)count - diverted;
    return 0;
}

void stream_consume(struct stream *stream, size_t length)
{
    assert(length <= stream_available(stream));
    stream->input_start += length;
    stream->expected = 0;
}

void stream_expect(struct stream *stream, size_t length)
{
    stream->expected = length;
}

void stream_divert(struct stream *stream, void *destination, size_t length)
{
    size_t present = MIN(length, stream_available(stream));

    if (present)
        memcpy(destination, stream_input(stream), present);
    stream_consume(stream, present);
    stream->divert_to = (uint8_t *)destination + present;
    stream->divert_pages.scatter = NULL;
    stream->divert_remaining = length - present;
}

void stream_divert_pages(struct stream *stream, struct scatter_position destination, size_t length)
{
    size_t present = MIN(length, stream_available(stream));

    if (present)
        scatter_write(destination, stream_input(stream), present);
    stream_consume(stream, present);
    stream->divert_pages = scatter_advance(destination, present);
    stream->divert_remaining = length - present;
}

int stream_preload(struct stream *stream, const void *bytes, size_t length)
{
    assert(!stream->input);
    if (length == 0)
        return 0;
    stream->input = buffer_get(stream->pool, length);
    if (!stream->input)
        return -ENOMEM;
    memcpy(stream->input->data, bytes, length);
    stream->input_end = length;
    return 0;
}

void stream_rest(struct stream *stream)
{
    if (stream_available(stream) > 0)
        return;
    buffer_release(stream->input);
    stream->input = NULL;
    stream->input_start = stream->input_end = 0;
}

static bool make_room_for_two_segments(struct stream *stream)
{
    if (stream->segment_end + 2 <= stream->segment_capacity)
        return true;
    size_t queued = stream->segment_end - stream->first_segment;
    if (2 * (queued + 2) > stream->segment_capacity) {
        size_t capacity = MAX(8, 2 * stream->segment_capacity);
        struct stream_segment *grown = reallocarray(stream->segments, capacity, sizeof *grown);
        if (!grown)
            return false;
        stream->segments = grown;
        stream->segment_capacity = capacity;
    }
    memmove(stream->segments, stream->segments + stream->first_segment,
            queued * sizeof *stream->segments);
    stream->first_segment = 0;
    stream->segment_end = queued;
    return true;
}

uint8_t *stream_reserve(struct stream *stream, size_t length)
{
    if (!make_room_for_two_segments(stream))
        return NULL;
    if (!stream->staging || stream->staging->capacity - stream->staging_used < length) {
        struct buffer *fresh = buffer_get(stream->pool, MAX(length, STAGING_SIZE));
        if (!fresh)
            return NULL;
        buffer_release(stream->staging);
        stream->staging = fresh;
        stream->staging_used = 0;
    }
    return stream->staging->data + stream->staging_used;
}

void stream_commit(struct stream *stream, size_t length)
{
    const uint8_t *data = stream->staging->data + stream->staging_used;

    stream->staging_used += length;
    if (stream->segment_end > stream->first_segment) {
        struct stream_segment *last = &stream->segments[stream->segment_end - 1];
        if (last->owner == stream->staging && last->data + last->length == data) {
            last->length += length;
            stream->bytes_queued += length;
            return;
        }
    }
    stream_attach(stream, data, length, stream->staging);
}

int stream_write(struct stream *stream, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length; done += STAGING_SIZE) {
        size_t part = MIN(length - done, STAGING_SIZE);
        uint8_t *room = stream_reserve(stream, part);
        if (!room)
            return -ENOMEM;
        memcpy(room, (const uint8_t *)bytes + done, part);
        stream_commit(stream, part);
    }
    return 0;
}

static void add_segment(struct stream *stream, struct stream_segment segment)
{
    if (segment.length == 0)
        return;
    assert(stream->segment_end < stream->segment_capacity);
    if (segment.owner)
        buffer_hold(segment.owner);
    stream->segments[stream->segment_end++] = segment;
    stream->bytes_queued += segment.length;
}

void stream_attach(struct stream *stream, const void *data, size_t length, struct buffer *owner)
{
    add_segment(stream, (struct stream_segment){.data = data, .length = length, .owner = owner});
}

void stream_attach_pages(struct stream *stream, struct scatter_position pages, size_t length)
{
    add_segment(stream, (struct stream_segment){.length = length, .pages = pages});
}

static void drop_sent(struct stream *stream, size_t count)
{
    stream->bytes_sent += count;
    while (count > 0) {
        struct stream_segment *segment = &stream->segments[stream->first_segment];
        size_t part = MIN(count, segment->length);
        if (segment->pages.scatter)
            segment->pages.offset += part;
        else
            segment->data += part;
        segment->length -= part;
        count -= part;
        if (segment->length == 0) {
            buffer_release(segment->owner);
            stream->first_segment++;
        }
    }
}

static int send_once(struct stream *stream)
{
    struct iovec vectors[VECTORS_PER_CALL];
    size_t used = 0;
    size_t offered = 0;

    for (size_t i = stream->first_segment; i < stream->segment_end && used < VECTORS_PER_CALL;
         i++) {
        const struct stream_segment *segment = &stream->segments[i];
        size_t length = segment->length;
        if (segment->pages.scatter)
            used += scatter_slice(segment->pages, &length, vectors + used, VECTORS_PER_CALL - used);
        else
            vectors[used++] = (struct iovec){unconst(segment->data), length};
        offered += length;
    }
    struct msghdr header = {.msg_iov = vectors, .msg_iovlen = used};
    ssize_t count = stream->is_socket ? sendmsg(stream->output_fd, &header, MSG_NOSIGNAL)
                                      : writev(stream->output_fd, vectors, (int)used);
    if (count < 0)
        return errno == EINTR ? -EAGAIN : -errno;
    drop_sent(stream, (size_t)count);
    return (size_t)count < offered ? -EAGAIN : 0;
}

int stream_flush(struct stream *stream)
{
    while (stream_unsent(stream) > 0) {
        int error = send_once(stream);
        if (error)
            return error;
    }
    buffer_release(stream->staging);
    stream->staging = NULL;
    stream->first_segment = stream->segment_end = 0;
    if (stream->segment_capacity > IDLE_SEGMENTS) {
        free(stream->segments);
        stream->segments = NULL;
        stream->segment_capacity = 0;
    }
    return 0;
}
