#include "server/auth/group_cache.h"

#include "common/base.h"

#define LIFETIME (10 * SECOND)

static struct group_cache_entry *entry_of(struct group_cache *cache, uid_t uid)
{
    for (size_t i = 0; i < GROUP_CACHE_SIZE; i++) {
        if (cache->entries[i].account && cache->entries[i].account->uid == uid)
            return &cache->entries[i];
    }
    return NULL;
}

static struct group_cache_entry *oldest_entry(struct group_cache *cache)
{
    struct group_cache_entry *oldest = &cache->entries[0];

    for (size_t i = 1; i < GROUP_CACHE_SIZE; i++) {
        if (cache->entries[i].expires < oldest->expires)
            oldest = &cache->entries[i];
    }
    return oldest;
}

const struct account *group_cache_find(struct group_cache *cache, uid_t uid, uint64_t now,
                                       bool *must_look_up)
{
    struct group_cache_entry *entry = entry_of(cache, uid);

    *must_look_up = !entry || entry->expires <= now;
    if (!entry)
        return NULL;
    if (*must_look_up)
        entry->expires = now + LIFETIME;
    return entry->account;
}

void group_cache_store(struct group_cache *cache, struct account *account, uint64_t now)
{
    struct group_cache_entry *entry = entry_of(cache, account->uid);

    if (!entry)
        entry = oldest_entry(cache);
    account_release(entry->account);
    *entry = (struct group_cache_entry){account, now + LIFETIME};
}

void group_cache_empty(struct group_cache *cache)
{
    for (size_t i = 0; i < GROUP_CACHE_SIZE; i++)
        account_release(cache->entries[i].account);
    *cache = (struct group_cache){0};
}
