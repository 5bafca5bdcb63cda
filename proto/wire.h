/* A cursor that moves typed fields between memory and their wire form. Private to proto/.
 *
 * A layout names its fields once, and the cursor's mode decides whether they are read, written or
 * described, so the three cannot disagree. Errors stick: check `failed` once, at the end.
 * A cursor lives on its caller's stack, and borrows the bytes. */
#pragma once

#include "proto/message.h"

#include <endian.h>
#include <stddef.h>

enum wire_mode {
    WIRE_DECODE,
    WIRE_ENCODE,
    WIRE_MEASURE,
    WIRE_DESCRIBE,
};

struct wire {
    enum wire_mode mode;
    const uint8_t *source; /* when decoding */
    uint8_t *target;       /* when encoding or describing */
    size_t used;
    size_t capacity;
    bool failed;
    bool has_payload; /* the layout ended with a payload's count */
};

void wire_describe_number(struct wire *wire, const char *name, uint64_t value);
void wire_string(struct wire *wire, const char *name, struct p9_string *string);
/* Bytes that stay where they are when decoded. */
void wire_view(struct wire *wire, const void **data, size_t size);

/* Only decoding stores to a field, so the other modes may be given constant messages. */
static inline void wire_bytes(struct wire *wire, void *bytes, size_t size)
{
    if (wire->mode == WIRE_DESCRIBE)
        return;
    if (wire->capacity - wire->used < size) {
        wire->failed = true;
        if (wire->mode == WIRE_DECODE)
            memset(bytes, 0, size);
        return;
    }
    if (wire->mode == WIRE_DECODE)
        memcpy(bytes, wire->source + wire->used, size);
    else if (wire->mode == WIRE_ENCODE)
        memcpy(wire->target + wire->used, bytes, size);
    wire->used += size;
}

/* Moves the low `size` bytes of `value`. Returns what was decoded. */
static inline uint64_t wire_number(struct wire *wire, const char *name, uint64_t value, size_t size)
{
    uint64_t little = htole64(value);

    if (wire->mode == WIRE_DESCRIBE)
        wire_describe_number(wire, name, value);
    wire_bytes(wire, &little, size);
    return le64toh(little);
}

#define WIRE_DEFINE_INTEGER(bits)                                                                  \
    static inline void wire_u##bits(struct wire *wire, const char *name, uint##bits##_t *field)    \
    {                                                                                              \
        if (wire->mode == WIRE_DECODE)                                                             \
            *field = (uint##bits##_t)wire_number(wire, name, 0, sizeof *field);                    \
        else                                                                                       \
            wire_number(wire, name, *field, sizeof *field);                                        \
    }

WIRE_DEFINE_INTEGER(8)
WIRE_DEFINE_INTEGER(16)
WIRE_DEFINE_INTEGER(32)
WIRE_DEFINE_INTEGER(64)
