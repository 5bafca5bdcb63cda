#include "client/rpc/reconnect.h"

#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FIRST_DELAY (2 * MILLISECOND)
#define LONGEST_DELAY SECOND
/* Each dial costs sshd a key exchange and a line in its log, which tools such as fail2ban count. */
#define FIRST_SSH_DELAY (250 * MILLISECOND)
#define LONGEST_SSH_DELAY (16 * SECOND)
#define LONGEST_SSH_TIMEOUT (120 * SECOND)
#define MIN_SILENCE_TIMEOUT (2 * SECOND)
#define MAX_SILENCE_TIMEOUT (15 * SECOND)

/* One try at connecting. It belongs to its own thread until that has written to the eventfd
 * `finished_fd`, and to the reconnector's thread afterwards. */
struct reconnector_attempt {
    pthread_t thread;
    /* Set by its thread as that ends, and by reconnector_close. The second of them frees it. */
    atomic_bool has_one_holder;
    int finished_fd;
    struct event *finished;
    struct event_base *base;
    struct session_options options;
    struct session session;
    int error;
    char problem[SESSION_PROBLEM_SIZE];
};

static void enter(struct reconnector *reconnector, enum reconnector_state state)
{
    reconnector->state = state;
    reconnector->options.changed(reconnector->options.context);
}

static bool uses_ssh(const struct reconnector *reconnector)
{
    return address_uses_ssh(&reconnector->options.session.address);
}

static uint64_t silence_timeout(const struct reconnector *reconnector)
{
    return MIN(MAX(reconnector->options.timeout, MIN_SILENCE_TIMEOUT), MAX_SILENCE_TIMEOUT);
}

static uint64_t first_delay(const struct reconnector *reconnector)
{
    /* A connection that ended soon counts as one more failure, so the delay goes on growing. */
    if (uses_ssh(reconnector) && clock_now() - reconnector->connected_at < LONGEST_SSH_DELAY)
        return MAX(reconnector->delay, FIRST_SSH_DELAY);
    if (uses_ssh(reconnector))
        return FIRST_SSH_DELAY;
    /* A server that broke the protocol will probably do so again, so do not redial at once. */
    return rpc_was_rejected(reconnector->session.rpc) ? LONGEST_DELAY / 10 : FIRST_DELAY;
}

static void retry_later(struct reconnector *reconnector)
{
    struct timeval delay = clock_timeval(reconnector->delay);

    evtimer_add(reconnector->retry, &delay);
    if (uses_ssh(reconnector))
        reconnector->delay = MIN(2 * reconnector->delay, LONGEST_SSH_DELAY);
    else
        reconnector->delay = MIN(reconnector->delay + reconnector->delay / 2, LONGEST_DELAY);
}

static void on_lost(void *context, const char *reason)
{
    struct reconnector *reconnector = context;
    struct timeval timeout = clock_timeval(reconnector->options.timeout);

    reconnector->lost_at = clock_now();
    reconnector->was_refused = false;
    log_line("lost %s: %s%s", reconnector->options.session.address.text, reason,
             reconnector->options.reconnect ? "; reconnecting" : "");
    if (reconnector->options.reconnect) {
        reconnector->delay = first_delay(reconnector);
        reconnector->options.session.redial_timeout = silence_timeout(reconnector);
        reconnector->last_problem[0] = '\0';
        retry_later(reconnector);
        evtimer_add(reconnector->deadline, &timeout);
    }
    enter(reconnector, reconnector->options.reconnect ? RECONNECTOR_DOWN : RECONNECTOR_FAILED);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct reconnector *reconnector = context;

    (void)fd, (void)what;
    log_line("%s is still away: calls fail until it is back",
             reconnector->options.session.address.text);
    enter(reconnector, RECONNECTOR_FAILED);
}

/* Whether the previous connection's session is known to be over, so that no request that was sent
 * on it can still be carried out. */
static bool previous_session_is_over(const struct reconnector *reconnector,
                                     const struct session *next)
{
    const struct session *last = &reconnector->session;

    if (last->dialect >= 2 && next->dialect >= 2)
        return next->identity.predecessor == P9_PREDECESSOR_GONE ||
               next->identity.predecessor == P9_PREDECESSOR_ENDED;
    if (!last->dialect || !next->dialect)
        return false;
    /* Version 1 of the dialect does not report this. Its Tsession ends the previous session if the
     * same server process has it, and the ids of one process count up. A different process, at an
     * address where nobody listened for a while, means that the old one has exited. */
    bool same_process = last->dialect == next->dialect && reconnector->same_boot &&
                        next->identity.id - last->identity.id < UINT32_MAX;
    return same_process || reconnector->was_refused;
}

/* Makes a newly opened session the current one, and moves it to the reconnector's event base. */
static void adopt(struct reconnector *reconnector, const struct session *session)
{
    static const uint8_t unknown[P9_BOOT_ID_SIZE];
    const uint8_t *boot_id = session->identity.boot_id;
    struct rpc_options options = reconnector->options.session.rpc;

    reconnector->same_boot =
        memcmp(boot_id, unknown, sizeof unknown) != 0 &&
        memcmp(boot_id, reconnector->session.identity.boot_id, sizeof unknown) == 0;
    if (!previous_session_is_over(reconnector, session))
        reconnector->lingering_epoch = reconnector->epoch;
    session_close(&reconnector->session);
    reconnector->session = *session;
    reconnector->connected_at = clock_now();
    reconnector->epoch++;
    options.lost = on_lost;
    options.context = reconnector;
    options.quick_acks = !session->dialect;
    if (reconnector->options.reconnect)
        options.timeout = silence_timeout(reconnector);
    session_move(&reconnector->session, reconnector->base, &options);
}

static void free_attempt(struct reconnector_attempt *attempt)
{
    if (attempt->finished)
        event_free(attempt->finished);
    if (attempt->finished_fd >= 0)
        close(attempt->finished_fd);
    if (attempt->base)
        event_base_free(attempt->base);
    free(attempt);
}

static void *run_attempt(void *context)
{
    struct reconnector_attempt *attempt = context;

    attempt->error = session_open(&attempt->session, attempt->base, &attempt->options);
    eventfd_write(attempt->finished_fd, 1);
    if (atomic_exchange(&attempt->has_one_holder, true)) {
        session_close(&attempt->session);
        free_attempt(attempt);
    }
    return NULL;
}

static void give_up(struct reconnector *reconnector, const char *problem)
{
    log_line(
        "%s; not dialling again, so calls fail: put that right, then send SIGUSR1 to process %d",
        problem, getpid());
    reconnector->has_given_up = true;
    evtimer_del(reconnector->deadline);
    enter(reconnector, RECONNECTOR_FAILED);
}

static void note_failure(struct reconnector *reconnector, const struct reconnector_attempt *attempt)
{
    uint64_t *timeout = &reconnector->options.session.redial_timeout;

    if (attempt->error == -EKEYREJECTED && uses_ssh(reconnector)) {
        give_up(reconnector, attempt->problem);
        return;
    }
    /* A login that is only slow must succeed in the end. */
    if (attempt->error == -ETIMEDOUT)
        *timeout = MIN(2 * *timeout, LONGEST_SSH_TIMEOUT);
    reconnector->was_refused |= attempt->error == -ECONNREFUSED || attempt->error == -ENOENT;
    if (attempt->problem[0] && strcmp(attempt->problem, reconnector->last_problem) != 0)
        log_line("%s", attempt->problem);
    memcpy(reconnector->last_problem, attempt->problem, sizeof reconnector->last_problem);
    retry_later(reconnector);
}

static void on_attempt_finished(evutil_socket_t fd, short what, void *context)
{
    struct reconnector *reconnector = context;
    struct reconnector_attempt *attempt = reconnector->attempt;

    (void)fd, (void)what;
    pthread_join(attempt->thread, NULL);
    reconnector->attempt = NULL;
    if (attempt->session.rpc && !rpc_failure(attempt->session.rpc)) {
        adopt(reconnector, &attempt->session);
        evtimer_del(reconnector->deadline);
        log_line("reconnected to %s", reconnector->options.session.address.text);
        enter(reconnector, RECONNECTOR_UP);
    } else {
        session_close(&attempt->session);
        note_failure(reconnector, attempt);
    }
    free_attempt(attempt);
}

static bool start_attempt(struct reconnector *reconnector, struct reconnector_attempt *attempt)
{
    sigset_t all;
    sigset_t before;

    attempt->options = reconnector->options.session;
    attempt->options.previous = reconnector->session.identity;
    attempt->options.problem = attempt->problem;
    attempt->base = event_base_new();
    attempt->finished_fd = eventfd(0, EFD_CLOEXEC);
    attempt->finished = event_new(reconnector->base, attempt->finished_fd, EV_READ,
                                  on_attempt_finished, reconnector);
    if (!attempt->base || attempt->finished_fd < 0 || !attempt->finished)
        return false;
    if (event_add(attempt->finished, NULL) != 0)
        return false;
    /* The new thread inherits this mask, so signals keep going to the event loop's thread. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&attempt->thread, NULL, run_attempt, attempt);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error == 0;
}

static void on_retry(evutil_socket_t fd, short what, void *context)
{
    struct reconnector *reconnector = context;
    struct reconnector_attempt *attempt = calloc(1, sizeof *attempt);

    (void)fd, (void)what;
    if (!attempt) {
        retry_later(reconnector);
    } else if (start_attempt(reconnector, attempt)) {
        reconnector->attempt = attempt;
    } else {
        free_attempt(attempt);
        retry_later(reconnector);
    }
}

static void on_resume_signal(evutil_socket_t number, short what, void *context)
{
    struct reconnector *reconnector = context;

    (void)number, (void)what;
    if (!reconnector->has_given_up)
        return;
    reconnector->has_given_up = false;
    reconnector->delay = FIRST_SSH_DELAY;
    reconnector->last_problem[0] = '\0';
    retry_later(reconnector);
}

static bool make_events(struct reconnector *reconnector)
{
    struct event_base *base = reconnector->base;

    reconnector->retry = evtimer_new(base, on_retry, reconnector);
    reconnector->deadline = evtimer_new(base, on_deadline, reconnector);
    if (!reconnector->retry || !reconnector->deadline)
        return false;
    if (!uses_ssh(reconnector))
        return true;
    reconnector->resume_signal = evsignal_new(base, SIGUSR1, on_resume_signal, reconnector);
    return reconnector->resume_signal && evsignal_add(reconnector->resume_signal, NULL) == 0;
}

int reconnector_open(struct reconnector *reconnector, struct event_base *base,
                     const struct reconnector_options *options)
{
    struct session session;

    *reconnector =
        (struct reconnector){.base = base, .options = *options, .state = RECONNECTOR_FAILED};
    reconnector->options.session.resumable = true;
    reconnector->options.reconnect &= options->session.address.kind != ADDRESS_FD;
    int error = session_open(&session, base, &reconnector->options.session);
    if (error)
        return error;
    if (!make_events(reconnector) || rpc_failure(session.rpc)) {
        log_line("lost %s: %s", options->session.address.text,
                 rpc_failure(session.rpc) ? rpc_failure(session.rpc) : strerror(ENOMEM));
        session_close(&session);
        reconnector_close(reconnector);
        return -ENOTCONN;
    }
    adopt(reconnector, &session);
    reconnector->state = RECONNECTOR_UP;
    return 0;
}

uint64_t reconnector_silence(const struct reconnector *reconnector)
{
    return reconnector->state == RECONNECTOR_UP ? rpc_silence(reconnector->session.rpc)
                                                : clock_now() - reconnector->lost_at;
}

/* A blocking dial cannot be cancelled. If its thread is still running, it is detached, and frees
 * the attempt as it ends. */
static void abandon_attempt(struct reconnector_attempt *attempt)
{
    pthread_t thread = attempt->thread;

    event_free(attempt->finished);
    attempt->finished = NULL;
    if (!atomic_exchange(&attempt->has_one_holder, true)) {
        pthread_detach(thread);
        return;
    }
    pthread_join(thread, NULL);
    session_close(&attempt->session);
    free_attempt(attempt);
}

bool reconnector_may_return(const struct reconnector *reconnector)
{
    return reconnector->options.reconnect && reconnector->retry;
}

void reconnector_close(struct reconnector *reconnector)
{
    if (reconnector->retry)
        event_free(reconnector->retry);
    if (reconnector->deadline)
        event_free(reconnector->deadline);
    if (reconnector->resume_signal)
        event_free(reconnector->resume_signal);
    reconnector->retry = reconnector->deadline = reconnector->resume_signal = NULL;
    if (reconnector->attempt)
        abandon_attempt(reconnector->attempt);
    reconnector->attempt = NULL;
    if (reconnector->state != RECONNECTOR_FAILED)
        enter(reconnector, RECONNECTOR_FAILED);
    session_close(&reconnector->session);
}
