#include "client/fs/core/interrupt.h"

#include "client/fs/core/process.h"
#include "client/fs/core/request.h"

#include <errno.h>

/* A request that is about to finish is left to do so. */
#define FATAL_GRACE (200 * MILLISECOND)
#define CTRL_C_GRACE (500 * MILLISECOND)
/* After this, umount and df get what was last known. */
#define LONGEST_SILENCE (2 * SECOND)

/* Returns whether it did anything, which may have ended this request and answered others. */
static bool check(struct request *request, uint64_t now)
{
    struct fs *fs = request->fs;
    const struct request_kind *kind = request->kind;
    uint64_t age = now - request->arrival.time;

    if (request->signalled && request->waits_for_lock && !request->interrupted &&
        !request->has_taken_effect) {
        request_interrupt(request);
        return true;
    }
    if (kind->answer_from_memory && reconnector_silence(&fs->reconnector) > LONGEST_SILENCE) {
        if (kind->answer_from_memory(request)) {
            request_abandon(request);
            return true;
        }
    }
    if (fs->kernel.is_guest || (!request->caller.pid && !request->signalled))
        return false;
    if (age < FATAL_GRACE && request->caller.pid != fs->interrupts.dying)
        return false;
    enum process_fate fate = process_fate(request->caller.pid);
    if (fate == PROCESS_DYING) {
        fs->interrupts.dying = request->caller.pid;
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

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct fs *fs = context;
    struct request *request = TAILQ_FIRST(&fs->interrupts.unanswered);
    uint64_t now = clock_now();

    (void)fd, (void)what;
    fs->interrupts.timer_is_set = false;
    fs->interrupts.round++;
    while (request) {
        bool is_due = request->checked_in_round != fs->interrupts.round;
        request->checked_in_round = fs->interrupts.round;
        if (is_due && check(request, now))
            request = TAILQ_FIRST(&fs->interrupts.unanswered);
        else
            request = TAILQ_NEXT(request, unanswered_link);
    }
    if (!TAILQ_EMPTY(&fs->interrupts.unanswered))
        request_set_interrupt_timer(fs);
}

void interrupt_note_signal(void *context)
{
    struct request *request = context;

    request->signalled = true;
    if (request->waits_for_lock)
        event_active(request->fs->interrupts.timer, 0, 0);
}

int interrupts_open(struct fs *fs)
{
    fs->interrupts.timer = evtimer_new(fs->base, on_timer, fs);
    return fs->interrupts.timer ? 0 : -ENOMEM;
}
