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
    uint64_t busy_lanes;
    bool ending;
};

/* One request in flight at a time. */
struct lane {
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

static void describe_step(const struct lane *lane, uint8_t type, struct p9_message *request)
{
    struct load *load = lane->load;
    bool creates = load->workload->steps[1] == P9_TLCREATE;

    request->type = type;
    request->fid = type == P9_TWALK ? lane->session->root : lane->fid;
    request->payload = (struct p9_payload){lane->buffer, type == P9_TWRITE ? load->size : 0};
    if (type == P9_TGETATTR) {
        request->getattr_mask = P9_GETATTR_BASIC;
    } else if (type == P9_TWALK) {
        request->walk = (struct p9_twalk){lane->fid, !creates, {p9_string_of("data")}};
    } else if (type == P9_TLOPEN) {
        request->open_flags = load->workload->steps[0] == P9_TWRITE ? P9_OPEN_WRITE : P9_OPEN_READ;
    } else if (type == P9_TLCREATE) {
        request->create =
            (struct p9_tcreate){p9_string_of(lane->name), .mode = 0644,
                                .flags = P9_OPEN_WRITE | P9_OPEN_CREATE, .gid = getegid()};
    } else if (type == P9_TREAD || type == P9_TWRITE) {
        if (creates || load->offset + load->size > SPAN)
            load->offset = 0;
        request->io = (struct p9_io){load->offset, load->size};
        load->offset += load->size;
    }
}

static void submit_step(struct lane *lane)
{
    uint8_t type = lane->load->workload->steps[lane->step];

    describe_step(lane, type, &lane->call.request);
    lane->call.destination = type == P9_TREAD ? lane->buffer : NULL;
    rpc_submit(lane->session->rpc, &lane->call);
}

static void on_reply(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct lane *lane = CONTAINER_OF(call, struct lane, call);
    struct load *load = lane->load;

    if (error)
        die(p9_type_name(call->request.type), error);
    if ((reply->type == P9_RREAD && reply->payload.count != load->size) ||
        (reply->type == P9_RWRITE && reply->count != load->size))
        die("a short read or write", -EIO);
    load->answered++;
    lane->step = (lane->step + 1) % load->workload->step_count;
    if (lane->step > 0 || !load->ending)
        submit_step(lane);
    else if (--load->busy_lanes == 0)
        event_base_loopbreak(load->base);
}

static void on_time_up(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    ((struct load *)context)->ending = true;
}

static void prepare(const struct lane *lane, uint8_t type)
{
    struct p9_message request = {0};

    describe_step(lane, type, &request);
    int error = session_call(lane->session, &request, NULL);
    if (error)
        die(p9_type_name(type), error);
}

static void open_lane(struct lane *lane, struct load *load, struct session *session, size_t index)
{
    *lane = (struct lane){.call.done = on_reply,
                          .load = load,
                          .session = session,
                          .fid = session_take_fid(session),
                          .buffer = malloc(load->size + 1)};
    if (!lane->buffer)
        die("a buffer", -ENOMEM);
    memset(lane->buffer, 'x', load->size);
    snprintf(lane->name, sizeof lane->name, "new-%zu", index);
    if (load->workload->step_count == 1) {
        prepare(lane, P9_TWALK);
        prepare(lane, P9_TLOPEN);
    }
}

static void run(struct load *load)
{
    size_t lane_count = load->connections * load->depth;
    struct session *sessions = calloc(load->connections, sizeof *sessions);
    struct lane *lanes = calloc(lane_count, sizeof *lanes);
    struct timeval duration = clock_timeval(load->milliseconds * MILLISECOND);

    if (!sessions || !lanes)
        die("the connections", -ENOMEM);
    for (size_t i = 0; i < load->connections; i++) {
        if (session_open(&sessions[i], load->base, &load->session) != 0)
            _exit(EXIT_FAILURE);
    }
    for (size_t i = 0; i < lane_count; i++)
        open_lane(&lanes[i], load, &sessions[i / load->depth], i);

    uint64_t start = clock_now();
    load->busy_lanes = lane_count;
    for (size_t i = 0; i < lane_count; i++)
        submit_step(&lanes[i]);
    event_base_once(load->base, -1, EV_TIMEOUT, on_time_up, load, &duration);
    event_base_dispatch(load->base);
    printf("%" PRIu64 " %f\n", load->answered, (double)(clock_now() - start) / (double)SECOND);

    for (size_t i = 0; i < load->connections; i++)
        session_close(&sessions[i]);
    for (size_t i = 0; i < lane_count; i++)
        free(lanes[i].buffer);
    free(lanes);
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
