#include "proto/codec.h"

#include "common/base.h"
#include "proto/layout.h"

#include <errno.h>
#include <stdio.h>

static struct wire decoder(const void *bytes, size_t length)
{
    return (struct wire){.mode = WIRE_DECODE, .source = bytes, .capacity = length};
}

static struct wire encoder(void *buffer, size_t capacity)
{
    return (struct wire){.mode = WIRE_ENCODE, .target = buffer, .capacity = capacity};
}

static void move_header(struct wire *wire, struct p9_header *header)
{
    wire_u32(wire, NULL, &header->size);
    wire_u8(wire, NULL, &header->type);
    wire_u16(wire, "tag", &header->tag);
}

static void move_body(struct wire *wire, struct p9_message *message)
{
    const struct layout *layout = layout_of(message->type);

    if (!layout) {
        wire->failed = true;
        return;
    }
    if (layout->starts_with_fid)
        wire_u32(wire, "fid", &message->fid);
    if (layout->fields)
        layout->fields(wire, message);
}

/* Everything but the payload's bytes, with the size still 0. */
static void put_fixed_part(struct wire *wire, const struct p9_message *message)
{
    move_header(wire, &(struct p9_header){.type = message->type, .tag = message->tag});
    move_body(wire, unconst(message));
}

int p9_peek(struct p9_header *header, const void *bytes, size_t length, uint32_t msize)
{
    struct wire wire = decoder(bytes, length);

    move_header(&wire, header);
    if (wire.failed)
        return -EAGAIN;
    return header->size < P9_HEADER_SIZE || header->size > msize ? -EMSGSIZE : 0;
}

size_t p9_encoded_size(const struct p9_message *message, enum p9_placement placement)
{
    struct wire wire = {.mode = WIRE_MEASURE, .capacity = UINT32_MAX};

    put_fixed_part(&wire, message);
    if (wire.failed)
        return 0;
    return wire.used + (wire.has_payload && placement == P9_INLINE ? message->payload.count : 0);
}

int p9_encode(struct p9_frame *frame, const struct p9_message *message, enum p9_placement placement,
              void *buffer, size_t capacity)
{
    struct wire wire = encoder(buffer, capacity);
    struct p9_payload separate = {0};

    put_fixed_part(&wire, message);
    if (wire.has_payload && placement == P9_SEPARATE)
        separate = message->payload;
    else if (wire.has_payload)
        wire_view(&wire, &(const void *){message->payload.data}, message->payload.count);
    if (wire.failed || wire.used > UINT32_MAX - separate.count)
        return -EMSGSIZE;

    uint32_t size = htole32((uint32_t)wire.used + separate.count);
    memcpy(buffer, &size, sizeof size);
    *frame = (struct p9_frame){{buffer, wire.used}, {unconst(separate.data), separate.count}};
    return 0;
}

/* Returns the size that the message claims, once the fixed part is found to agree with it. */
static int64_t take_fixed_part(struct wire *wire, struct p9_message *message)
{
    struct p9_header header = {0};

    move_header(wire, &header);
    message->type = header.type;
    message->tag = header.tag;
    message->fid = P9_NOFID;
    message->payload = (struct p9_payload){0};
    if (wire->failed)
        return -EBADMSG;
    if (!layout_of(header.type))
        return -EOPNOTSUPP;
    move_body(wire, message);
    if (wire->failed || (uint64_t)wire->used + message->payload.count != header.size)
        return -EBADMSG;
    return header.size;
}

int p9_decode(struct p9_message *message, const void *bytes, size_t length)
{
    struct wire wire = decoder(bytes, length);
    int64_t size = take_fixed_part(&wire, message);

    if (size < 0)
        return (int)size;
    if ((uint64_t)size != length)
        return -EBADMSG;
    if (wire.has_payload)
        message->payload.data = wire.source + wire.used;
    return 0;
}

int p9_decode_head(struct p9_message *message, const void *bytes, size_t length)
{
    struct wire wire = decoder(bytes, length);
    int64_t size = take_fixed_part(&wire, message);

    if (size < 0)
        return (int)size;
    return wire.has_payload ? (int)wire.used : -ENOMSG;
}

static void advance(struct p9_payload *rest, size_t length)
{
    rest->data = (const uint8_t *)rest->data + length;
    rest->count -= (uint32_t)length;
}

static int finish_record(const struct wire *wire, struct p9_payload *rest)
{
    if (wire->failed)
        return -EBADMSG;
    advance(rest, wire->used);
    return 0;
}

size_t p9_encode_entry(const struct p9_entry *entry, bool with_attributes, void *buffer,
                       size_t capacity)
{
    struct wire wire = encoder(buffer, capacity);

    layout_entry(&wire, unconst(entry), with_attributes);
    return wire.failed ? 0 : wire.used;
}

int p9_decode_entry(struct p9_entry *entry, bool with_attributes, struct p9_payload *rest)
{
    struct wire wire = decoder(rest->data, rest->count);

    entry->attributes.valid = 0;
    layout_entry(&wire, entry, with_attributes);
    return finish_record(&wire, rest);
}

size_t p9_encode_export(const struct p9_export *export, void *buffer, size_t capacity)
{
    struct wire wire = encoder(buffer, capacity);

    layout_export(&wire, unconst(export));
    return wire.failed ? 0 : wire.used;
}

int p9_decode_export(struct p9_export *export, struct p9_payload *rest)
{
    struct wire wire = decoder(rest->data, rest->count);

    layout_export(&wire, export);
    return finish_record(&wire, rest);
}

size_t p9_encode_change(const struct p9_change *change, bool with_events, void *buffer,
                        size_t capacity)
{
    struct wire wire = encoder(buffer, capacity);

    layout_change(&wire, unconst(change), with_events);
    return wire.failed ? 0 : wire.used;
}

int p9_decode_change(struct p9_change *change, bool with_events, struct p9_payload *rest)
{
    struct wire wire = decoder(rest->data, rest->count);

    change->events = 0;
    change->move = 0;
    layout_change(&wire, change, with_events);
    return finish_record(&wire, rest);
}

size_t p9_encode_step(const struct p9_message *step, void *buffer, size_t capacity)
{
    struct p9_frame frame;

    return p9_encode(&frame, step, P9_INLINE, buffer, capacity) == 0 ? frame.head.iov_len : 0;
}

int p9_decode_step(struct p9_message *step, struct p9_payload *rest)
{
    struct p9_header header;

    if (p9_peek(&header, rest->data, rest->count, rest->count) != 0)
        return -EBADMSG;
    int error = p9_decode(step, rest->data, header.size);
    if (!error)
        advance(rest, header.size);
    return error;
}

const char *p9_type_name(uint8_t type)
{
    const struct layout *layout = layout_of(type);

    return layout ? layout->name : NULL;
}

bool p9_type_has_fid(uint8_t type)
{
    const struct layout *layout = layout_of(type);

    return layout && layout->starts_with_fid;
}

void p9_describe(const struct p9_message *message, char *text, size_t size)
{
    const char *name = p9_type_name(message->type);
    struct wire wire = {.mode = WIRE_DESCRIBE, .target = (uint8_t *)text, .capacity = size};

    if (name)
        snprintf(text, size, "%s", name);
    else
        snprintf(text, size, "type %u", message->type);
    wire.used = strlen(text);
    put_fixed_part(&wire, message);

    const char *error = message->type == P9_RLERROR ? strerrorname_np((int)message->ecode) : NULL;
    if (error)
        snprintf(text + wire.used, size - wire.used, " (%s)", error);
}
