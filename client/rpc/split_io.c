#include "client/rpc/split_io.h"

#include "common/base.h"

#include <errno.h>
#include <stdlib.h>

enum {
    SMALLEST_PIECE = 4096, /* a tiny iounit must not multiply the calls in flight */
};

static void on_piece(struct rpc_call *call, int error, const struct p9_message *reply);

static void send_piece(struct transfer_piece *piece)
{
    struct transfer *transfer = piece->transfer;
    uint32_t limit = session_io_size(transfer->session, transfer->iounit);
    uint32_t count = (uint32_t)MIN(piece->end - piece->next, limit);

    piece->call = (struct rpc_call){.request = {.type = transfer->type,
                                                .fid = transfer->fid,
                                                .io = {transfer->offset + piece->next, count}},
                                    .done = on_piece};
    if (transfer->type == P9_TREAD)
        piece->call.destination = transfer->data + piece->next;
    else
        piece->call.request.payload = (struct p9_payload){transfer->data + piece->next, count};
    rpc_submit(transfer->session->rpc, &piece->call);
}

static void finish(struct transfer *transfer)
{
    int error = 0;

    for (size_t i = 0; i < transfer->piece_count; i++) {
        const struct transfer_piece *piece = &transfer->pieces[i];
        transfer->moved = piece->next;
        if (piece->next < piece->end) {
            error = piece->error;
            break;
        }
    }
    if (transfer->pieces != &transfer->only_piece)
        free(transfer->pieces);
    transfer->done(transfer, error);
}

/* Returns whether the piece has more to move. */
static bool advance(struct transfer_piece *piece, const struct p9_message *reply)
{
    const struct transfer *transfer = piece->transfer;
    bool reading = transfer->type == P9_TREAD;
    uint32_t count = reading ? reply->payload.count : reply->count;

    piece->next += count;
    if (count == 0) {
        piece->error = reading ? 0 : -EIO;
        return false;
    }
    bool at_end = reading && count < piece->call.request.io.count &&
                  transfer->offset + piece->next == transfer->file_size;
    return piece->next < piece->end && !at_end;
}

static void on_piece(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct transfer_piece *piece = CONTAINER_OF(call, struct transfer_piece, call);
    struct transfer *transfer = piece->transfer;

    transfer->sent |= call->sent;
    piece->error = error;
    if (!error && advance(piece, reply)) {
        send_piece(piece);
        return;
    }
    piece->busy = false;
    if (--transfer->busy_count == 0)
        finish(transfer);
}

int transfer_submit(struct session *session, struct transfer *transfer, transfer_done_fn *done)
{
    size_t size = MAX(session_io_size(session, transfer->iounit), SMALLEST_PIECE);

    if (transfer->in_order)
        size = MAX(size, transfer->length);
    size_t count = MAX(1, howmany(transfer->length, size));
    transfer->pieces = count == 1 ? &transfer->only_piece : calloc(count, sizeof *transfer->pieces);
    if (!transfer->pieces)
        return -ENOMEM;
    transfer->session = session;
    transfer->done = done;
    transfer->piece_count = transfer->busy_count = count;
    transfer->sent = false;
    for (size_t i = 0; i < count; i++) {
        struct transfer_piece *piece = &transfer->pieces[i];
        piece->transfer = transfer;
        piece->next = i * size;
        piece->end = MIN(transfer->length, piece->next + size);
        piece->busy = true;
        send_piece(piece);
    }
    return 0;
}

void transfer_cancel(struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->piece_count; i++) {
        if (transfer->pieces[i].busy)
            rpc_cancel(transfer->session->rpc, &transfer->pieces[i].call);
    }
}
