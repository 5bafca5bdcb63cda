/* A read or write of any length. It is split into pieces that fit msize and iounit, the pieces are
 * sent together, and each is continued after a short count.
 *
 * A split_io belongs to the thread of its session. It and its data are borrowed from
 * split_io_submit until the callback, which follows the rules of rpc.h. */
#pragma once

#include "client/rpc/session.h"

enum {
    SPLIT_IO_SAMPLE = 256, /* the most that split_io_starts_with compares */
};

struct split_io;

/* `error` is why fewer than `length` bytes were moved, or 0 if that was the end of the file. */
typedef void split_io_done_fn(struct split_io *io, int error);

struct split_io_piece {
    struct rpc_call call;
    struct split_io *io;
    struct io_range rest; /* what the piece has not yet moved */
    int error;
};

struct split_io {
    uint8_t type; /* P9_TREAD, P9_TWRITE or P9_TAPPEND */
    uint32_t fid, iounit;
    uint64_t offset;
    uint8_t *data;
    struct scatter_position pages; /* has the data, if that is NULL */
    size_t length;
    uint64_t file_size; /* a short read that ends here is the end of the file */
    bool in_order;      /* one piece at a time, as appends need */

    /* For the callback. */
    size_t moved; /* bytes from the start of the data, up to the first gap */
    bool sent;    /* some of it may have reached the server */

    /* Private. */
    struct session *session;
    split_io_done_fn *done;
    struct split_io_piece *pieces, only_piece;
    size_t piece_count, pieces_in_flight;
};

/* Returns 0, or -ENOMEM and makes no callback. */
int split_io_submit(struct session *session, struct split_io *io, split_io_done_fn *done);
/* As rpc_cancel, for each piece. */
void split_io_cancel(struct split_io *io);

/* For a write: whether its data and `sample`, which is not empty, agree as far as both go. */
bool split_io_starts_with(const struct split_io *io, struct p9_payload sample);
