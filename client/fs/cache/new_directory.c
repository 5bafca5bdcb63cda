/* A directory that this mount makes is watched from the start, in the chain of its Tmkdir.
 *
 * A watch's cookie is usually its directory's key, which is not known by then. So that watch gets a
 * number of ours instead, an alias. */
#include "client/fs/cache/rules.h"
#include "common/hash.h"

#include <stdlib.h>

uint64_t cache_new_watch_alias(struct cache *cache)
{
    bool is_wanted = cache->policy.mode == CACHE_FAST || cache->policy.raises_events;

    return is_wanted && cache->policy.has_watches ? hash_number(next_sequence(cache)) : 0;
}

struct inode *cache_watched_directory(const struct cache *cache, uint64_t cookie)
{
    struct table_entry *entry = table_find(&cache->watch_aliases, &cookie, sizeof cookie);
    struct inode *inode = entry ? CONTAINER_OF(entry, struct watch_alias, entry)->directory
                                : inode_with_key(cache, cookie);

    return inode && inode_is_directory(inode) ? inode : NULL;
}

bool cache_adopt_watch(struct cache *cache, struct inode *directory, uint64_t cookie,
                       struct ticket ticket)
{
    struct directory_state *state = &directory->cached.directory;
    struct watch_alias *alias = malloc(sizeof *alias);

    inode_free_alias(cache, directory);
    if (!alias)
        return false;
    *alias = (struct watch_alias){.cookie = cookie, .directory = directory};
    if (table_add(&cache->watch_aliases, &alias->entry, &alias->cookie, sizeof cookie) != 0) {
        free(alias);
        return false;
    }
    state->alias = alias;
    state->watch = WATCH_ACTIVE;
    state->watch_since = next_sequence(cache);
    /* A report that came before the alias was known may have been about this directory. */
    state->watch_token = cache->stray_report > ticket.sequence ? 0 : ticket.sequence;
    return true;
}

void cache_note_empty(struct cache *cache, struct inode *directory, struct ticket ticket)
{
    struct directory_state *state = &directory->cached.directory;

    if (!is_trusted(cache, directory, ticket))
        return;
    cache_begin_names(cache, directory, ticket.time);
    if (state->names)
        state->names->expires = expiry_under(cache, directory, ticket);
    state->made = ticket.sequence;
}

void cache_note_touched(struct cache *cache, struct inode *directory)
{
    directory->cached.directory.made = 0;
    inode_free_names(cache, directory);
}

bool cache_is_ours_since(const struct inode *directory, uint64_t sequence)
{
    return directory->cached.directory.made > sequence;
}
