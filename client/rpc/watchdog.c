#include "client/rpc/watchdog.h"

#include "common/base.h"
#include "proto/message.h"

struct watchdog_policy watchdog_ping_policy(uint64_t timeout)
{
    return (struct watchdog_policy){.tick = timeout / WATCHDOG_PING_TICKS,
                                    .timeout = timeout,
                                    .pings = true,
                                    .reason = "the server does not answer"};
}

/* A healthy server holds Tchanges until something changes, which may be never. */
static bool is_owed_a_reply(uint8_t type)
{
    return type != P9_TCHANGES;
}

void watchdog_note_request(struct watchdog *watchdog, uint8_t type)
{
    if (watchdog->owed_replies == 0)
        watchdog->silent_since = clock_now();
    if (is_owed_a_reply(type))
        watchdog->owed_replies++;
}

void watchdog_note_reply(struct watchdog *watchdog, uint8_t request_type)
{
    watchdog->silent_ticks = 0;
    if (is_owed_a_reply(request_type))
        watchdog->owed_replies--;
}

void watchdog_note_input(struct watchdog *watchdog)
{
    watchdog->silent_since = clock_now();
    if (watchdog->policy.pings)
        watchdog->silent_ticks = 0;
}

enum watchdog_action watchdog_tick(struct watchdog *watchdog, bool output_drains)
{
    const struct watchdog_policy *policy = &watchdog->policy;

    if (watchdog->owed_replies == 0 || (policy->pings && output_drains)) {
        watchdog->silent_ticks = 0;
        return WATCHDOG_WAIT;
    }
    watchdog->silent_ticks++;
    uint64_t timeout =
        policy->current_timeout ? policy->current_timeout(policy->context) : policy->timeout;
    if (watchdog->silent_ticks * policy->tick > timeout)
        return WATCHDOG_GIVE_UP;
    /* The first tick may come just after the last input, so it shows nothing yet. */
    return policy->pings && watchdog->silent_ticks > 1 ? WATCHDOG_PING : WATCHDOG_WAIT;
}

uint64_t watchdog_silence(const struct watchdog *watchdog)
{
    return watchdog->owed_replies > 0 ? clock_now() - watchdog->silent_since : 0;
}
