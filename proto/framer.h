/* Finds the messages in a stream's input, for the server and the clients alike. It makes no system
 * call: the owner calls stream_receive, and then p9_framer_next until that says to wait.
 *
 * A message that has arrived whole is decoded in place. For one whose payload is still arriving,
 * the owner sees the fixed part first, and can have the rest read straight into its final buffer.
 *
 * A framer starts zeroed, serves one stream, and belongs to that stream's thread. */
#pragma once

#include "common/stream.h"
#include "proto/codec.h"

enum {
    /* The `window` for stream_receive while a large payload is likely to come next. It leaves the
     * payload in the socket until the fixed part has been seen. */
    P9_FRAMER_WINDOW = 512,
};

enum p9_framer_status {
    /* More input is needed. */
    P9_FRAMER_WAIT,
    /* The first header.size bytes of stream_input are a message. The owner decodes them and calls
     * stream_consume, or leaves them for later. */
    P9_FRAMER_WHOLE,
    /* More input is needed, and `head` is the fixed part of a message with a payload. The owner may
     * call p9_framer_divert; otherwise the message will arrive in the input buffer. */
    P9_FRAMER_HEAD,
    /* The diverted payload is complete, and `head` is the whole message. Reported once. */
    P9_FRAMER_DIVERTED,
    /* The size field is below 7 or above msize, so no further message can be found. */
    P9_FRAMER_BAD_SIZE,
};

struct p9_framer {
    struct p9_header header; /* after WHOLE and HEAD */
    struct p9_message head;  /* after HEAD and DIVERTED */
    bool diverting;          /* from p9_framer_divert until DIVERTED */
};

enum p9_framer_status p9_framer_next(struct p9_framer *framer, struct stream *stream,
                                     uint32_t msize);

/* Only straight after HEAD. `destination` has room for head.payload.count bytes, and is borrowed
 * until DIVERTED or until the stream is closed. */
void p9_framer_divert(struct p9_framer *framer, struct stream *stream, void *destination);
/* The same, for a scatter. head.payload.data is then NULL. */
void p9_framer_divert_pages(struct p9_framer *framer, struct stream *stream,
                            struct scatter_position destination);

/* After WAIT or HEAD: whether part of a message has arrived, so that the rest should follow soon.
 */
static inline bool p9_framer_is_mid_message(const struct p9_framer *framer,
                                            const struct stream *stream)
{
    return framer->diverting || stream_available(stream) > 0;
}
