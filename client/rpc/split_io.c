#include "client/rpc/split_io.h"

#include "client/rpc/reply.h"
#include "common/base.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SMALLEST_PIECE = 4096, /* or a tiny iounit would put thousands of calls in flight */
};

static void send_piece(struct split_io_piece *piece)
{
    struct split_io *io = piece->io;

    rpc_call_prepare_io(&piece->call, io->type, io->fid, piece->rest,
                        session_io_size(io->session, io->iounit));
    piece->call.pages = scatter_advance(io->pages, (size_t)(piece->rest.offset - io->offset));
    rpc_submit(io->session->rpc, &piece->call);
}

static void finish(struct split_io *io)
{
    int error = 0;

    for (size_t i = 0; i < io->piece_count; i++) {
        const struct split_io_piece *piece = &io->pieces[i];
        io->moved = (size_t)(piece->rest.offset - io->offset);
        if (piece->rest.length > 0) {
            error = piece->error;
            break;
        }
    }
    if (io->pieces != &io->only_piece)
        free(io->pieces);
    io->done(io, error);
}

/* Returns whether the piece has more to move. */
static bool advance(struct split_io_piece *piece, const struct p9_message *reply)
{
    const struct split_io *io = piece->io;
    bool writing = io->type != P9_TREAD;
    uint32_t count = rpc_reply_io_count(reply);
    enum io_progress progress = io_range_advance(&piece->rest, count, writing);

    if (progress == IO_STALLED)
        piece->error = -EIO;
    /* Saves the round trip for the empty Rread that would confirm it. */
    bool at_end_of_file =
        !writing && count < piece->call.request.io.count && piece->rest.offset == io->file_size;
    return progress == IO_SHORT && !at_end_of_file;
}

static void on_piece(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct split_io_piece *piece = CONTAINER_OF(call, struct split_io_piece, call);
    struct split_io *io = piece->io;
    bool more = false;

    io->sent |= call->sent;
    piece->error = error;
    if (!error)
        more = advance(piece, reply);
    if (more)
        send_piece(piece);
    else if (--io->pieces_in_flight == 0)
        finish(io);
}

int split_io_submit(struct session *session, struct split_io *io, split_io_done_fn *done)
{
    size_t size = MAX(session_io_size(session, io->iounit), SMALLEST_PIECE);

    /* The watchdog hears nothing of a Twrite until all of it has crossed the link. */
    if (io->type == P9_TWRITE)
        size = MIN(size, window_piece_size(rpc_window(session->rpc, WINDOW_WRITES)));
    if (io->in_order)
        size = MAX(size, io->length);
    size_t count = MAX(1, howmany(io->length, size));
    io->pieces = count == 1 ? &io->only_piece : calloc(count, sizeof *io->pieces);
    if (!io->pieces)
        return -ENOMEM;
    io->session = session;
    io->done = done;
    io->piece_count = io->pieces_in_flight = count;
    io->sent = false;
    for (size_t i = 0; i < count; i++) {
        struct split_io_piece *piece = &io->pieces[i];
        size_t start = i * size;
        *piece = (struct split_io_piece){
            .call.done = on_piece,
            .io = io,
            .rest = {io->offset + start, io->data ? io->data + start : NULL,
                     MIN(size, io->length - start)},
        };
        send_piece(piece);
    }
    return 0;
}

void split_io_cancel(struct split_io *io)
{
    for (size_t i = 0; i < io->piece_count; i++) {
        if (io->pieces[i].call.state != RPC_CALL_IDLE)
            rpc_cancel(io->session->rpc, &io->pieces[i].call);
    }
}

bool split_io_starts_with(const struct split_io *io, struct p9_payload sample)
{
    char start[SPLIT_IO_SAMPLE];
    size_t size = MIN(MIN(sample.count, io->length), sizeof start);

    if (io->pages.scatter)
        scatter_read(io->pages, start, size);
    return size > 0 && memcmp(io->pages.scatter ? (void *)start : io->data, sample.data, size) == 0;
}
