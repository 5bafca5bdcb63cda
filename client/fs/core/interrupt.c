#include "client/fs/core/interrupt.h"

#include "client/fs/core/process.h"
#include "client/fs/core/request.h"

#include <errno.h>

#define ROUND_INTERVAL (100 * MILLISECOND)
/* A request that is about to finish is left to do so. */
#define FATAL_GRACE (200 * MILLISECOND)
#define CTRL_C_GRACE (500 * MILLISECOND)
/* After this, umount and df get what was last known. */
#define LONGEST_SILENCE (2 * SECOND)

/* Returns whether it did anything, which may have answered other requests too. */
static bool check(struct request *request, uint64_t now)
{
    struct mount *mount = request->mount;
    const struct request_kind *kind = request->kind;
    uint64_t age = now - request->arrived;

    if (request->signalled && request->waits_for_lock && !request->interrupted &&
        !request->is_past_recall) {
        request_interrupt(request);
        return true;
    }
    if (kind->answer_from_memory && reconnector_silence(&mount->reconnector) > LONGEST_SILENCE &&
        kind->answer_from_memory(request)) {
        request_abandon(request);
        return true;
    }
    if (!request->caller.pid && !request->signalled)
        return false;
    if (age < FATAL_GRACE && request->caller.pid != mount->interrupts.dying)
        return false;
    enum process_fate fate = process_fate(request->caller.pid);
    if (fate == PROCESS_DYING) {
        mount->interrupts.dying = request->caller.pid;
        request_abandon(request);
        return true;
    }
    if (fate == PROCESS_WAITING || !request->signalled || request->interrupted ||
        age < CTRL_C_GRACE)
        return false;
    /* This caller lives on, and must be told whether its change was made. */
    if (kind->changes || kind->locks)
        request_interrupt(request);
    else
        request_abandon(request);
    return true;
}

static void set_timer(struct interrupts *interrupts)
{
    struct timeval interval = clock_timeval(ROUND_INTERVAL);

    if (!interrupts->timer_is_set)
        interrupts->timer_is_set = evtimer_add(interrupts->timer, &interval) == 0;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct interrupts *interrupts = context;
    struct request *request = TAILQ_FIRST(&interrupts->awaited);
    uint64_t now = clock_now();

    (void)fd, (void)what;
    interrupts->timer_is_set = false;
    interrupts->round++;
    while (request) {
        bool is_due = request->checked_in_round != interrupts->round;
        request->checked_in_round = interrupts->round;
        if (is_due && check(request, now))
            request = TAILQ_FIRST(&interrupts->awaited);
        else
            request = TAILQ_NEXT(request, awaited_link);
    }
    if (!TAILQ_EMPTY(&interrupts->awaited))
        set_timer(interrupts);
}

/* libfuse forbids answering from here. */
static void on_signal(fuse_req_t kernel, void *context)
{
    struct request *request = context;

    (void)kernel;
    request->signalled = true;
    if (request->waits_for_lock)
        event_active(request->mount->interrupts.timer, 0, 0);
}

void interrupts_add(struct request *request)
{
    struct interrupts *interrupts = &request->mount->interrupts;

    TAILQ_INSERT_TAIL(&interrupts->awaited, request, awaited_link);
    fuse_req_interrupt_func(request->kernel, on_signal, request);
    set_timer(interrupts);
    /* It closes its files one after another. */
    if (request->caller.pid && request->caller.pid == interrupts->dying)
        event_active(interrupts->timer, 0, 0);
}

void interrupts_remove(struct request *request)
{
    TAILQ_REMOVE(&request->mount->interrupts.awaited, request, awaited_link);
}

int interrupts_open(struct mount *mount)
{
    struct interrupts *interrupts = &mount->interrupts;

    TAILQ_INIT(&interrupts->awaited);
    interrupts->timer = evtimer_new(mount->base, on_timer, interrupts);
    return interrupts->timer ? 0 : -ENOMEM;
}

void interrupts_close(struct interrupts *interrupts)
{
    if (interrupts->timer)
        event_free(interrupts->timer);
}
