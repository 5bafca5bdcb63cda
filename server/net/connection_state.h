/* The insides of a connection, for connection.c and for saving one. */
#pragma once

#include "proto/framer.h"
#include "server/session/session.h"

struct connection {
    struct transport transport;
    struct session *session;
    struct job start; /* carries it from the main thread to its shard */
    struct stream stream;
    struct p9_framer framer;
    struct p9_thresholds thresholds;
    struct event *readable, *writable, *hangup_check, *handshake_deadline;
    struct request *receiving; /* a NEW request whose payload is still arriving */
    size_t incoming;   /* the size of a large message that has its memory, until it is a request */
    bool lacks_memory; /* for the large message that is next */
    bool expects_bulk; /* the last message had a separate payload */
    bool has_backlog;  /* whole messages may be waiting in the input buffer */
    bool reading;      /* `readable` is added */
    bool send_blocked; /* `writable` is added */
};

static inline struct connection *connection_of(const struct transport *transport)
{
    return CONTAINER_OF(unconst(transport), struct connection, transport);
}
