/* A server's side of channel.h: taking over from a predecessor, and giving way to a successor. On
 * the main thread, which does nothing else during a transfer. */
#pragma once

#include "server/handover/channel.h"
#include "server/net/listener.h"
#include "server/state/state.h"

struct succession_hooks {
    void (*taking_over)(void *context); /* it is certain now, and the monitor has yet to log it */
    void (*reload)(void *context);      /* for CHANNEL_RELOAD */
    void *context;
};

/* Starts zeroed, apart from `channel`. */
struct succession {
    int channel; /* -1 in a server without a monitor */
    bool has_predecessor;
    enum successor_reason reason;
    struct state inheritance; /* empty in the first server */
    bool has_deposited;       /* its socket files are now the monitor's to remove */
    bool is_replaced;

    /* Private. */
    struct listeners *listeners;
    struct succession_hooks hooks;
    struct event *readable, *survey;
    void *warmed;      /* see warm_up.h */
    uint64_t asked_at; /* when it said CHANNEL_WANTS_TO_SEND, or 0 */
};

/* These return 0, or log why not and return a negative errno. */

/* Finds out whether a monitor has started this process as a successor, and if so inherits. */
int succession_begin(struct succession *succession);
/* The last step before the sandbox and the threads. Borrows the listeners and their server. */
int succession_deposit(struct succession *succession, struct listeners *listeners);
/* Once the server could serve: says so, takes the predecessor's sessions, and from then on heeds
 * the monitor. If the monitor goes, the event loop is ended. */
int succession_start(struct succession *succession, struct event_base *base,
                     struct succession_hooks hooks);

/* Before the event loop is freed. */
void succession_stop(struct succession *succession);
void succession_destroy(struct succession *succession);
