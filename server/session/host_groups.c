#include "server/session/host_groups.h"

#include "server/session/operation.h"

#include <errno.h>
#include <stdio.h>

/* An untrusted peer, which gets its own groups anyway, must not keep the name service busy. */
static bool groups_can_matter(const struct session *session)
{
    const struct server *server = session->server;

    for (size_t i = 0; i < server->export_count; i++) {
        const struct rules *rules = server->exports[i].rules;
        if (identity_uses_groups(&server->privilege, rules) &&
            identity_admission(&server->privilege, rules, &session->peer) == ADMIT_TRUSTED)
            return true;
    }
    return false;
}

/* The caller keeps the gid that the chain names, and so still counts as asserted. */
static int give_groups(struct chain *chain, const struct account *found)
{
    struct account *caller =
        account_new(chain->caller->uid, chain->caller->gid, found->group_count);

    if (!caller)
        return -ENOMEM;
    memcpy(caller->groups, found->groups, found->group_count * sizeof *found->groups);
    caller->asserted = true;
    account_release(chain->caller);
    chain->caller = caller;
    chain->lacks_host_groups = false;
    return 0;
}

int host_groups_prepare(struct request *request)
{
    struct session *session = request->session;
    struct chain *chain = &request->chain;
    bool must_look_up = false;

    if (!chain->lacks_host_groups || !groups_can_matter(session))
        return 0;
    const struct account *cached =
        group_cache_find(&session->shard->groups, chain->caller->uid, clock_now(), &must_look_up);
    int error = cached ? give_groups(chain, cached) : 0;
    if (error)
        return error;
    return must_look_up ? NEXT_WORK : 0;
}

int host_groups_work(struct request *request)
{
    snprintf(request->name, sizeof request->name, "%u", request->chain.caller->uid);
    return privsep_find_account(request->session->server->privsep, request->name,
                                &request->chain.host_account);
}

int host_groups_finish(struct request *request, int error)
{
    struct chain *chain = &request->chain;

    if (error) {
        session_log(request->session, "cannot look up the groups of uid %u: %s", chain->caller->uid,
                    strerror(-error));
        /* The groups that the cache had serve until the name service is back. */
        return chain->lacks_host_groups ? error : 0;
    }
    error = give_groups(chain, chain->host_account);
    group_cache_store(&request->session->shard->groups, chain->host_account, clock_now());
    chain->host_account = NULL;
    return error;
}
