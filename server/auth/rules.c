#include "server/auth/rules.h"

#include "common/value.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *parse_network(struct allowance *allowance, const char *text)
{
    const char *slash = strchr(text, '/');
    char host[INET6_ADDRSTRLEN + 1];
    struct in_addr v4;
    uint64_t width = 128;

    snprintf(host, sizeof host, "%.*s", (int)strcspn(text, "/"), text);
    if (inet_pton(AF_INET, host, &v4) == 1) {
        allowance->network = peer_map_ipv4(v4);
        width = 32;
    } else if (inet_pton(AF_INET6, host, &allowance->network) != 1) {
        return "expected a network such as 192.168.122.0/24, uid:USER or vsock:CID";
    }
    uint64_t bits = width;
    int error = slash ? value_parse_number(slash + 1, width, &bits) : 0;
    if (error)
        return "the prefix must be a number up to 32, or up to 128 for IPv6";
    allowance->kind = PEER_NETWORK;
    allowance->prefix_bits = (unsigned)(128 - width + bits);
    return NULL;
}

static const char *parse_allowance(struct allowance *allowance, const char *text,
                                   struct privsep *privsep)
{
    if (strncasecmp(text, "uid:", 4) == 0) {
        struct account *account;
        if (privsep_find_account(privsep, text + 4, &account) != 0)
            return "there is no such user; give a name from getent passwd, or a number";
        *allowance = (struct allowance){.kind = PEER_LOCAL, .id = account->uid};
        account_release(account);
        return NULL;
    }
    if (strncasecmp(text, "vsock:", 6) == 0) {
        uint64_t cid;
        if (value_parse_number(text + 6, UINT32_MAX, &cid) != 0)
            return "expected vsock:CID, with the guest's number";
        *allowance = (struct allowance){.kind = PEER_VSOCK, .id = (uint32_t)cid};
        return NULL;
    }
    return parse_network(allowance, text);
}

const char *rules_add_allowance(struct rules *rules, const char *text, struct privsep *privsep)
{
    struct allowance allowance = {0};
    const char *problem = parse_allowance(&allowance, text, privsep);

    if (problem)
        return problem;
    struct allowance *grown =
        reallocarray(rules->allowances, rules->allowance_count + 1, sizeof *grown);
    if (!grown)
        return "out of memory";
    rules->allowances = grown;
    grown[rules->allowance_count++] = allowance;
    return NULL;
}

const char *rules_set_squash(struct rules *rules, const char *text, struct privsep *privsep)
{
    struct account *account;

    if (privsep_find_account(privsep, text, &account) != 0)
        return "there is no such user or group; give names from getent passwd and getent group";
    account_release(rules->squash);
    rules->squash = account;
    return NULL;
}

void rules_inherit(struct rules *rules)
{
    rules->inherits_uids = rules->inherits_gids = true;
}

static struct id_map *own_map(struct id_map *map, bool *is_inherited)
{
    if (*is_inherited)
        id_map_clear(map);
    *is_inherited = false;
    return map;
}

struct id_map *rules_own_uids(struct rules *rules)
{
    return own_map(&rules->maps.uids, &rules->inherits_uids);
}

struct id_map *rules_own_gids(struct rules *rules)
{
    return own_map(&rules->maps.gids, &rules->inherits_gids);
}

void rules_complete(struct rules *rules)
{
    /* An unsquashed peer works with root's capabilities, because it could claim to be root anyway.
     * Under a map that keeps root out of its reach, it could not. */
    if (!id_map_reaches(&rules->maps.uids, 0))
        rules->no_root_squash = false;
}

void rules_destroy(struct rules *rules)
{
    id_map_clear(&rules->maps.uids);
    id_map_clear(&rules->maps.gids);
    account_release(rules->squash);
    free(rules->allowances);
}

static bool in_network(const struct allowance *allowance, const struct in6_addr *address)
{
    unsigned whole = allowance->prefix_bits / 8;
    unsigned rest = allowance->prefix_bits % 8;
    const uint8_t *ours = allowance->network.s6_addr;

    /* An IPv6 network, even ::/0, never matches an IPv4 peer. */
    return IN6_IS_ADDR_V4MAPPED(&allowance->network) == IN6_IS_ADDR_V4MAPPED(address) &&
           memcmp(ours, address->s6_addr, whole) == 0 &&
           (rest == 0 || (ours[whole] ^ address->s6_addr[whole]) >> (8 - rest) == 0);
}

static bool allowance_matches(const struct allowance *allowance, const struct peer *peer)
{
    if (allowance->kind != peer->kind)
        return false;
    if (peer->kind == PEER_NETWORK)
        return in_network(allowance, &peer->address);
    return allowance->id == (peer->kind == PEER_LOCAL ? peer->uid : peer->cid);
}

bool rules_trust(const struct rules *rules, const struct peer *peer, uid_t server_uid)
{
    if (peer->kind == PEER_INHERITED ||
        (peer->kind == PEER_LOCAL && (peer->uid == 0 || peer->uid == server_uid)))
        return true;
    for (size_t i = 0; i < rules->allowance_count; i++) {
        if (allowance_matches(&rules->allowances[i], peer))
            return true;
    }
    return false;
}

bool rules_map_ids(const struct rules *rules)
{
    return !id_map_is_empty(&rules->maps.uids) || !id_map_is_empty(&rules->maps.gids);
}

bool rules_allow_any(const struct rules *rules, enum peer_kind kind)
{
    for (size_t i = 0; i < rules->allowance_count; i++) {
        if (rules->allowances[i].kind == kind)
            return true;
    }
    return false;
}

void rules_suggest(const struct peer *peer, char *text, size_t size)
{
    if (peer->kind == PEER_LOCAL)
        snprintf(text, size, "uid:%u", peer->uid);
    else if (peer->kind == PEER_VSOCK)
        snprintf(text, size, "vsock:%u", peer->cid);
    else if (IN6_IS_ADDR_V4MAPPED(&peer->address))
        inet_ntop(AF_INET, peer->address.s6_addr + 12, text, (socklen_t)size);
    else
        inet_ntop(AF_INET6, &peer->address, text, (socklen_t)size);
}
