/* One request, the kernel's or an internal one, from its arrival to its end.
 *
 * A request's code is a series of stages: its kind's `start`, then the `finish` that goes with each
 * thing that it sends. A stage never ends its request. It returns a status to the driver in
 * request.c, which alone does:
 *
 *   DONE, or a negative errno   End it, and answer the kernel with that unless the stage has.
 *   WAITING                     A call in here has arranged for the next stage to run.
 *   RESTART                     Forget the fids and the chain, and run `start` again.
 *
 * So `start` can run any number of times. It begins with checks of what it needs: a connection, a
 * fid, earlier writes. A check returns READY, WAITING or a negative errno, and the stage passes on
 * anything but READY. After a check has waited, or the connection was lost, `start` runs afresh.
 * A check that has done its work without waiting may return RESTART.
 *
 *   NEW -> RUNNING -> ENDING
 *           |  ^                   then runs
 *           +--+ QUEUED, SLEEPING  start
 *           +--+ IN_CHAIN, IN_IO   finish
 *           +--+ AWAITING_NOTICES  finish
 *
 * Answering is apart from ending. A deferred write is answered long before it ends, and so is a
 * request whose caller was killed. */
#pragma once

#include "client/fs/core/handle.h"
#include "client/rpc/chain.h"
#include "client/rpc/split_io.h"

enum {
    REQUEST_MAX_FIDS = 6,
};

/* What stages and checks return, other than a negative errno. */
enum {
    DONE = 0,  /* from a stage */
    READY = 0, /* from a check */
    WAITING = 1,
    RESTART = 2,
};

#define MUST_USE __attribute__((warn_unused_result))

enum request_state {
    REQUEST_NEW,              /* its handler is filling it in */
    REQUEST_RUNNING,          /* one of its stages is on the stack */
    REQUEST_QUEUED,           /* on `queue`, to be started again */
    REQUEST_SLEEPING,         /* likewise, on `timer` */
    REQUEST_IN_CHAIN,         /* `chain` is with the server */
    REQUEST_IN_IO,            /* `io` is with the server */
    REQUEST_AWAITING_NOTICES, /* for the kernel to take in invalidations */
    REQUEST_ENDING,           /* its kind's `ended` is running */
};

struct request;
/* `error` is 0 or a negative errno. Returns a status. */
typedef int request_finish_fn(struct request *request, int error);

struct request_kind {
    size_t size; /* of the struct that begins with the request */
    int (*start)(struct request *request);
    /* Optional. Runs at the end, before an unanswered request gets its error. */
    void (*ended)(struct request *request, int error);
    /* Optional. Answers with what was last known, for a server that is silent, or returns false. */
    bool (*answer_from_memory)(struct request *request);
    /* Optional. Runs when the connection has ended with the request on it. */
    void (*lost)(struct request *request);
    bool changes;   /* it alters files or names on the server */
    bool locks;     /* it takes or drops a lock */
    bool closes;    /* it is part of close(2), so it goes on if its caller stops waiting */
    bool only_once; /* it must not be done twice: see in_doubt */
    bool reopens;   /* it gets a handle its fid, which entries of the pipeline may wait for */
    bool by_handle; /* it uses only open fids, which act for whoever opened them */
};

/* Whether a request is on its inode's list of writes, which later requests wait for. */
enum write_role {
    NOT_A_WRITE,
    A_WRITE,
    AN_ABANDONED_CHANGE, /* until its reply, so that the next change cannot overtake it */
};

/* See pipeline.h. */
enum pipeline_role {
    NOT_PIPELINED,
    MAKES_NAME,   /* in `inode`; `target` is the new file, if the kernel has that already */
    REMOVES_NAME, /* of `source`, in `inode` */
    MOVES_NAME,   /* of `source`, from `inode` to `other`, in place of `target` */
    EXTENDS_FILE, /* `inode`, by a write at its end */
    APPENDS_TO_FILE,
    OVERWRITES_FILE, /* any other write, or a new size that discards nothing */
    SHORTENS_FILE,
    SETS_TIMES,
    SETS_PERMISSIONS, /* the mode or the owner */
    HIDES_CONTENT, /* by a mode with which the owner cannot read the file or enter the directory */
};

struct pipeline_entry {
    enum pipeline_role role;
    bool bypasses;               /* see pipeline_bypass */
    const char *name, *new_name; /* the request's own, or NULL */
    uint64_t sequence;
    uint64_t follows;    /* the entries up to this sequence number must end before it is sent */
    uint64_t sent_epoch; /* of the connection that it was last sent on, or 0 */
    TAILQ_ENTRY(request) link;
};

struct request {
    const struct request_kind *kind;
    enum request_state state;
    struct fs *fs;
    void *token; /* of the kernel's call; NULL once that is answered, and in an internal request */
    struct caller caller;
    /* All held, and all but the first may be NULL. In a rename, the two directories, what is moved
     * and what it replaces. In a link, `source` is what is linked to. */
    struct inode *inode, *other, *source, *target;
    struct handle *handle; /* held, or NULL */
    struct ticket arrival;
    struct ticket ticket; /* of what it last sent */

    /* Across lost connections. */
    bool in_doubt;        /* it was sent on a connection that ended before the reply */
    uint64_t doubt_epoch; /* of that connection */
    uint64_t first_loss;
    bool regains_locks;   /* so it does not wait for that: see check_online */
    bool under_lost_lock; /* see lost_lock.h */

    /* For signals: see interrupt.h. */
    bool signalled;        /* FUSE_INTERRUPT has come */
    bool waits_for_lock;   /* so any signal interrupts it */
    bool has_taken_effect; /* so it runs to its end whatever the signal */
    bool interrupted;      /* it is to end with EINTR, unless the server has carried it out */
    bool abandoned;        /* its caller has stopped waiting */
    uint64_t checked_in_round;
    TAILQ_ENTRY(request) unanswered_link;

    /* For the order of writes: see checks.h. */
    enum write_role write_role;
    TAILQ_ENTRY(request) write_link;
    TAILQ_ENTRY(request) deferred_link;
    uint64_t deferred_sequence;
    struct pipeline_entry pipelined;
    bool has_flushed_mappings, has_cleared_setid; /* see checks.h */

    bool has_asked_for_watch; /* see directory_watch.h */
    bool is_first_open;       /* after ESTALE, the caller's next open is sure to be its retry */

    /* What it waits for. */
    request_finish_fn *finish;
    struct request_queue *queue;
    TAILQ_ENTRY(request) link;
    struct event *timer;
    struct notice_waiter notices;

    /* Of the present start: see steps.h and fid_lookup.h. */
    struct fid *fids[REQUEST_MAX_FIDS];
    unsigned fid_count;
    bool lacks_a_fid;  /* there was no memory for one, so the chain cannot be sent */
    bool is_preparing; /* the chain comes before the request's own, and can be repeated */
    struct inode *watching, *walking, *walking_from; /* held */
    uint64_t watch_token;

    /* These come last, since a new request is zeroed only up to `text`: they are large. */
    char text[P9_NAME_MAX + 1]; /* for a step's string that has no other home */
    struct split_io io;
    struct chain chain;
};

/* Returns 0 or -ENOMEM. */
int requests_open(struct fs *fs);

/* These answer a call that needs no request. */
void call_succeed(const struct call *call);
void call_fail(const struct call *call, int error);

/* Whether it comes from the replay agent, and so must never reach the server. */
bool call_is_agents(const struct call *call);

/* Fails the call with ENAMETOOLONG, and returns true, if the name is longer than P9_NAME_MAX. */
bool call_refuses_name(const struct call *call, const char *name);

/* A zeroed struct of the kind's size. Without memory it answers the call and returns NULL. So it
 * does for the replay agent, whose calls thus have no way to the server. */
void *request_new(const struct call *call, const struct request_kind *kind, struct inode *inode);
/* The same, for a request that holds the handle. The agent has none, but the kernel may write out
 * another's dirty pages in its name. */
void *request_new_on_handle(const struct call *call, const struct request_kind *kind,
                            struct handle *handle);
/* The same, for work of the daemon's own. */
void *request_new_internal(struct fs *fs, const struct request_kind *kind, struct inode *inode);

/* A new request goes to one of these three, after which its maker must not touch it. */
void request_start(struct request *request);
void request_start_soon(struct request *request); /* from the loop, not from inside this call */
void request_refuse(struct request *request, int error);

/* Answers the caller, while the request goes on. Returns false if the kernel has not taken the
 * answer, as when the caller has stopped waiting. What the answer would have handed over, a lookup
 * or a handle, must then be taken back. */
bool request_answer(struct request *request, const struct answer *answer);
void request_answer_data(struct request *request, const void *data, size_t size);

/* These return a status for the stage to return. */

/* Starts the request again after a wake of `queue`, or after a time. Both can fail instead. */
MUST_USE int request_wait(struct request *request, struct request_queue *queue);
MUST_USE int request_sleep(struct request *request, uint64_t nanoseconds);
/* Runs `finish`, with 0 and perhaps at once, when the kernel has taken in the notices so far: those
 * about the pages of the request's inode and, if asked, the others. */
MUST_USE int request_await_notices(struct request *request, bool and_others,
                                   request_finish_fn *finish);

/* The requests start from the loop, not from inside this call. */
void request_wake(struct request_queue *queue);
/* The same for one request, if it waits on that queue. Accepts NULL. */
void request_wake_one(struct request *request, const struct request_queue *queue);
/* The same for all that have yet to be answered, whatever they wait on. */
void request_wake_callers(struct fs *fs);

/* Puts the request among its inode's writes, for later ones to follow, or takes it out. */
void request_enter_writes(struct request *request);
void request_leave_writes(struct request *request);

/* For interrupt.c. */

/* Has the unanswered requests looked at in a while, unless that is due already. */
void request_set_interrupt_timer(struct fs *fs);
/* Ends the request with EINTR as soon as it is known to have had no effect, which may be at once,
 * or else with its result. */
void request_interrupt(struct request *request);
/* The same, but answers the caller now. */
void request_abandon(struct request *request);

/* For steps.c. */

/* Leaves REQUEST_RUNNING for `state`. Returns WAITING. */
MUST_USE int request_suspend(struct request *request, enum request_state state);
/* Returns from `state` to REQUEST_RUNNING, and gives the driver what `stage` returns. */
void request_resume(struct request *request, enum request_state state, request_finish_fn *stage,
                    int error);
/* Tells the cache what came of the chain's Twatch, if it had one. */
void request_end_watch(struct request *request, enum watch_state result);
