#include "server/handover/saved_connection.h"

#include "server/net/connection.h"
#include "server/net/connection_state.h"

#include <errno.h>

enum connection_field {
    CONNECTION_INPUT_FD = 1,
    CONNECTION_OUTPUT_FD = 2, /* absent if it is the same */
    CONNECTION_UNREAD = 3,
    CONNECTION_UNSENT = 4,
};

/* A write whose payload was being diverted is put together again, as it was on the wire. */
static void save_unread(struct state *state, const struct connection *connection)
{
    const struct p9_message *head = &connection->framer.head;
    const struct stream *stream = &connection->stream;
    size_t start = state_begin(state, CONNECTION_UNREAD);
    uint8_t fixed_part[P9_WRITE_HEAD];
    struct p9_frame frame;

    if (connection->receiving) {
        state_fail(state, p9_encode(&frame, head, P9_SEPARATE, fixed_part, sizeof fixed_part));
        state_append(state, fixed_part, connection->framer.header.size - head->payload.count);
        state_append(state, head->payload.data, head->payload.count - stream->divert_remaining);
    }
    if (stream_available(stream) > 0)
        state_append(state, stream_input(stream), stream_available(stream));
    state_end(state, start);
}

void saved_connection_write(struct state *state, unsigned field, const struct session *session)
{
    const struct connection *connection = connection_of(session->transport);
    const struct stream *stream = &connection->stream;
    size_t start = state_begin(state, field);

    state_put_fd(state, CONNECTION_INPUT_FD, stream->input_fd);
    if (stream->output_fd != stream->input_fd)
        state_put_fd(state, CONNECTION_OUTPUT_FD, stream->output_fd);
    save_unread(state, connection);
    size_t unsent = state_begin(state, CONNECTION_UNSENT);
    for (size_t i = stream->first_segment; i < stream->segment_end; i++)
        state_append(state, stream->segments[i].data, stream->segments[i].length);
    state_end(state, unsent);
    state_end(state, start);
}

struct session *saved_connection_read(const struct record *parent, unsigned field,
                                      struct shard *shard, const struct peer *peer)
{
    struct record saved;

    record_open(&saved, parent, field);
    int input_fd = record_get_fd(&saved, CONNECTION_INPUT_FD);
    int output_fd = record_get_fd(&saved, CONNECTION_OUTPUT_FD);
    struct session *session =
        input_fd < 0
            ? NULL
            : connection_adopt(shard, input_fd, output_fd < 0 ? input_fd : output_fd, peer);
    if (!session) {
        state_fail(saved.state, input_fd < 0 ? -EBADMSG : -ENOMEM);
        return NULL;
    }
    record_take_fd(&saved, CONNECTION_INPUT_FD);
    record_take_fd(&saved, CONNECTION_OUTPUT_FD);
    if (session->state == SESSION_CLOSED)
        return session;
    struct connection *connection = connection_of(session->transport);
    struct state_bytes unread = record_get_bytes(&saved, CONNECTION_UNREAD);
    struct state_bytes unsent = record_get_bytes(&saved, CONNECTION_UNSENT);
    state_fail(saved.state, stream_preload(&connection->stream, unread.data, unread.size));
    state_fail(saved.state, stream_write(&connection->stream, unsent.data, unsent.size));
    connection->has_backlog = true;
    return session;
}
