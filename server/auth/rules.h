/* The access rules of an export. Once in force they never change, so any thread may read them. They
 * own what they point at. */
#pragma once

#include "server/auth/peer.h"
#include "server/auth/privsep.h"

/* One --allow. */
struct allowance {
    enum peer_kind kind;
    uint32_t id; /* a uid or a CID */
    struct in6_addr network;
    unsigned prefix_bits;
};

enum rate_kind {
    RATE_OPERATIONS,
    RATE_BYTES,
    RATE_KINDS,
};

/* In a second; 0 for no limit. */
struct rates {
    uint64_t peer[RATE_KINDS];  /* for each peer of the export */
    uint64_t total[RATE_KINDS]; /* for all of them together */
};

static inline bool rates_are_set(const struct rates *rates)
{
    return rates->peer[RATE_OPERATIONS] | rates->peer[RATE_BYTES] | rates->total[RATE_OPERATIONS] |
           rates->total[RATE_BYTES];
}

struct rules {
    bool read_only;
    bool no_root_squash;
    bool map_owners;
    struct account *squash; /* may be NULL */
    struct allowance *allowances;
    size_t allowance_count;
    struct id_maps maps; /* for trusted peers */
    /* While the rules are built: the map is from a more general place, and the next range starts
     * another. */
    bool inherits_uids, inherits_gids;
    struct rates rates;
};

/* These two return NULL, or a static phrase that says what is wrong with `text`. */
const char *rules_add_allowance(struct rules *rules, const char *text, struct privsep *privsep);
const char *rules_set_squash(struct rules *rules, const char *text, struct privsep *privsep);
/* Comes between the rules of one place and those of a more specific one, whose id maps are to
 * replace them. */
void rules_inherit(struct rules *rules);
/* The map that a further range goes in. */
struct id_map *rules_own_uids(struct rules *rules);
struct id_map *rules_own_gids(struct rules *rules);
/* Comes after the last rule. */
void rules_complete(struct rules *rules);
void rules_destroy(struct rules *rules);

/* Whether the peer may say which user it acts for. */
bool rules_trust(const struct rules *rules, const struct peer *peer, uid_t server_uid);
bool rules_map_ids(const struct rules *rules);
bool rules_allow_any(const struct rules *rules, enum peer_kind kind);

/* The value of the --allow that would make a peer trusted. */
void rules_suggest(const struct peer *peer, char *text, size_t size);
