/* One connection to a server, from dialling through Tversion and Tattach, and the allocation of its
 * fid numbers.
 *
 * A session belongs to the thread that runs its event base, which it borrows. session_open and
 * session_call run that base, so they must not be used inside its callbacks. */
#pragma once

#include "client/rpc/rpc.h"
#include "client/rpc/ssh.h"
#include "common/address.h"

enum {
    SESSION_PROBLEM_SIZE = SSH_PROBLEM_SIZE,
};

struct session_options {
    struct address address;
    struct ssh_options ssh;
    /* 0 for a first dial. For a later one, how many nanoseconds ssh gets: see ssh_dial. */
    uint64_t redial_timeout;
    /* Optional: connects in place of dial(), for a process that may not make sockets. `address`
     * then only describes the server. Runs on the thread that opens the session. Returns a
     * connected socket, or a negative errno and the cause in `problem`. */
    int (*dial)(void *context, char problem[SESSION_PROBLEM_SIZE]);
    void *dial_context;
    const char *aname; /* borrowed; NULL to connect without attaching */
    uint32_t msize;    /* to offer; 0 for the largest */
    bool plain;        /* do not offer the dialect */
    struct rpc_options rpc;
    /* Under the dialect, sends Tresume (Tsession in version 1) to get `identity`. Without that the
     * session has no P9_FEATURE_ bits; with it they are in identity.features. The server first ends
     * the session whose identity was `previous`, unless that is all zero. */
    bool resumable;
    uint64_t declined_features; /* that it does not offer */
    struct p9_session previous;
    /* Optional: SESSION_PROBLEM_SIZE bytes, which get the message about a failure in place of the
     * log. */
    char *problem;
};

struct session {
    struct event_base *base;
    struct rpc *rpc;
    unsigned dialect; /* its version, or 0 for plain 9P2000.L */
    uint32_t msize;
    /* The calling user's ids as the server knows them. Over ssh they are the remote account's. */
    uint32_t uid, gid;
    uint32_t root; /* the attached fid */
    struct p9_qid root_qid;
    struct p9_session identity; /* zero unless resumable and under the dialect */
    uint64_t identity_asked;    /* by clock_now(); the server took host_time after this */
    uint64_t least_round_trip;  /* of those that session_call has timed, in nanoseconds */

    /* Private. */
    struct ssh_log *ssh_log;
    uint32_t next_fid;
    uint32_t *free_fids;
    size_t free_count, free_capacity;
};

/* How sessions connect that have no `dial` of their own, and with the same results. Without
 * ssh, `login` has this process's ids and a log_fd of -1. */
int session_dial(const struct session_options *options, struct ssh_login *login,
                 char problem[SESSION_PROBLEM_SIZE]);

/* Blocks until attached as the calling user. On failure it logs one line that names the cause,
 * leaves nothing to close and returns a negative errno. */
int session_open(struct session *session, struct event_base *base,
                 const struct session_options *options);
void session_close(struct session *session);
/* Hands an open session to another base, as rpc_move does. */
void session_move(struct session *session, struct event_base *base,
                  const struct rpc_options *options);

/* blocking_call on this session, for a request whose reply has no string and no payload. */
int session_call(struct session *session, const struct p9_message *request,
                 struct p9_message *reply);

/* session_call with a request that does nothing, and for which a server wakes no worker. */
int session_ping(struct session *session);

/* The largest count for a read or write on a fid that was opened with `iounit`. */
uint32_t session_io_size(const struct session *session, uint32_t iounit);

/* An unused fid number. Return it once the server no longer has that fid: after Tclunk, Tremove or
 * a failed Twalk. */
uint32_t session_take_fid(struct session *session);
void session_return_fid(struct session *session, uint32_t fid);
/* Sends Tclunk without waiting, and returns the number when the reply comes. Accepts P9_NOFID. */
void session_clunk(struct session *session, uint32_t fid);
