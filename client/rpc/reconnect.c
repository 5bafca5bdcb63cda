#include "client/rpc/reconnect.h"

#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FIRST_DELAY (2 * MILLISECOND)
#define LONGEST_DELAY SECOND
#define LEAST_PATIENCE (2 * SECOND)
#define MOST_PATIENCE (15 * SECOND)

/* Belongs to its thread until that has written to `finished_fd`. */
struct link_attempt {
    pthread_t thread;
    int finished_fd;
    struct event *finished;
    struct event_base *base;
    struct session_options options;
    struct session session;
    int error;
    char problem[SESSION_PROBLEM_SIZE];
};

static void enter(struct link *link, enum link_state state)
{
    link->state = state;
    link->options.changed(link->options.context);
}

static void retry_later(struct link *link)
{
    struct timeval delay = clock_timeval(link->delay);

    evtimer_add(link->retry, &delay);
    link->delay = MIN(link->delay + link->delay / 2, LONGEST_DELAY);
}

static void on_lost(void *context, const char *reason)
{
    struct link *link = context;
    struct timeval timeout = clock_timeval(link->options.timeout);

    link->lost_at = clock_now();
    link->was_refused = false;
    log_line("lost %s: %s%s", link->options.session.address.text, reason,
             link->options.reconnect ? "; reconnecting" : "");
    if (link->options.reconnect) {
        /* A server that lies will probably do so again. */
        link->delay = rpc_was_rejected(link->session.rpc) ? LONGEST_DELAY / 10 : FIRST_DELAY;
        link->last_problem[0] = '\0';
        retry_later(link);
        evtimer_add(link->deadline, &timeout);
    }
    enter(link, link->options.reconnect ? LINK_DOWN : LINK_FAILED);
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct link *link = context;

    (void)fd, (void)what;
    log_line("%s is still away: calls fail until it is back", link->options.session.address.text);
    enter(link, LINK_FAILED);
}

/* Whether nothing that was sent on the link's last connection can still be carried out. */
static bool has_ended_last(const struct link *link, const struct session *next)
{
    const struct session *last = &link->session;

    if (last->dialect >= 2 && next->dialect >= 2)
        return next->identity.predecessor == P9_PREDECESSOR_GONE ||
               next->identity.predecessor == P9_PREDECESSOR_ENDED;
    if (!last->dialect || !next->dialect)
        return false;
    /* Version 1 does not say. It ends the sessions of its own process, whose ids count up. Another
     * process, at an address where nobody listened for a while, is a restart. */
    bool same_process = last->dialect == next->dialect && link->same_boot &&
                        next->identity.id - last->identity.id < UINT32_MAX;
    return same_process || link->was_refused;
}

static void adopt(struct link *link, const struct session *session)
{
    static const uint8_t unknown[P9_BOOT_ID_SIZE];
    const uint8_t *boot_id = session->identity.boot_id;
    struct rpc_options options = link->options.session.rpc;

    link->same_boot = memcmp(boot_id, unknown, sizeof unknown) != 0 &&
                      memcmp(boot_id, link->session.identity.boot_id, sizeof unknown) == 0;
    if (!has_ended_last(link, session))
        link->lingering_epoch = link->epoch;
    session_close(&link->session);
    link->session = *session;
    link->session.base = link->base;
    link->epoch++;
    options.lost = on_lost;
    options.context = link;
    options.quick_acks = !session->dialect;
    if (link->options.reconnect)
        options.patience = MIN(MAX(link->options.timeout, LEAST_PATIENCE), MOST_PATIENCE);
    rpc_move(session->rpc, link->base, &options);
}

static void free_attempt(struct link_attempt *attempt)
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
    struct link_attempt *attempt = context;

    attempt->error = session_open(&attempt->session, attempt->base, &attempt->options);
    eventfd_write(attempt->finished_fd, 1);
    return NULL;
}

static void on_attempt_finished(evutil_socket_t fd, short what, void *context)
{
    struct link *link = context;
    struct link_attempt *attempt = link->attempt;

    (void)fd, (void)what;
    pthread_join(attempt->thread, NULL);
    link->attempt = NULL;
    if (attempt->session.rpc && !rpc_failure(attempt->session.rpc)) {
        adopt(link, &attempt->session);
        evtimer_del(link->deadline);
        log_line("reconnected to %s", link->options.session.address.text);
        enter(link, LINK_UP);
    } else {
        session_close(&attempt->session);
        link->was_refused |= attempt->error == -ECONNREFUSED || attempt->error == -ENOENT;
        if (attempt->problem[0] && strcmp(attempt->problem, link->last_problem) != 0)
            log_line("%s", attempt->problem);
        memcpy(link->last_problem, attempt->problem, sizeof link->last_problem);
        retry_later(link);
    }
    free_attempt(attempt);
}

static bool start_attempt(struct link *link, struct link_attempt *attempt)
{
    sigset_t all;
    sigset_t before;

    attempt->options = link->options.session;
    attempt->options.previous = link->session.identity;
    attempt->options.problem = attempt->problem;
    attempt->base = event_base_new();
    attempt->finished_fd = eventfd(0, EFD_CLOEXEC);
    attempt->finished =
        event_new(link->base, attempt->finished_fd, EV_READ, on_attempt_finished, link);
    if (!attempt->base || attempt->finished_fd < 0 || !attempt->finished ||
        event_add(attempt->finished, NULL) != 0)
        return false;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&attempt->thread, NULL, run_attempt, attempt);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error == 0;
}

static void on_retry(evutil_socket_t fd, short what, void *context)
{
    struct link *link = context;
    struct link_attempt *attempt = calloc(1, sizeof *attempt);

    (void)fd, (void)what;
    if (attempt && start_attempt(link, attempt)) {
        link->attempt = attempt;
        return;
    }
    if (attempt)
        free_attempt(attempt);
    retry_later(link);
}

int link_open(struct link *link, struct event_base *base, const struct link_options *options)
{
    struct session session;

    *link = (struct link){.base = base, .options = *options, .state = LINK_FAILED};
    link->options.session.resumable = true;
    link->options.reconnect &= options->session.address.kind != ADDRESS_FD;
    int error = session_open(&session, base, &link->options.session);
    if (error)
        return error;
    link->retry = evtimer_new(base, on_retry, link);
    link->deadline = evtimer_new(base, on_deadline, link);
    if (!link->retry || !link->deadline || rpc_failure(session.rpc)) {
        log_line("lost %s: %s", options->session.address.text,
                 rpc_failure(session.rpc) ? rpc_failure(session.rpc) : strerror(ENOMEM));
        session_close(&session);
        link_close(link);
        return -ENOTCONN;
    }
    adopt(link, &session);
    link->state = LINK_UP;
    return 0;
}

uint64_t link_silence(const struct link *link)
{
    return link->state == LINK_UP ? rpc_silence(link->session.rpc) : clock_now() - link->lost_at;
}

void link_close(struct link *link)
{
    if (link->retry)
        event_free(link->retry);
    if (link->deadline)
        event_free(link->deadline);
    link->retry = link->deadline = NULL;
    /* Nothing can hurry a dial, so its thread keeps what it has until the process ends. */
    if (link->attempt && link->attempt->finished) {
        event_free(link->attempt->finished);
        link->attempt->finished = NULL;
        if (pthread_tryjoin_np(link->attempt->thread, NULL) == 0) {
            session_close(&link->attempt->session);
            free_attempt(link->attempt);
            link->attempt = NULL;
        } else {
            pthread_detach(link->attempt->thread);
        }
    }
    if (link->state != LINK_FAILED)
        enter(link, LINK_FAILED);
    session_close(&link->session);
}
