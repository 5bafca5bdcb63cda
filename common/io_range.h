/* The part of a read or write that is still to do, and the rule for going on after a short count.
 *
 * read(2), write(2), Tread and Twrite may all move fewer bytes than they were asked to. A range is
 * a plain value that borrows its data, and may be used by any thread. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct io_range {
    uint64_t offset; /* in the file */
    uint8_t *data;   /* NULL if its user keeps track of where the bytes are */
    size_t length;
};

enum io_progress {
    IO_COMPLETE,    /* nothing is left */
    IO_SHORT,       /* ask again for the rest */
    IO_END_OF_FILE, /* a read returned no bytes */
    IO_STALLED,     /* a write took no bytes: an error, since asking again could loop for ever */
};

/* Takes the `count` bytes that one read or write has moved off the front of the range. */
static inline enum io_progress io_range_advance(struct io_range *range, size_t count, bool writing)
{
    assert(count <= range->length);
    if (count == 0)
        return writing ? IO_STALLED : IO_END_OF_FILE;
    range->offset += count;
    if (range->data)
        range->data += count;
    range->length -= count;
    return range->length > 0 ? IO_SHORT : IO_COMPLETE;
}
