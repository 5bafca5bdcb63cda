#include "client/rpc/split_io.h"

#include "common/base.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SMALLEST_PIECE = 4096, /* a tiny iounit must not multiply the calls in flight */
};

static void on_piece(struct rpc_call *call, int error, const struct p9_message *reply);

static void send_piece(struct split_io_piece *piece)
{
    struct split_io *io = piece->io;
    uint32_t limit = session_io_size(io->session, io->iounit);
    uint32_t count = (uint32_t)MIN(piece->end - piece->next, limit);

    piece->call = (struct rpc_call){
        .request = {.type = io->type, .fid = io->fid, .io = {io->offset + piece->next, count}},
        .done = on_piece};
    if (io->type == P9_TREAD)
        piece->call.destination = io->data + piece->next;
    else
        piece->call.request.payload = (struct p9_payload){io->data + piece->next, count};
    rpc_submit(io->session->rpc, &piece->call);
}

static void finish(struct split_io *io)
{
    int error = 0;

    for (size_t i = 0; i < io->piece_count; i++) {
        const struct split_io_piece *piece = &io->pieces[i];
        io->moved = piece->next;
        if (piece->next < piece->end) {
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
    bool reading = io->type == P9_TREAD;
    uint32_t count = reading ? reply->payload.count : reply->count;

    piece->next += count;
    if (count == 0) {
        piece->error = reading ? 0 : -EIO;
        return false;
    }
    bool at_end = reading && count < piece->call.request.io.count &&
                  io->offset + piece->next == io->file_size;
    return piece->next < piece->end && !at_end;
}

static void on_piece(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct split_io_piece *piece = CONTAINER_OF(call, struct split_io_piece, call);
    struct split_io *io = piece->io;

    io->sent |= call->sent;
    piece->error = error;
    if (!error && advance(piece, reply)) {
        send_piece(piece);
        return;
    }
    piece->busy = false;
    if (--io->busy_count == 0)
        finish(io);
}

int split_io_submit(struct session *session, struct split_io *io, split_io_done_fn *done)
{
    size_t size = MAX(session_io_size(session, io->iounit), SMALLEST_PIECE);

    if (io->in_order)
        size = MAX(size, io->length);
    size_t count = MAX(1, howmany(io->length, size));
    io->pieces = count == 1 ? &io->only_piece : calloc(count, sizeof *io->pieces);
    if (!io->pieces)
        return -ENOMEM;
    io->session = session;
    io->done = done;
    io->piece_count = io->busy_count = count;
    io->sent = false;
    for (size_t i = 0; i < count; i++) {
        struct split_io_piece *piece = &io->pieces[i];
        piece->io = io;
        piece->next = i * size;
        piece->end = MIN(io->length, piece->next + size);
        piece->busy = true;
        send_piece(piece);
    }
    return 0;
}

void split_io_cancel(struct split_io *io)
{
    for (size_t i = 0; i < io->piece_count; i++) {
        if (io->pieces[i].busy)
            rpc_cancel(io->session->rpc, &io->pieces[i].call);
    }
}
