/* Keeps requests in flight on a 9P2000.L server, and prints how many it answered and the seconds
 * that took. The export must hold "data", a file of SPAN bytes. Any error or short count is fatal.
 */
#include "client/rpc/session.h"
#include "common/base.h"
#include "common/log.h"
#include "common/value.h"
#include "proto/codec.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SPAN (16 * MIB)

enum {
    MOST_STEPS = 4
};

/* Requests that follow each other, over and over. */
struct workload {
    const char *name;
    unsigned step_count;
    uint8_t steps[MOST_STEPS];
};

static const struct workload workloads[] = {
    {"getattr", 1, {P9_TGETATTR}},
    {"read", 1, {P9_TREAD}},
    {"write", 1, {P9_TWRITE}},
    {"open", 4, {P9_TWALK, P9_TLOPEN, P9_TREAD, P9_TCLUNK}},
    {"create", 4, {P9_TWALK, P9_TLCREATE, P9_TWRITE, P9_TREMOVE}},
};

struct load {
    struct session_options session;
    const struct workload *workload;
    uint32_t size;
    uint64_t depth, connections, milliseconds;

    struct event_base *base;
    uint64_t offset;
    uint64_t answered;
    uint64_t busy_slots;
    bool ending;
};

/* One request in flight at a time. */
struct slot {
    struct rpc_call call;
    struct load *load;
    struct session *session;
    uint32_t fid;
    unsigned step;
    char name[32];
    void *buffer;
};

static _Noreturn void die(const char *what, int error)
{
    log_line("%s: %s", what, strerror(-error));
    _exit(EXIT_FAILURE);
}

static void describe_step(const struct slot *slot, uint8_t type, struct p9_message *request)
{
    struct load *load = slot->load;
    bool creates = load->workload->steps[1] == P9_TLCREATE;

    request->type = type;
    request->fid = type == P9_TWALK ? slot->session->root : slot->fid;
    request->payload = (struct p9_payload){slot->buffer, type == P9_TWRITE ? load->size : 0};
    if (type == P9_TGETATTR) {
        request->getattr_mask = P9_GETATTR_BASIC;
    } else if (type == P9_TWALK) {
        request->walk = (struct p9_twalk){slot->fid, !creates, {p9_string_of("data")}};
    } else if (type == P9_TLOPEN) {
        request->open_flags = load->workload->steps[0] == P9_TWRITE ? P9_OPEN_WRITE : P9_OPEN_READ;
    } else if (type == P9_TLCREATE) {
        request->create =
            (struct p9_tcreate){p9_string_of(slot->name), .mode = 0644,
                                .flags = P9_OPEN_WRITE | P9_OPEN_CREATE, .gid = getegid()};
    } else if (type == P9_TREAD || type == P9_TWRITE) {
        if (creates || load->offset + load->size > SPAN)
            load->offset = 0;
        request->io = (struct p9_io){load->offset, load->size};
        load->offset += load->size;
    }
}

static void submit_step(struct slot *slot)
{
    uint8_t type = slot->load->workload->steps[slot->step];

    describe_step(slot, type, &slot->call.request);
    slot->call.destination = type == P9_TREAD ? slot->buffer : NULL;
    rpc_submit(slot->session->rpc, &slot->call);
}

static void on_reply(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct slot *slot = CONTAINER_OF(call, struct slot, call);
    struct load *load = slot->load;

    if (error)
        die(p9_type_name(call->request.type), error);
    if ((reply->type == P9_RREAD && reply->payload.count != load->size) ||
        (reply->type == P9_RWRITE && reply->count != load->size))
        die("a short read or write", -EIO);
    load->answered++;
    slot->step = (slot->step + 1) % load->workload->step_count;
    if (slot->step > 0 || !load->ending)
        submit_step(slot);
    else if (--load->busy_slots == 0)
        event_base_loopbreak(load->base);
}

static void on_time_up(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    ((struct load *)context)->ending = true;
}

static void prepare(const struct slot *slot, uint8_t type)
{
    struct p9_message request = {0};

    describe_step(slot, type, &request);
    int error = session_call(slot->session, &request, NULL);
    if (error)
        die(p9_type_name(type), error);
}

static void open_slot(struct slot *slot, struct load *load, struct session *session, size_t index)
{
    *slot = (struct slot){.call.done = on_reply,
                          .load = load,
                          .session = session,
                          .fid = session_take_fid(session),
                          .buffer = malloc(load->size + 1)};
    if (!slot->buffer)
        die("a buffer", -ENOMEM);
    memset(slot->buffer, 'x', load->size);
    snprintf(slot->name, sizeof slot->name, "new-%zu", index);
    if (load->workload->step_count == 1) {
        prepare(slot, P9_TWALK);
        prepare(slot, P9_TLOPEN);
    }
}

static void run(struct load *load)
{
    size_t slot_count = load->connections * load->depth;
    struct session *sessions = calloc(load->connections, sizeof *sessions);
    struct slot *slots = calloc(slot_count, sizeof *slots);
    struct timeval duration = clock_timeval(load->milliseconds * MILLISECOND);

    if (!sessions || !slots)
        die("the connections", -ENOMEM);
    for (size_t i = 0; i < load->connections; i++) {
        if (session_open(&sessions[i], load->base, &load->session) != 0)
            _exit(EXIT_FAILURE);
    }
    for (size_t i = 0; i < slot_count; i++)
        open_slot(&slots[i], load, &sessions[i / load->depth], i);

    uint64_t start = clock_now();
    load->busy_slots = slot_count;
    for (size_t i = 0; i < slot_count; i++)
        submit_step(&slots[i]);
    event_base_once(load->base, -1, EV_TIMEOUT, on_time_up, load, &duration);
    event_base_dispatch(load->base);
    printf("%" PRIu64 " %f\n", load->answered, (double)(clock_now() - start) / (double)SECOND);

    for (size_t i = 0; i < load->connections; i++)
        session_close(&sessions[i]);
    for (size_t i = 0; i < slot_count; i++)
        free(slots[i].buffer);
    free(slots);
    free(sessions);
}

static bool parse(struct load *load, char *const word[])
{
    const char *problem;
    uint64_t size;
    uint64_t msize;

    for (size_t i = 0; i < ARRAY_LENGTH(workloads); i++) {
        if (strcmp(word[2], workloads[i].name) == 0)
            load->workload = &workloads[i];
    }
    if (address_parse(&load->session.address, word[0], ADDRESS_TO_DIAL, &problem) != 0 ||
        value_parse_number(word[3], MIB, &size) != 0 ||
        value_parse_number(word[4], UINT16_MAX, &load->depth) != 0 ||
        value_parse_number(word[5], UINT16_MAX, &load->connections) != 0 ||
        value_parse_number(word[6], P9_MSIZE_MAX, &msize) != 0 ||
        p9_payload_mode_parse(word[7], &load->session.rpc.payload) != 0 ||
        value_parse_number(word[8], UINT32_MAX, &load->milliseconds) != 0)
        return false;
    load->session.aname = word[1];
    load->session.msize = (uint32_t)msize;
    load->size = (uint32_t)size;
    return load->workload && load->depth > 0 && load->connections > 0;
}

int main(int argc, char *argv[])
{
    struct load load = {.session.plain = true};

    if (argc != 10 || !parse(&load, argv + 1)) {
        log_line("usage: load ADDR ANAME getattr|read|write|open|create BYTES DEPTH CONNECTIONS "
                 "MSIZE auto|inline|separate MILLISECONDS");
        return EXIT_USAGE;
    }
    load.base = event_base_new();
    if (!load.base)
        die("an event loop", -ENOMEM);
    run(&load);
    event_base_free(load.base);
    return EXIT_SUCCESS;
}
