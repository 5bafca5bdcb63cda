#include "server/handover/succession.h"

#include "common/value.h"
#include "server/handover/inheritance.h"
#include "server/handover/transfer.h"
#include "server/handover/warm_up.h"
#include "server/session/shard.h"
#include "server/state/passing.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Between looks at the sessions that have stayed behind. */
#define WHILE_PAUSED (2 * MILLISECOND)
#define WHILE_HUNG (200 * MILLISECOND)
/* After this a session goes on, until the monitor has time for it. */
#define MONITOR_PATIENCE (100 * MILLISECOND)

static int tell(const struct succession *succession, enum channel_message message)
{
    return passing_send_byte(succession->channel, (uint8_t)message, -1);
}

int succession_begin(struct succession *succession)
{
    const char *number = getenv(CHANNEL_VARIABLE);
    uint64_t channel;
    uint8_t reason = 0;

    if (!number)
        return 0;
    int error = value_parse_number(number, INT32_MAX, &channel);
    if (!error) {
        succession->channel = (int)channel;
        error = tell(succession, CHANNEL_HELLO);
    }
    if (!error)
        error = passing_receive_byte(succession->channel, &reason, NULL);
    if (!error)
        error = passing_receive_state(succession->channel, &succession->inheritance);
    if (error) {
        log_line("cannot take over, as " CHANNEL_VARIABLE " asks: %s", passing_explain(error));
        return error;
    }
    succession->has_predecessor = true;
    succession->reason = (enum successor_reason)reason;
    /* fexecve(3) may have named the process after a descriptor. */
    prctl(PR_SET_NAME, program_invocation_short_name, 0, 0, 0);
    return 0;
}

static pid_t predecessor_pid(void)
{
    const char *number = getenv(PREDECESSOR_VARIABLE);
    uint64_t pid;

    return number && value_parse_number(number, INT32_MAX, &pid) == 0 ? (pid_t)pid : 0;
}

int succession_deposit(struct succession *succession, struct listeners *listeners)
{
    struct state deposit = {0};

    succession->listeners = listeners;
    if (succession->channel < 0)
        return 0;
    inheritance_close_rest(&succession->inheritance);
    int program = inheritance_write(&deposit, listeners);
    int error = deposit.error ? deposit.error : tell(succession, CHANNEL_DEPOSIT);
    if (!error)
        error = passing_send_state(succession->channel, &deposit);
    if (error)
        log_line("cannot start: %s", passing_explain(error));
    succession->has_deposited = !error;
    state_destroy(&deposit);
    if (program >= 0)
        close(program);
    if (succession->has_predecessor)
        succession->warmed = warm_up_begin(predecessor_pid(), succession->channel);
    return error;
}

/* Returns CHANNEL_COMMIT, CHANNEL_ABORT, or 0 if the monitor is ending the service. */
static uint8_t await_outcome(const struct succession *succession)
{
    uint8_t outcome;

    return passing_receive_byte(succession->channel, &outcome, NULL) == 0 ? outcome : 0;
}

/* Returns whether the sessions are now this server's. */
static bool receive_sessions(struct succession *succession, int link, bool is_taking_over)
{
    struct server *server = succession->listeners->server;
    struct incoming incoming = {0};
    int error = passing_receive_state(link, &incoming.state);

    if (error)
        state_fail(&incoming.state, error);
    error = transfer_restore(&incoming, server);
    if (error)
        log_line("cannot take over the sessions: %s", passing_explain(error));
    tell(succession, error ? CHANNEL_REFUSED : CHANNEL_RESTORED);
    bool is_committed = await_outcome(succession) == CHANNEL_COMMIT && !error;
    if (is_committed && is_taking_over)
        succession->hooks.taking_over(succession->hooks.context);
    if (is_committed)
        tell(succession, CHANNEL_SERVING);
    transfer_finish_receiving(&incoming, server, is_committed);
    return is_committed;
}

static void survey_after(struct succession *succession, uint64_t delay)
{
    struct timeval interval = clock_timeval(delay);

    evtimer_add(succession->survey, &interval);
}

static void on_survey(evutil_socket_t fd, short what, void *context)
{
    struct succession *succession = context;
    bool prepares = !succession->asked_at || clock_now() - succession->asked_at < MONITOR_PATIENCE;
    struct stragglers found = transfer_survey(succession->listeners->server, prepares);

    (void)fd, (void)what;
    if (found.quiet > 0 && !succession->asked_at) {
        succession->asked_at = clock_now();
        tell(succession, CHANNEL_WANTS_TO_SEND);
    }
    if (prepares && found.quiet + found.busy + found.hung > 0)
        survey_after(succession, found.quiet + found.busy > 0 ? WHILE_PAUSED : WHILE_HUNG);
}

static void retire(struct succession *succession)
{
    struct server *server = succession->listeners->server;
    struct stragglers found = transfer_survey(server, true);

    succession->is_replaced = true;
    listeners_close(succession->listeners);
    if (found.hung > 0)
        log_line("%zu of the connections stay with process %d until their work ends", found.hung,
                 getpid());
    eventfd_write(server->ended_eventfd, 1); /* there may have been no session to end */
}

static void send_sessions(struct succession *succession, int link)
{
    struct server *server = succession->listeners->server;
    struct outgoing outgoing = {.is_follow_up = succession->is_replaced};

    transfer_save(&outgoing, server);
    int error = passing_send_state(link, &outgoing.state);
    if (link >= 0)
        close(link);
    if (error && error != -EPIPE)
        log_line("cannot pass on the sessions: %s", passing_explain(error));
    /* Without an outcome the receiver may be serving, and no request must run twice. */
    bool is_committed = await_outcome(succession) != CHANNEL_ABORT;
    transfer_finish_sending(&outgoing, server, is_committed);
    succession->asked_at = 0;
    if (is_committed && !succession->is_replaced)
        retire(succession);
    if (succession->is_replaced)
        survey_after(succession, 0);
}

static void on_message(evutil_socket_t fd, short what, void *context)
{
    struct succession *succession = context;
    uint8_t message;
    int link;

    (void)what;
    if (passing_receive_byte(fd, &message, &link) != 0) {
        event_base_loopbreak(event_get_base(succession->readable));
    } else if (message == CHANNEL_SEND) {
        send_sessions(succession, link);
    } else if (message == CHANNEL_RECEIVE) {
        receive_sessions(succession, link, false);
        if (link >= 0)
            close(link);
    } else if (message == CHANNEL_RELOAD) {
        succession->hooks.reload(succession->hooks.context);
        tell(succession, CHANNEL_RELOADED);
    }
}

static int take_over(struct succession *succession)
{
    uint8_t message;
    int link;
    int error = passing_receive_byte(succession->channel, &message, &link);

    if (!error && (message != CHANNEL_RECEIVE || !receive_sessions(succession, link, true)))
        error = -ECANCELED;
    if (link >= 0)
        close(link);
    warm_up_end(succession->warmed);
    succession->warmed = NULL;
    return error;
}

int succession_start(struct succession *succession, struct event_base *base,
                     struct succession_hooks hooks)
{
    if (succession->channel < 0)
        return 0;
    succession->hooks = hooks;
    succession->readable =
        event_new(base, succession->channel, EV_READ | EV_PERSIST, on_message, succession);
    succession->survey = evtimer_new(base, on_survey, succession);
    if (!succession->readable || !succession->survey ||
        event_add(succession->readable, NULL) != 0) {
        log_line("out of memory");
        return -ENOMEM;
    }
    int error = tell(succession, CHANNEL_READY);
    return !error && succession->has_predecessor ? take_over(succession) : error;
}

void succession_stop(struct succession *succession)
{
    if (succession->readable)
        event_free(succession->readable);
    if (succession->survey)
        event_free(succession->survey);
    succession->readable = succession->survey = NULL;
}

void succession_destroy(struct succession *succession)
{
    free(succession->warmed);
    state_destroy(&succession->inheritance);
    if (succession->channel >= 0)
        close(succession->channel);
}
