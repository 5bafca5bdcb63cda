/* A request from its arrival to its reply: its data, its state, and its session's table of
 * requests. intake.c starts requests and dispatch.c moves them from state to state.
 *
 * Belongs to the session's event loop, except that an operation's work reads and writes `in`,
 * `out`, the names and the step of the request that it was given.
 *
 *   FREE --> NEW --> ACTIVE --> FREE          NEW also goes to FREE if the session closes.
 *                     |  ^
 *                     |  |                    back to ACTIVE when
 *                     +--+-- IN_LINE          its turn comes: see order.h
 *                     +--+-- WORKING          the job finishes
 *                     +--+-- VISITING         every shard has been visited
 *                     +--+-- PACED_OPERATIONS --max-iops lets it go on
 *                     +--+-- PACED_BYTES      --max-rate lets it go on
 *                     +--+-- THROTTLED        the transport is no longer congested
 *                     +--+-- HELD             the session is no longer paused
 *                     +--+-- DELAYED          the retry timer fires
 *                     +--+-- SLEEPING         an operation calls dispatch_wake
 *                     +--+-- FLUSHING         the request that it names has ended
 *                     +--+-- REPLY_DELAYED    the retry timer fires
 *
 * Tflush, Tversion and the end of the session also bring back a request that is IN_LINE, PACED,
 * THROTTLED, HELD, DELAYED, SLEEPING, or WORKING with a job that has not started: see
 * dispatch_cancel. */
#pragma once

#include "common/buffer.h"
#include "server/auth/credentials.h"
#include "server/fs/attributes.h"
#include "server/session/fid.h"

struct operation;
struct session;

enum {
    REPLY_FIXED_ROOM = 512, /* enough for any reply, apart from its payload or a link's target */
    SMALL_REQUEST = 512,
    TAG_BUCKETS = 64,
};

enum request_state {
    REQUEST_FREE,             /* in the pool */
    REQUEST_NEW,              /* the transport's; its payload may still be arriving */
    REQUEST_ACTIVE,           /* the event loop is running its prepare or finish, or replying */
    REQUEST_IN_LINE,          /* it has not started, and waits for earlier changes to end */
    REQUEST_WORKING,          /* its job is the executor's, queued or at work */
    REQUEST_VISITING,         /* its job is passing from shard to shard */
    REQUEST_PACED_OPERATIONS, /* its work waits for a rate: see pacing.h */
    REQUEST_PACED_BYTES,
    REQUEST_THROTTLED,     /* its reply is large, and there is no room for that yet */
    REQUEST_HELD,          /* its work has not begun, and is left to a successor */
    REQUEST_DELAYED,       /* after NEXT_LATER */
    REQUEST_SLEEPING,      /* after NEXT_SLEEP */
    REQUEST_FLUSHING,      /* a Tflush whose reply must follow that of the request that it names */
    REQUEST_REPLY_DELAYED, /* done, but there was no memory to queue the reply */
};

/* See order.h. */
enum order_turn {
    TURN_NONE,
    TURN_SHARED,
    TURN_EXCLUSIVE,
    TURN_KINDS,
};

/* A node whose descriptor the work needs. */
struct node_ref {
    struct node *node; /* held; may be NULL */
    bool pinned;
};

/* An evicted node that is being looked up again: see restore.h. */
struct restore {
    struct node *node;   /* held; NULL if there is none */
    struct node *parent; /* held and pinned */
    struct lookup_result found;
};

/* The state of one operation. A plain request has one step; a Tchain has several, in turn. */
struct step {
    const struct operation *operation;
    struct fid *fid, *other_fid, *new_fid; /* held; each may be NULL */
    struct file *file, *other_file;        /* of the first two, as the step began */
    struct node_ref main, other;
    struct restore restore;
    const struct rules *rules;
    struct account *account; /* held */
    struct identity identity;
    struct attribute_options attribute_options;
    uint64_t features;               /* a copy of the session's, for work to read */
    uint32_t room;                   /* for the reply's payload */
    struct buffer *buffer;           /* held; `room` bytes, allocated just before the work */
    struct credentials *credentials; /* of the thread that runs the work */
    int result;                      /* of the work, and in the end of the step */
    uint32_t transfer; /* the bytes of file data that the work may move; set by prepare */
    size_t shards_visited;
    uint8_t next_rate;  /* the enum rate_kind that it has yet to pass */
    bool is_booked;     /* with that rate */
    bool prepared;      /* prepare has asked for more, so finish must be called */
    bool has_worked;    /* its work has run at least once */
    bool claims_fid;    /* it has set fid->claimed */
    bool has_visited;   /* set by an operation with both visit and work, to go on to the work */
    bool raises_events; /* the request is on its session's list of that name */
    uint8_t emfile_retries;

    /* For the operation to use as it likes. They start zeroed, except that found.fd is -1. */
    struct lookup_result found;
    uint64_t progress;
    bool flag;
    void *state;
};

/* Of a Tchain: the steps to come, and the replies so far. */
struct chain {
    bool active;
    struct p9_payload rest;
    struct account *caller; /* held; NULL if each step acts for its fid's user */
    struct buffer *replies; /* held */
    uint32_t used;          /* of `replies` */

    /* See host_groups.h. */
    bool lacks_host_groups;       /* the caller is to have them, and has none so far */
    uid_t host_uid;               /* whose they are, after id maps */
    struct account *host_account; /* from the look-up's work to its finish */
};

struct request {
    enum request_state state; /* changed only by request_set_state */
    struct session *session;
    struct job job;
    struct step step;
    struct chain chain;
    bool committed; /* it has had an effect, so Tflush must not drop it without a reply */
    enum order_turn turn;
    uint16_t tag;
    uint64_t started;
    struct request *next_flush;      /* a Tflush that waits for this request */
    TAILQ_ENTRY(request) queue_link; /* in the table's queue for its state, if that has one */
    LIST_ENTRY(request) tag_link, raising_link;

    struct buffer *bytes; /* held; what `in` points into, unless that is `copy` */

    /* Private. */
    struct request_table *table;

    /* From here on, not cleared between uses. */
    struct p9_message in, out;
    char name[P9_NAME_MAX + 1], other_name[P9_NAME_MAX + 1];
    char restore_name[P9_NAME_MAX + 1];
    /* A small message is copied, so that it keeps no large input buffer alive while it waits. */
    uint8_t copy[SMALL_REQUEST];
};

TAILQ_HEAD(request_queue, request);

/* A shard's free requests. Starts zeroed. */
struct request_pool {
    LIST_HEAD(, request) spare;
    size_t count;
};

/* A session's requests in flight. */
struct request_table {
    struct session *session;
    struct request_pool *pool;
    LIST_HEAD(, request) tags[TAG_BUCKETS]; /* all that are past NEW */
    struct request_queue in_line, throttled, held, sleeping, paced[RATE_KINDS];
    struct request_queue delayed; /* DELAYED and REPLY_DELAYED */
    size_t count;                 /* of those in `tags` */
    size_t bytes;                 /* of the input buffers that requests keep alive */
    size_t reply_bytes;           /* of the steps' buffers */
    size_t chain_bytes;           /* of the replies that chains have collected */
    size_t turns[TURN_KINDS];     /* how many requests have each kind */
};

void request_pool_empty(struct request_pool *pool);
void request_table_init(struct request_table *table, struct session *session,
                        struct request_pool *pool);

/* Returns a NEW request, or NULL. Holds `bytes`, which may be NULL. The caller fills in `in`, and
 * then calls intake_start or request_free. */
struct request *request_new(struct request_table *table, struct buffer *bytes);
/* For a request that is NEW, or ACTIVE with its step and chain released. Frees its tag too. */
void request_free(struct request *request);

/* Asserts that the diagram allows the change, and keeps the table's lists in step with it. A
 * request that leaves NEW must have its `tag`, which must not be in use. */
void request_set_state(struct request *request, enum request_state state);

static inline bool request_is_paced(const struct request *request)
{
    return request->state == REQUEST_PACED_OPERATIONS || request->state == REQUEST_PACED_BYTES;
}

/* Whether its message, sent anew, would mean the same. Not so if a Tflush waits for it, or if a
 * Tclunk has taken the number of one of its fids. */
bool request_is_repeatable(const struct request *request);

struct request *request_find(const struct request_table *table, uint16_t tag);
