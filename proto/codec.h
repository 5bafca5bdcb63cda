/* Turns messages into bytes and back. No I/O, no allocation and no state, so any thread may call
 * it. What is decoded borrows from the bytes. */
#pragma once

#include "proto/message.h"
#include "proto/placement.h"

#include <stddef.h>
#include <sys/uio.h>

enum {
    P9_READ_REPLY_HEAD = 11, /* the fixed part of Rread and of every other reply with a payload */
    P9_WRITE_HEAD = 23,
    P9_ATTRIBUTES_SIZE = 153,
    P9_ENTRY_SIZE = 24,                       /* without the name and the attributes */
    P9_EXPORT_SIZE = 6,                       /* without the aname */
    P9_CHANGE_SIZE = 11 + P9_ATTRIBUTES_SIZE, /* without the name */
    P9_CHANGE_EVENTS_SIZE = 6,                /* what P9_FEATURE_EVENTS adds to that */
};

/* The first seven bytes of every message. */
struct p9_header {
    uint32_t size;
    uint8_t type;
    uint16_t tag;
};

/* A message ready to send. */
struct p9_frame {
    struct iovec head;    /* the fixed part, and an inline payload */
    struct iovec payload; /* a separate payload, in the caller's memory; else empty */
};

/* Returns 0, -EAGAIN if the header is incomplete, or -EMSGSIZE if its size is impossible or above
 * `msize`; the header is then filled in all the same, but the stream has lost its framing. */
int p9_peek(struct p9_header *header, const void *bytes, size_t length, uint32_t msize);

/* The room that p9_encode needs; with P9_INLINE, the size on the wire. 0 for an invalid message. */
size_t p9_encoded_size(const struct p9_message *message, enum p9_placement placement);

/* Returns 0, or -EMSGSIZE if the message is invalid or does not fit. */
int p9_encode(struct p9_frame *frame, const struct p9_message *message, enum p9_placement placement,
              void *buffer, size_t capacity);

/* Decodes one whole message of exactly `length` bytes. Returns 0, -EOPNOTSUPP for an unknown type,
 * or -EBADMSG. Type and tag are set whenever the header is there. */
int p9_decode(struct p9_message *message, const void *bytes, size_t length);

/* Decodes the fixed part of a message whose payload is still to come, and leaves payload.data NULL.
 * Returns the size of the fixed part, or a negative errno if `length` bytes do not hold one that
 * agrees with the message's size. A message without a payload, such as Rlerror, is never accepted.
 */
int p9_decode_head(struct p9_message *message, const void *bytes, size_t length);

/* The records inside payloads. An encoder returns the bytes it used, or 0 if the record does not
 * fit. A decoder takes a record off the front of `rest`, and returns 0 or a negative errno. */
size_t p9_encode_entry(const struct p9_entry *entry, bool with_attributes, void *buffer,
                       size_t capacity);
int p9_decode_entry(struct p9_entry *entry, bool with_attributes, struct p9_payload *rest);
size_t p9_encode_export(const struct p9_export *export, void *buffer, size_t capacity);
int p9_decode_export(struct p9_export *export, struct p9_payload *rest);
size_t p9_encode_change(const struct p9_change *change, bool with_events, void *buffer,
                        size_t capacity);
int p9_decode_change(struct p9_change *change, bool with_events, struct p9_payload *rest);
size_t p9_encode_step(const struct p9_message *step, void *buffer, size_t capacity);
int p9_decode_step(struct p9_message *step, struct p9_payload *rest);

/* "Twalk", or NULL for an unknown type. */
const char *p9_type_name(uint8_t type);
/* Whether the message's `fid` field is in use. */
bool p9_type_has_fid(uint8_t type);

/* One line for a trace, terminated and cut to fit. */
void p9_describe(const struct p9_message *message, char *text, size_t size);
