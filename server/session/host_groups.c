#include "server/session/host_groups.h"

#include "proto/codec.h"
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

/* Whose groups the caller is to have, or ID_NONE. Each export has its own id maps, so the first
 * step decides; in an export that maps the caller to somebody else, it has no groups. */
static uid_t find_host_user(const struct request *request)
{
    struct session *session = request->session;
    struct p9_payload steps = request->chain.rest;
    struct p9_message first;

    p9_decode_step(&first, &steps); /* chain_begin has passed it */
    const struct fid *fid =
        p9_type_has_fid(first.type) ? fid_find(&session->fids, first.fid) : NULL;
    const struct id_maps *maps = NULL;
    if (fid && fid->attachment)
        maps = identity_maps(&session->server->privilege, fid->attachment->export->rules,
                             &session->peer);
    return identity_host_uid(maps, request->chain.caller->uid);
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
    caller->groups_of = found->uid;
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
    chain->host_uid = find_host_user(request);
    if (chain->host_uid == ID_NONE)
        return 0;
    const struct account *cached =
        group_cache_find(&session->shard->groups, chain->host_uid, clock_now(), &must_look_up);
    int error = cached ? give_groups(chain, cached) : 0;
    if (error)
        return error;
    return must_look_up ? NEXT_WORK : 0;
}

int host_groups_work(struct request *request)
{
    snprintf(request->name, sizeof request->name, "%u", request->chain.host_uid);
    return privsep_find_account(request->session->server->privsep, request->name,
                                &request->chain.host_account);
}

int host_groups_finish(struct request *request, int error)
{
    struct chain *chain = &request->chain;

    if (error) {
        session_log(request->session, "cannot look up the groups of uid %u: %s", chain->host_uid,
                    strerror(-error));
        /* The groups that the cache had serve until the name service is back. */
        return chain->lacks_host_groups ? error : 0;
    }
    error = give_groups(chain, chain->host_account);
    group_cache_store(&request->session->shard->groups, chain->host_account, clock_now());
    chain->host_account = NULL;
    return error;
}
