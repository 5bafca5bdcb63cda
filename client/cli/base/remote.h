/* A session as the commands use it: calls that cannot wait for ever, and an orderly stop.
 *
 * The program has one thread. The blocking functions run the event loop, so callbacks must not use
 * them, and other calls make progress while they wait. */
#pragma once

#include "client/rpc/session.h"
#include "common/buffer.h"

#include <limits.h>

struct remote {
    struct session session;
    struct buffer_pool pool;
    /* The signal that was caught: start nothing new, and clean up. A second one hangs up. */
    int signal;
    /* Optional, and called a few times a second while the loop runs. */
    void (*tick)(void *context);
    void *tick_context;

    /* Private. */
    struct event_base *base;
    struct event *ticker, *signals[3];
    uint64_t silent_ticks, tick_limit;
    size_t in_flight;
};

struct remote_call;
/* As rpc_done_fn, but a short Rwalk is an error. */
typedef void remote_done_fn(struct remote_call *call, int error, const struct p9_message *reply);

/* Made by the caller, inside a larger struct. Only rpc.destination is the caller's to set. */
struct remote_call {
    struct rpc_call rpc;
    struct remote *remote;
    remote_done_fn *done;
};

/* Hangs up on a server that owes replies and sends none for `timeout` seconds, unless that is 0.
 * Logs a failure. remote_close is due either way, and first waits for the calls in flight. */
int remote_open(struct remote *remote, const struct session_options *options, uint64_t timeout);
void remote_close(struct remote *remote);
/* Makes SIGINT, SIGTERM and SIGHUP set `signal`. That happens only while the loop runs, so it is
 * not for a command that may block on its output. Logs a failure. */
int remote_catch_signals(struct remote *remote);

/* Runs one pass of the loop. */
void remote_step(struct remote *remote);
/* Whether a signal or the end of the connection makes further work pointless. */
bool remote_stopping(const struct remote *remote);
/* Words for a negative errno that came from a call. */
const char *remote_strerror(const struct remote *remote, int error);

void remote_submit(struct remote *remote, struct remote_call *call,
                   const struct p9_message *request, remote_done_fn *done);
/* A Twalk to a new fid, which it stores in `to`: by one name, or a clone if `name` is empty. The
 * fid is to be clunked if the walk succeeds, and is given back by itself if not. */
struct p9_message remote_walk_request(struct remote *remote, uint32_t from, const char *name,
                                      uint32_t *to);
/* Clunks without waiting. Accepts P9_NOFID. */
void remote_clunk(struct remote *remote, uint32_t fid);

/* These block. `reply` may be NULL, and its strings are not kept; a payload goes to `destination`.
 * remote_walk leaves P9_NOFID in `to` on failure. */
int remote_call(struct remote *remote, const struct p9_message *request, struct p9_message *reply,
                void *destination);
int remote_walk(struct remote *remote, uint32_t from, const char *name, uint32_t *to);
int remote_getattr(struct remote *remote, uint32_t fid, struct p9_attributes *attributes);
int remote_readlink(struct remote *remote, uint32_t fid, char target[PATH_MAX]);

/* Copies the target in an Rreadlink, if it is one that a symbolic link can have. */
int remote_link_target(const struct p9_message *reply, char target[PATH_MAX]);
