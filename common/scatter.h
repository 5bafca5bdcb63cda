/* A run of bytes that lies scattered over somebody else's memory, such as a guest's pages.
 *
 * The owner of that memory may want it back while I/O is still under way. scatter_detach then moves
 * the bytes into a buffer of ours, unnoticed by whoever uses the scatter. For that to work, users
 * keep a position and never an address: what scatter_slice gives is good for one system call.
 *
 * A scatter is counted, and belongs to one thread. */
#pragma once

#include "common/buffer.h"

#include <stdbool.h>
#include <sys/uio.h>

struct scatter {
    unsigned references;
    size_t size;
    struct buffer *copy; /* has the bytes once it is detached; else NULL */
    size_t count;
    struct iovec vectors[];
};

/* A place in a scatter. Whoever keeps one holds the scatter, or knows that another does. */
struct scatter_position {
    struct scatter *scatter;
    size_t offset;
};

/* With one reference, or NULL. It copies the vectors, and borrows what they point to. */
struct scatter *scatter_new(const struct iovec *vectors, size_t count);
/* These two accept NULL. */
struct scatter *scatter_hold(struct scatter *scatter);
void scatter_release(struct scatter *scatter);

static inline struct scatter_position scatter_advance(struct scatter_position position, size_t by)
{
    return (struct scatter_position){position.scatter, position.offset + by};
}

/* In the next three, the `length` bytes must lie within the scatter. */

/* Describes `*length` bytes in at most `room` vectors, and returns their number. If that is too few
 * for all, it lowers `*length`. */
size_t scatter_slice(struct scatter_position from, size_t *length, struct iovec *vectors,
                     size_t room);
void scatter_read(struct scatter_position from, void *to, size_t length);
void scatter_write(struct scatter_position to, const void *from, size_t length);

/* From now on the borrowed memory is left alone. May be repeated. Returns false without memory. */
bool scatter_detach(struct scatter *scatter, struct buffer_pool *pool);
/* If it is detached, copies its first `length` bytes to where its vectors point. */
void scatter_write_back(const struct scatter *scatter, size_t length);
