#include "client/fs/core/caller.h"

#include "common/base.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_GROUPS = 1024,
};

void caller_fetch_groups(struct caller *caller, struct frontend *frontend, void *token)
{
    gid_t groups[MAX_GROUPS];

    if (caller->groups_state != GROUPS_UNFETCHED)
        return;
    int count = frontend->ops->get_groups(frontend, token, groups, MAX_GROUPS);
    caller->groups_state = count == -ENOSYS ? GROUPS_UNKNOWN : GROUPS_FETCHED;
    if (count <= 0)
        return;
    count = MIN(count, MAX_GROUPS);
    caller->groups = calloc((size_t)count, sizeof *caller->groups);
    for (; caller->groups && caller->group_count < count; caller->group_count++)
        caller->groups[caller->group_count] = htole32(groups[caller->group_count]);
}

enum membership caller_membership(const struct caller *caller, uint32_t gid)
{
    if (caller->gid == gid)
        return A_MEMBER;
    for (unsigned i = 0; i < caller->group_count; i++) {
        if (le32toh(caller->groups[i]) == gid)
            return A_MEMBER;
    }
    return caller->groups_state == GROUPS_UNKNOWN ? MAYBE_A_MEMBER : NOT_A_MEMBER;
}

int caller_copy(struct caller *copy, const struct caller *caller)
{
    size_t size = caller->group_count * sizeof *caller->groups;

    *copy = *caller;
    if (!caller->groups)
        return 0;
    copy->groups = malloc(size);
    if (!copy->groups)
        return -ENOMEM;
    memcpy(copy->groups, caller->groups, size);
    return 0;
}

void caller_free(struct caller *caller)
{
    free(caller->groups);
}
