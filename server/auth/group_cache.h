/* What the host's database said lately of some users' groups, so that a Tchain which asks for them
 * seldom waits for the name service. Belongs to one event loop. Times are by clock_now(). */
#pragma once

#include "server/auth/account.h"

#include <stdint.h>

enum {
    GROUP_CACHE_SIZE = 64,
};

struct group_cache_entry {
    struct account *account; /* held; NULL in an unused entry */
    uint64_t expires;
};

/* Starts zeroed. */
struct group_cache {
    struct group_cache_entry entries[GROUP_CACHE_SIZE];
};

/* Returns the user's account, borrowed until the next store, or NULL. `*must_look_up` is set if
 * there is none, and for one caller each time that it has grown old; the others go on using it. */
const struct account *group_cache_find(struct group_cache *cache, uid_t uid, uint64_t now,
                                       bool *must_look_up);
/* Takes the account. If the cache is full, the oldest goes. */
void group_cache_store(struct group_cache *cache, struct account *account, uint64_t now);
void group_cache_empty(struct group_cache *cache);
