/* A request from its arrival to its reply: its tag, its place in the queues, and Tflush.
 *
 * On the loop, except that an operation's work reads and writes the request that it was given. */
#pragma once

#include "server/auth/credentials.h"
#include "server/fs/attributes.h"
#include "server/session/fid.h"

struct connection;
struct shard;

enum {
    REPLY_FIXED_ROOM = 512, /* for any reply, apart from its payload or a link's target */
    TAG_BUCKETS = 64,
};

/* What a step of an operation returns, unless it is a negative errno. */
enum next {
    NEXT_REPLY,
    NEXT_WORK,  /* run the operation's work, or run it again */
    NEXT_LATER, /* the same, in a few milliseconds */
    NEXT_SLEEP, /* until somebody calls request_proceed */
};

/* A node that work needs the descriptor of. */
struct node_ref {
    struct node *node;
    bool pinned;
};

/* The state of one operation. A chain goes through several. */
struct step {
    const struct operation *operation;
    struct fid *fid, *other_fid, *new_fid; /* all held */
    struct file *file, *other_file;        /* of the first two */
    struct node_ref main, other;
    struct node *restoring, *restoring_in; /* an evicted node that is sought, and where */
    struct lookup_result restored;
    const struct rules *rules;
    struct account *account; /* held */
    struct identity identity;
    struct attribute_options attribute_options;
    uint64_t features;     /* the connection's, for work to read */
    uint32_t room;         /* for the reply's payload; the buffer comes just before the work */
    struct buffer *buffer; /* held */
    struct credentials *credentials; /* of the thread at work */
    int result;
    bool prepared;    /* so finish is due */
    bool changes_fid; /* it has set fid->changing */
    bool has_visited; /* set by an operation with both visit and work, to go on to the work */
    bool shed;        /* cached descriptors have been given up for it */

    /* The operation's own. */
    struct lookup_result found;
    uint64_t progress;
    bool flag;
    void *state;
};

/* The replies of a chain so far, and the requests to come. */
struct chain {
    bool active;
    struct p9_payload rest;
    struct account *caller;
    struct buffer *replies;
    uint32_t used;
};

struct request {
    struct job job;
    struct connection *connection;
    struct step step;
    struct chain chain;
    bool committed; /* too late for Tflush to drop it */
    uint16_t tag;
    uint64_t started;

    /* Private. */
    bool replying;
    struct buffer *bytes;     /* that `in` borrows from, unless that is `copy` */
    struct request *follower; /* a Tflush that waits for this one */
    struct request_queue *queue;
    TAILQ_ENTRY(request) queue_link;
    LIST_ENTRY(request) tag_link;

    /* Not cleared between uses. */
    struct p9_message in, out;
    char name[P9_NAME_MAX + 1], other_name[P9_NAME_MAX + 1];
    char restore_name[P9_NAME_MAX + 1];
    uint8_t
        copy[512]; /* of a small message, which then keeps no large buffer alive while it waits */
};

TAILQ_HEAD(request_queue, request);

/* A connection's requests in flight. */
struct request_table {
    LIST_HEAD(, request) tags[TAG_BUCKETS];
    struct request_queue throttled, parked, sleeping;
    size_t count;
    size_t bytes;       /* of the input buffers that they keep alive */
    size_t chain_bytes; /* of the replies that chains have collected */
};

void request_table_init(struct request_table *table);

/* Holds `bytes`, which may be NULL. The caller fills in `in`, then calls request_start or
 * request_free. */
struct request *request_new(struct connection *connection, struct buffer *bytes);
void request_start(struct request *request, int decode_error, uint64_t now);
void request_free(struct request *request);
void request_free_spares(struct shard *shard);

/* Acts on what a step returned. */
void request_proceed(struct request *request, int next);
/* Puts off work that would add to a congested connection. */
void request_throttle(struct request *request);
/* Sends `out`, or Rlerror, and frees the request. The one way in which a request ends with a reply.
 */
void request_reply(struct request *request, int error);

void request_resume_throttled(struct connection *connection);
void request_retry_parked(struct connection *connection);
/* Drops the requests that have not started. */
void request_cancel_all(struct connection *connection);
