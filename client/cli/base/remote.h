/* A session as the commands use it: with its event loop, the --timeout, signals that stop it in an
 * orderly way, and error messages for people.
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
    /* The signal that was caught, or 0. Once it is set, start nothing new and clean up. A second
     * signal aborts the connection. */
    int signal;
    /* Optional, and called a few times a second while the loop runs. */
    void (*tick)(void *context);
    void *tick_context;

    /* Private. */
    struct event_base *base;
    struct event *ticker, *signals[3];
    uint64_t timeout; /* in nanoseconds, or WATCHDOG_NEVER */
};

struct remote_call;
/* As rpc_done_fn. A Twalk has been through walk_finish, and the fid number of a Tclunk or Tremove
 * has been freed. */
typedef void remote_done_fn(struct remote_call *call, int error, const struct p9_message *reply);

/* An asynchronous call. The caller makes it zeroed, inside a larger struct, and it is borrowed
 * until the callback. */
struct remote_call {
    struct rpc_call rpc;
    struct remote *remote;
    remote_done_fn *done;
};

/* Connects. The connection is aborted if the server owes replies and sends none for `timeout`
 * seconds, unless that is 0. Logs a failure. Call remote_close either way; it first waits for the
 * calls in flight. */
int remote_open(struct remote *remote, const struct session_options *options, uint64_t timeout);
void remote_close(struct remote *remote);
/* Makes SIGINT, SIGTERM and SIGHUP set `signal`. That happens only while the loop runs, so it is
 * not for a command that may block on its output. Logs a failure. */
int remote_catch_signals(struct remote *remote);

/* Runs one pass of the loop. */
void remote_step(struct remote *remote);
/* Whether a signal or the end of the connection makes further work pointless. */
bool remote_stopping(const struct remote *remote);
/* The message for a negative errno that came from a call. */
const char *remote_strerror(const struct remote *remote, int error);

void remote_submit(struct remote *remote, struct remote_call *call,
                   const struct p9_message *request, remote_done_fn *done);
/* walk_request, which also stores the new fid in `to`. Clunk that fid only if the walk succeeds. */
struct p9_message remote_walk_request(struct remote *remote, uint32_t from, const char *name,
                                      uint32_t *to);
/* session_clunk: does not wait, and accepts P9_NOFID. */
void remote_clunk(struct remote *remote, uint32_t fid);

/* These block, and fail with -EINTR without sending anything once a signal has been caught. They
 * are otherwise blocking_call, walk_name and walk_read_link. */
int remote_call(struct remote *remote, const struct p9_message *request, struct p9_message *reply,
                void *destination);
int remote_walk(struct remote *remote, uint32_t from, const char *name, uint32_t *to);
int remote_readlink(struct remote *remote, uint32_t fid, char target[PATH_MAX]);
/* Blocks likewise, for the basic attributes. */
int remote_getattr(struct remote *remote, uint32_t fid, struct p9_attributes *attributes);
