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

struct rules {
    bool read_only;
    bool no_root_squash;
    bool map_owners;
    struct account *squash; /* may be NULL */
    struct allowance *allowances;
    size_t allowance_count;
};

/* These two return NULL, or a static phrase that says what is wrong with `text`. */
const char *rules_add_allowance(struct rules *rules, const char *text, struct privsep *privsep);
const char *rules_set_squash(struct rules *rules, const char *text, struct privsep *privsep);
void rules_destroy(struct rules *rules);

/* Whether the peer may say which user it acts for. */
bool rules_trust(const struct rules *rules, const struct peer *peer, uid_t server_uid);
bool rules_allow_any(const struct rules *rules, enum peer_kind kind);

/* The value of the --allow that would make a peer trusted. */
void rules_suggest(const struct peer *peer, char *text, size_t size);
