#include "client/fs/core/permit.h"

#include "common/base.h"

struct permit_key permit_key_of(const struct caller *caller, const struct inode *inode,
                                enum permit_action action, uint32_t argument)
{
    const struct p9_attributes *attributes = &inode->attributes;

    return (struct permit_key){.mount = attributes->gen,
                               .action = action,
                               .argument = argument,
                               .caller_uid = caller->uid,
                               .caller_gid = caller->gid,
                               .uid = attributes->uid,
                               .gid = attributes->gid,
                               .mode = attributes->mode};
}

static size_t slot_of(const struct permits *permits, const struct permit_key *key)
{
    size_t slot = 0;

    while (slot < MAX_PERMITS && memcmp(&permits->slots[slot].key, key, sizeof *key) != 0)
        slot++;
    return slot;
}

const struct permit *permit_find(const struct permits *permits, const struct permit_key *key)
{
    size_t slot = slot_of(permits, key);

    return slot < MAX_PERMITS ? &permits->slots[slot] : NULL;
}

void permit_grant(struct permits *permits, struct permit permit)
{
    size_t slot = slot_of(permits, &permit.key);

    if (slot == MAX_PERMITS)
        slot = permits->next++ % MAX_PERMITS;
    permits->slots[slot] = permit;
}

void permit_withdraw_unless_safe(struct permits *permits, struct host_traits traits)
{
    if (traits.is_nearly_full || traits.close_may_fail)
        permit_withdraw_all(permits);
}

void permit_withdraw_all(struct permits *permits)
{
    *permits = (struct permits){0};
}
