/* The floor: a one-thread server that answers with canned replies of the right size and touches no
 * file. It waits for requests as ninepind does. Its standard input is the listening socket. */
#include "common/address.h"
#include "common/base.h"
#include "common/busypoll.h"
#include "common/stream.h"
#include "proto/codec.h"
#include "proto/framer.h"

#include <errno.h>
#include <event2/event.h>
#include <stdlib.h>
#include <unistd.h>

struct floor {
    struct event_base *base;
    struct buffer_pool pool;
    uint8_t data[MIB];
};

struct client {
    struct floor *floor;
    struct stream stream;
    struct p9_framer framer;
    struct p9_thresholds thresholds;
    struct event *readable, *writable;
};

static int answer(struct client *client, const struct p9_message *request)
{
    struct p9_message reply = {.type = (uint8_t)(request->type + 1), .tag = request->tag};
    struct p9_frame frame;

    if (request->type == P9_TVERSION)
        reply.version = request->version;
    else if (request->type == P9_TWALK)
        reply.walked.count = request->walk.count;
    else if (request->type == P9_TWRITE)
        reply.count = request->payload.count;
    else if (request->type == P9_TREAD)
        reply.payload = (struct p9_payload){client->floor->data, MIN(request->io.count, 1U << 20)};

    enum p9_placement placement = p9_place(client->thresholds.send, reply.payload.count);
    size_t size = p9_encoded_size(&reply, placement);
    uint8_t *room = stream_reserve(&client->stream, size);
    int error = room ? p9_encode(&frame, &reply, placement, room, size) : -ENOMEM;
    if (error)
        return error;
    stream_commit(&client->stream, size);
    stream_attach(&client->stream, frame.payload.iov_base, frame.payload.iov_len, NULL);
    return 0;
}

static int answer_all(struct client *client)
{
    struct stream *stream = &client->stream;
    int error = stream_receive(stream, 0);

    while (!error) {
        enum p9_framer_status status = p9_framer_next(&client->framer, stream, P9_MSIZE_MAX);
        uint32_t size = client->framer.header.size;
        struct p9_message request;
        if (status == P9_FRAMER_BAD_SIZE)
            return -EMSGSIZE;
        if (status != P9_FRAMER_WHOLE)
            break;
        error = p9_decode(&request, stream_input(stream), size);
        if (!error)
            error = answer(client, &request);
        stream_consume(stream, size);
    }
    stream_rest(stream);
    return error == -EAGAIN ? 0 : error;
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct client *client = context;
    int error = what & EV_READ ? answer_all(client) : 0;

    (void)fd;
    if (!error)
        error = stream_flush(&client->stream);
    if (error == -EAGAIN) {
        event_add(client->writable, NULL);
    } else if (error) {
        event_free(client->readable);
        event_free(client->writable);
        stream_close(&client->stream);
        free(client);
    }
}

static void on_connection(evutil_socket_t listener, short what, void *context)
{
    struct floor *floor = context;
    struct client *client = malloc(sizeof *client);
    int fd = accept(listener, NULL, NULL);

    (void)what;
    if (!client || fd < 0)
        abort();
    *client = (struct client){
        .floor = floor,
        .thresholds = p9_thresholds_for(P9_PAYLOAD_AUTO, socket_tune(fd)),
        .readable = event_new(floor->base, fd, EV_READ | EV_PERSIST, on_ready, client),
        .writable = event_new(floor->base, fd, EV_WRITE, on_ready, client),
    };
    stream_open(&client->stream, fd, fd, &floor->pool);
    event_add(client->readable, NULL);
}

int main(void)
{
    struct floor floor = {.base = event_base_new()};
    struct busypoll busypoll = {.length = BUSYPOLL_DEFAULT_MICROSECONDS * MICROSECOND};

    event_add(event_new(floor.base, STDIN_FILENO, EV_READ | EV_PERSIST, on_connection, &floor),
              NULL);
    while (busypoll_run_once(&busypoll, floor.base) == 0)
        continue;
    return EXIT_FAILURE;
}
