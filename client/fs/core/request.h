/* One request of the kernel, or one errand of our own, from its arrival to its answer.
 *
 * Each kind has a start function that can be run any number of times. It checks what it needs (a
 * connection, a fid, earlier writes), and where something is lacking the check sees to it, has the
 * request started again later, and returns false or NULL. The check may also have ended the
 * request, so the caller must return at once; it may still store the result in the request, whose
 * memory lasts until the next one ends. With all in place, start builds a chain and sends it.
 * Losing the connection is just one more reason to start again. */
#pragma once

#include "client/fs/cache/inode.h"
#include "client/rpc/chain.h"
#include "client/rpc/split_io.h"

enum {
    REQUEST_MAX_FIDS = 6,
};

/* Whom a request acts for. */
struct caller {
    uint32_t uid, gid;
    pid_t pid;
    bool complete; /* the groups have been fetched */
    uint16_t group_count;
    uint32_t *groups; /* as on the wire */
};

struct request;
typedef void request_finish_fn(struct request *request, int error);

struct request_kind {
    size_t size; /* of the struct that begins with the request */
    void (*start)(struct request *request);
    /* Optional. Runs in request_end, before an unanswered request gets its error. */
    void (*ended)(struct request *request, int error);
    /* Optional. Answers with what was last known, for a server that is silent, or returns false. */
    bool (*answer_from_memory)(struct request *request);
    /* Optional. Runs when the connection has ended with the request on it. */
    void (*lost)(struct request *request);
    bool changes;   /* it alters files or names on the server */
    bool locks;     /* it takes or drops a lock */
    bool closes;    /* it is part of close(2), so it goes on if its caller stops waiting */
    bool only_once; /* it must not be done twice: see in_doubt */
    bool by_handle; /* it uses only open fids, which act for whoever opened them */
};

struct request {
    const struct request_kind *kind;
    struct mount *mount;
    fuse_req_t kernel; /* NULL once answered */
    struct caller caller;
    struct inode *inode, *other, *source, *target; /* all held; the last three may be NULL */
    struct handle *handle;                         /* held, or NULL */
    uint64_t arrived;
    uint64_t asked;       /* when its last chain was sent: the answer is no older than that */
    bool in_doubt;        /* it was sent on a connection that ended before the answer */
    uint64_t doubt_epoch; /* of that connection */
    bool waits_for_lock;  /* so any signal interrupts it */
    bool regains_locks;   /* so it does not wait for that: see request_is_online */
    bool under_lost_lock; /* see lost_lock.h */
    bool is_first_open;   /* after ESTALE, the caller's next open is sure to be its retry */
    bool is_past_recall;  /* it has taken effect, so it runs to its end whatever the signal */
    bool abandoned;       /* its caller has stopped waiting */
    TAILQ_ENTRY(request) write_link;
    TAILQ_ENTRY(request) deferred_link;
    uint64_t deferred_at;

    /* For interrupt.c. */
    TAILQ_ENTRY(request) awaited_link;
    uint64_t checked_in_round;
    bool signalled;

    /* For this module, fid_lookup.c and watch.c. */
    request_finish_fn *finish;
    struct request_queue *queue;
    TAILQ_ENTRY(request) link;
    struct event *timer;
    struct notice_waiter notices;
    enum {
        REQUEST_IDLE,
        REQUEST_CHAIN,
        REQUEST_TRANSFER,
        REQUEST_NOTICES
    } flight;
    bool interrupted, preparing;
    bool among_writes;
    bool holds_back; /* it is among the writes only because it was abandoned in flight */
    bool has_flushed_mappings;
    uint64_t first_loss;
    struct fid *fids[REQUEST_MAX_FIDS];
    unsigned fid_count;
    struct inode *watching, *walking, *walking_from; /* held */

    /* Not cleared at first, for their size. */
    char text[P9_NAME_MAX + 1]; /* for a step's string that has no other home */
    struct split_io transfer;
    struct chain chain;
};

/* A zeroed struct of the kind's size. Without memory it answers the kernel and returns NULL. */
void *request_new(fuse_req_t kernel, const struct request_kind *kind, fuse_ino_t id);
/* The same for an errand. */
void *request_new_internal(struct mount *mount, const struct request_kind *kind,
                           struct inode *inode);
/* Lets go of the fids and the chain of an earlier start, and starts. */
void request_start(struct request *request);
/* The same, from the loop. */
void request_start_soon(struct request *request);
/* Ends the request with EINTR as soon as it is known to have had no effect, or with its result. */
void request_interrupt(struct request *request);
/* As request_interrupt, but answers the caller now. */
void request_abandon(struct request *request);
/* Ends the request, first answering with `error`, which may be 0, if nobody has. */
void request_end(struct request *request, int error);
/* Copies a name from the kernel, or ends the request and returns false. */
bool request_keep_name(struct request *request, char kept[P9_NAME_MAX + 1], const char *name);

/* Checks, as described above. */

/* The link is up, and the locks of the last connection have been regained or given up. This also
 * fails a change that a lost connection or a lost lock has made unsafe. */
bool request_is_online(struct request *request);
/* The writes to `inode`, which may be NULL, that arrived before the request have finished. */
bool request_follows_writes(struct request *request, struct inode *inode);
/* The writes, to any file, that had been acknowledged when the request arrived have finished. */
bool request_follows_deferred_writes(struct request *request);
/* The kernel has sent the pages of the request's inode that shared mappings had dirtied. They then
 * count as writes that arrived before the request. */
bool request_follows_mappings(struct request *request);
/* A fid that is the request's until it starts again or ends. */
struct fid *request_new_fid(struct request *request);
struct fid *request_hold_fid(struct request *request, struct fid *fid);

/* Has the request started again after a wake of `queue`, or after a time. */
void request_wait(struct request *request, struct request_queue *queue);
void request_sleep(struct request *request, uint64_t nanoseconds);
/* The requests start from the loop, not from inside this call. */
void request_wake(struct request_queue *queue);
void request_run_queue(evutil_socket_t fd, short what, void *mount);

/* Puts the request among its inode's writes, for later ones to follow, or takes it out. */
void request_enter_writes(struct request *request);
void request_leave_writes(struct request *request);

struct p9_message *request_step(struct request *request, uint8_t type, const struct fid *fid);
void request_step_getattr(struct request *request, const struct fid *fid);
/* Adds a walk to a new fid, which it returns; a NULL name clones. A check, as described above. */
struct fid *request_step_walk(struct request *request, const struct fid *from, const char *name);
/* Sends the steps or, having been filled in, the transfer. `finish` must end the request, start it
 * again or send more; it never sees a lost connection. */
void request_send(struct request *request, request_finish_fn *finish);
void request_transfer(struct request *request, request_finish_fn *finish);

/* Calls `finish`, with 0 and perhaps at once, when the kernel has had the notices so far: those
 * about the pages of the request's inode, or all. */
void request_await_pages(struct request *request, request_finish_fn *finish);
void request_await_notices(struct request *request, request_finish_fn *finish);

/* For `finish`: the reply to the first step of that type, if it succeeded. */
const struct p9_message *request_reply(const struct request *request, uint8_t type);
const struct p9_attributes *request_attributes(const struct request *request,
                                               const struct fid *fid);

/* The request's caller, with its groups where the server wants them. */
const struct caller *request_caller(struct request *request);
/* By its own group or a supplementary one. */
bool request_caller_is_in(struct request *request, uint32_t gid);
/* Returns 0 or -ENOMEM. */
int caller_copy(struct caller *copy, const struct caller *caller);
