/* Any bytes, as a server's replies to a client that has calls of each kind in flight.
 *
 * The first byte picks the payload mode and whether callbacks submit again, the second the calls
 * that are cancelled, and the third the size of the pieces in which the rest arrives. */
#include "client/rpc/rpc.h"
#include "common/base.h"
#include "proto/codec.h"
#include "t/fuzz/fuzz.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    SETTINGS = 3,
    UNTOUCHED = 0xee,
};

/* Their tags are 1, 2 and so on, but for the last. */
static const struct p9_message requests[] = {
    {P9_TREAD, .io.count = 16},
    {P9_TREAD, .io.count = 700},
    {P9_TREADDIRPLUS, .io.count = 40000},
    {P9_TWRITE, .payload = {"data", 4}},
    {P9_TWALK, .walk = {.count = 1, .names = {{"a", 1}}}},
    {P9_TGETATTR, .fid = 1},
    {P9_TCHAIN, .caller.uid = 1},
    {P9_TCHANGES, .count = 4072},
    {P9_TVERSION, .version = {P9_MSIZE_MIN, {"9P2000.L", 8}}},
};

struct probe {
    struct rpc_call call;
    struct rpc *rpc;
    bool in_flight;
    bool repeats;
};

static size_t room_for(const struct p9_message *request)
{
    return request->type == P9_TREAD || request->type == P9_TREADDIRPLUS ? request->io.count : 0;
}

static void submit(struct probe *probe)
{
    if (probe->call.destination)
        memset(probe->call.destination, UNTOUCHED, room_for(&probe->call.request));
    rpc_submit(probe->rpc, &probe->call);
    probe->in_flight = true;
}

/* What rpc_done_fn promises of a reply. */
static void check_reply(const struct rpc_call *call, const struct p9_message *reply)
{
    struct p9_message step;
    char text[128];

    FUZZ_REQUIRE(reply->type == call->request.type + 1);
    FUZZ_REQUIRE(reply->type != P9_RWRITE || reply->count <= call->request.payload.count);
    FUZZ_REQUIRE(reply->type != P9_RWALK || reply->walked.count <= call->request.walk.count);
    FUZZ_REQUIRE(reply->type != P9_RCHANGES || reply->payload.count <= call->request.count);
    FUZZ_REQUIRE(!call->destination || (reply->payload.data == call->destination &&
                                        reply->payload.count <= room_for(&call->request)));
    p9_describe(reply, text, sizeof text);
    for (struct p9_payload rest = reply->payload; p9_decode_step(&step, &rest) == 0;)
        p9_describe(&step, text, sizeof text);
}

static void on_done(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct probe *probe = CONTAINER_OF(call, struct probe, call);
    size_t filled = reply ? reply->payload.count : 0;
    size_t room = room_for(&call->request);

    FUZZ_REQUIRE(probe->in_flight && !error == !!reply && error <= 0 && error >= -EHWPOISON);
    probe->in_flight = false;
    if (reply)
        check_reply(call, reply);
    /* A connection may end in the middle of a payload. */
    if (error == -ENOTCONN)
        return;
    if (filled < room) {
        const uint8_t *spare = (const uint8_t *)call->destination + filled;
        FUZZ_REQUIRE(*spare == UNTOUCHED && memcmp(spare, spare + 1, room - filled - 1) == 0);
    }
    if (probe->repeats)
        submit(probe);
}

static void converse(struct event_base *base, int peer, const uint8_t *data, size_t size,
                     size_t piece)
{
    char ignored[4096];

    for (size_t at = 0; at < size; at += piece) {
        event_base_loop(base, EVLOOP_NONBLOCK);
        while (recv(peer, ignored, sizeof ignored, 0) > 0)
            continue;
        if (send(peer, data + at, MIN(piece, size - at), MSG_NOSIGNAL) < 0)
            break;
    }
    event_base_loop(base, EVLOOP_NONBLOCK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct probe probes[ARRAY_LENGTH(requests)];
    int ends[2];

    if (size < SETTINGS)
        return 0;
    FUZZ_REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    struct event_base *base = event_base_new();
    struct rpc *rpc =
        rpc_new(base, ends[0], &(struct rpc_options){.payload = (data[0] & 0x7f) % 3});
    for (size_t i = 0; i < ARRAY_LENGTH(probes); i++) {
        size_t room = room_for(&requests[i]);
        probes[i] = (struct probe){{requests[i], room ? malloc(room) : NULL, .done = on_done},
                                   rpc,
                                   .repeats = data[0] & 0x80};
        submit(&probes[i]);
        if (data[1] >> i & 1)
            rpc_cancel(rpc, &probes[i].call);
    }
    converse(base, ends[1], data + SETTINGS, size - SETTINGS, data[2] ? data[2] : size);
    rpc_free(rpc);
    for (size_t i = 0; i < ARRAY_LENGTH(probes); i++) {
        FUZZ_REQUIRE(!probes[i].in_flight);
        free(probes[i].call.destination);
    }
    event_base_free(base);
    close(ends[1]);
    return 0;
}
