/* Whom a request acts for. */
#pragma once

#include "client/fs/core/frontend.h"

struct caller {
    uint32_t uid, gid;
    pid_t pid;       /* as in struct call */
    bool has_groups; /* they have been fetched */
    uint16_t group_count;
    uint32_t *groups; /* little-endian, as on the wire; owned */
};

/* Fetches the supplementary groups of a call that is still unanswered, once. That reads /proc. If
 * it fails, the caller has none. */
void caller_fetch_groups(struct caller *caller, struct frontend *frontend, void *token);
/* By its own group, or a supplementary one that has been fetched. */
bool caller_is_in(const struct caller *caller, uint32_t gid);
/* Returns 0 or -ENOMEM. Free the copy in either case. */
int caller_copy(struct caller *copy, const struct caller *caller);
void caller_free(struct caller *caller);
