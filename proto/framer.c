#include "proto/framer.h"

#include <assert.h>
#include <errno.h>

static enum p9_framer_status await_rest(struct p9_framer *framer, struct stream *stream)
{
    size_t available = stream_available(stream);
    bool has_head = p9_decode_head(&framer->head, stream_input(stream), available) >= 0;

    /* stream_expect widens the next read to the whole message. That must wait while the fixed part
     * of a read or write may be incomplete, or its payload could not be diverted any more. */
    if (has_head || available >= P9_WRITE_HEAD)
        stream_expect(stream, framer->header.size);
    return has_head ? P9_FRAMER_HEAD : P9_FRAMER_WAIT;
}

enum p9_framer_status p9_framer_next(struct p9_framer *framer, struct stream *stream,
                                     uint32_t msize)
{
    if (framer->diverting) {
        if (stream->divert_remaining > 0)
            return P9_FRAMER_WAIT;
        framer->diverting = false;
        return P9_FRAMER_DIVERTED;
    }
    if (stream_available(stream) == 0)
        return P9_FRAMER_WAIT;
    int error = p9_peek(&framer->header, stream_input(stream), stream_available(stream), msize);
    if (error)
        return error == -EAGAIN ? P9_FRAMER_WAIT : P9_FRAMER_BAD_SIZE;
    if (framer->header.size > stream_available(stream))
        return await_rest(framer, stream);
    return P9_FRAMER_WHOLE;
}

static void begin_diversion(struct p9_framer *framer, struct stream *stream, void *data)
{
    assert(!framer->diverting);
    stream_consume(stream, framer->header.size - framer->head.payload.count);
    framer->head.payload.data = data;
    framer->diverting = true;
}

void p9_framer_divert(struct p9_framer *framer, struct stream *stream, void *destination)
{
    begin_diversion(framer, stream, destination);
    stream_divert(stream, destination, framer->head.payload.count);
}

void p9_framer_divert_pages(struct p9_framer *framer, struct stream *stream,
                            struct scatter_position destination)
{
    begin_diversion(framer, stream, NULL);
    stream_divert_pages(stream, destination, framer->head.payload.count);
}
