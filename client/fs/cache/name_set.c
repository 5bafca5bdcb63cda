/* Knows that a name is absent without having asked for it.
 *
 * Dentries cannot tell, since they go when the kernel forgets their inodes. So a directory keeps a
 * hash of each name that it may have: those of a whole listing, and all that were reported or made
 * since. Nothing is ever taken out. A name whose hash is there is looked up as usual. */
#include "client/fs/cache/rules.h"
#include "common/hash.h"

#include <stdlib.h>

enum {
    FIRST_SLOTS = 16,
    MOST_SLOTS = 1 << 22, /* in all directories together */
};

/* The host's file system may fold case. For ASCII the hash does too. */
static uint32_t hash_of(struct p9_string name)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < name.length; i++)
        hash = hash_number(hash + ((unsigned char)name.data[i] | 0x20U));
    return (uint32_t)hash | 1U << 31;
}

static bool is_ascii(const char *name)
{
    while (*name && (unsigned char)*name < 0x80)
        name++;
    return !*name;
}

/* The slot that has the hash, or else the free one where it belongs. */
static size_t slot_of(const struct name_set *names, uint32_t hash)
{
    size_t slot = hash % names->capacity;

    while (names->hashes[slot] && names->hashes[slot] != hash)
        slot = (slot + 1) % names->capacity;
    return slot;
}

/* Without room the directory is left with no set. */
static struct name_set *resize(struct cache *cache, struct inode *directory, size_t capacity)
{
    const struct name_set *old = directory->cached.directory.names;
    struct name_set *names = cache->name_set_slots + capacity <= MOST_SLOTS
                                 ? calloc(1, sizeof *names + capacity * sizeof *names->hashes)
                                 : NULL;

    if (names) {
        if (old)
            *names = *old;
        names->capacity = capacity;
        cache->name_set_slots += capacity;
        for (size_t i = 0; old && i < old->capacity; i++) {
            if (old->hashes[i])
                names->hashes[slot_of(names, old->hashes[i])] = old->hashes[i];
        }
    }
    inode_free_names(cache, directory);
    directory->cached.directory.names = names;
    return names;
}

void cache_begin_names(struct cache *cache, struct inode *directory, uint64_t now)
{
    struct name_set *names = directory->cached.directory.names;

    if (!cache->policy.pipelines || (names && names->expires > now))
        return;
    inode_free_names(cache, directory);
    names = resize(cache, directory, FIRST_SLOTS);
    if (names)
        names->since = next_sequence(cache);
}

void cache_add_name(struct cache *cache, struct inode *directory, struct p9_string name)
{
    struct name_set *names = directory->cached.directory.names;

    if (names && 2 * names->count >= names->capacity)
        names = resize(cache, directory, 2 * names->capacity);
    if (!names)
        return;
    uint32_t hash = hash_of(name);
    size_t slot = slot_of(names, hash);
    names->count += !names->hashes[slot];
    names->hashes[slot] = hash;
}

void cache_fill_names(struct cache *cache, struct inode *directory, struct listed_part part,
                      struct ticket ticket)
{
    struct name_set *names = directory->cached.directory.names;

    if (!names || names->next_offset != part.offset || ticket.sequence < names->since ||
        !is_trusted(cache, directory, ticket))
        return;
    names->next_offset = part.next_offset;
    if (part.is_last)
        names->expires = expiry_under(cache, directory, ticket);
}

bool cache_lacks_name(const struct cache *cache, struct inode *directory, const char *name,
                      uint64_t now)
{
    const struct name_set *names = directory->cached.directory.names;
    const struct dentry *dentry = dentry_find(cache, directory, name);

    if (dentry && dentry->inode)
        return false;
    /* Without Tbarrier, the report of what a lock's last holder made may still be on its way. */
    if (dentry && dentry->cached.expires > now &&
        ((dentry->cached.is_watched && cache->policy.has_barrier) ||
         is_dentry_trusted(cache, dentry)))
        return cache->policy.mode != CACHE_NONE;
    return names && names->expires > now && is_ascii(name) &&
           !names->hashes[slot_of(names, hash_of(p9_string_of(name)))];
}
