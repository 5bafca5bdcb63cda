#include "server/net/admission.h"

#include "server/session/usage.h"

static bool may_attach_anywhere(const struct server *server, const struct peer *peer)
{
    for (size_t i = 0; i < server->export_count; i++) {
        if (identity_admission(&server->privilege, server->exports[i].rules, peer) != ADMIT_NEVER)
            return true;
    }
    return false;
}

bool admission_allows(struct server *server, const struct peer *peer)
{
    const uint64_t *totals = server->limits.total;
    uint64_t most = MIN(totals[RESOURCE_CONNECTIONS], totals[RESOURCE_DESCRIPTORS]);
    const char *limit = usage_check_connection(server, peer);

    if (limit) {
        log_limited(&server->log_limit, "refused %s: another connection would exceed %s",
                    peer->text, limit);
        return false;
    }
    /* A peer that cannot attach is let in to hear why, but must not crowd out the others. */
    if (shard_total_sessions(server) > most / 2 && !may_attach_anywhere(server, peer)) {
        log_limited(&server->log_limit, "refused %s: no --allow names it", peer->text);
        return false;
    }
    return true;
}
