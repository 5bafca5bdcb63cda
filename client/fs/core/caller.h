/* Whom a request acts for. */
#pragma once

#include "client/fs/core/frontend.h"

enum groups_state {
    GROUPS_UNFETCHED,
    GROUPS_FETCHED,
    GROUPS_UNKNOWN, /* the front end cannot tell: a guest sends only uid and gid */
};

enum membership {
    NOT_A_MEMBER,
    A_MEMBER,
    MAYBE_A_MEMBER, /* the supplementary groups are unknown */
};

struct caller {
    uint32_t uid, gid;
    pid_t pid; /* as in struct call */
    enum groups_state groups_state;
    uint16_t group_count;
    uint32_t *groups; /* little-endian, as on the wire; owned */
};

/* Fetches the supplementary groups of a call that is still unanswered, once. That reads /proc. If
 * it fails, the caller has none; if the front end says -ENOSYS, they are unknown. */
void caller_fetch_groups(struct caller *caller, struct frontend *frontend, void *token);
/* By its own group, or a supplementary one that has been fetched. */
enum membership caller_membership(const struct caller *caller, uint32_t gid);
/* Returns 0 or -ENOMEM. Free the copy in either case. */
int caller_copy(struct caller *copy, const struct caller *caller);
void caller_free(struct caller *caller);
