#include "proto/wire.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static void describe(struct wire *wire, const char *format,
                                                           ...)
{
    size_t room = wire->capacity - wire->used;
    va_list arguments;

    va_start(arguments, format);
    size_t length = (size_t)vsnprintf((char *)wire->target + wire->used, room, format, arguments);
    va_end(arguments);
    wire->used += length < room ? length : room - 1;
}

/* A field without a name is left out. */
void wire_describe_number(struct wire *wire, const char *name, uint64_t value)
{
    if (!name)
        return;
    if (strcmp(name, "mode") == 0 || strcmp(name, "flags") == 0)
        describe(wire, " %s=%#" PRIo64, name, value);
    else if (strcmp(name, "valid") == 0 || strcmp(name, "mask") == 0)
        describe(wire, " %s=%#" PRIx64, name, value);
    else
        describe(wire, " %s=%" PRIu64, name, value);
}

void wire_view(struct wire *wire, const void **data, size_t size)
{
    if (wire->mode == WIRE_DESCRIBE)
        return;
    if (wire->capacity - wire->used < size) {
        wire->failed = true;
        return;
    }
    if (wire->mode == WIRE_DECODE)
        *data = wire->source + wire->used;
    else if (wire->mode == WIRE_ENCODE && size > 0)
        memcpy(wire->target + wire->used, *data, size);
    wire->used += size;
}

void wire_string(struct wire *wire, const char *name, struct p9_string *string)
{
    if (wire->mode == WIRE_DESCRIBE) {
        describe(wire, " %s=\"", name);
        for (size_t i = 0; i < string->length && wire->used + 1 < wire->capacity; i++) {
            unsigned char byte = (unsigned char)string->data[i];
            describe(wire, byte < ' ' || byte == '"' || byte == '\\' ? "\\x%02x" : "%c", byte);
        }
        describe(wire, "\"");
        return;
    }
    const void *data = wire->mode == WIRE_DECODE ? "" : string->data;
    wire_u16(wire, NULL, &string->length);
    wire_view(wire, &data, string->length);
    if (wire->mode == WIRE_DECODE)
        string->data = data;
}
