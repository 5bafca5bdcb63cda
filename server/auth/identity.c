#include "server/auth/identity.h"

#include <errno.h>

enum admission identity_admission(const struct privilege *privilege, const struct rules *rules,
                                  const struct peer *peer)
{
    if (rules_trust(rules, peer, privilege->uid))
        return ADMIT_TRUSTED;
    return peer->kind == PEER_LOCAL && privilege->can_impersonate ? ADMIT_AS_ITSELF : ADMIT_NEVER;
}

struct identity identity_of_server(const struct privilege *privilege)
{
    return (struct identity){.mode = privilege->can_impersonate ? IDENTITY_UNCHECKED
                                                                : IDENTITY_UNCHANGED,
                             .uid = privilege->uid,
                             .gid = privilege->gid};
}

const char *identity_check_rules(const struct privilege *privilege, const struct rules *rules)
{
    if (privilege->can_impersonate)
        return NULL;
    if (rules->squash && rules->squash->uid != privilege->uid)
        return "--squash to another user needs root; without it, everyone acts as the server's "
               "user";
    if (!id_map_reaches(&rules->maps.uids, privilege->uid))
        return "a map that leaves out the server's own uid needs root; without it, everyone acts "
               "as "
               "the server's user";
    if (!id_map_reaches(&rules->maps.gids, privilege->gid))
        return "a map that leaves out the server's own gid needs root; without it, everyone acts "
               "in "
               "the server's group";
    return NULL;
}

bool identity_uses_groups(const struct privilege *privilege, const struct rules *rules)
{
    return privilege->can_impersonate && !rules->no_root_squash && !rules->squash &&
           !rules->map_owners;
}

static struct identity checked(const struct account *account)
{
    return (struct identity){
        .mode = IDENTITY_CHECKED, .uid = account->uid, .gid = account->gid, .groups = account};
}

const struct id_maps *identity_maps(const struct privilege *privilege, const struct rules *rules,
                                    const struct peer *peer)
{
    return rules_map_ids(rules) && rules_trust(rules, peer, privilege->uid) ? &rules->maps : NULL;
}

uid_t identity_host_uid(const struct id_maps *maps, uid_t uid)
{
    return maps ? id_map_to_host(&maps->uids, uid) : uid;
}

gid_t identity_host_gid(const struct id_maps *maps, gid_t gid)
{
    return maps ? id_map_to_host(&maps->gids, gid) : gid;
}

/* The host's database may put a user in groups that the map does not give to the peer. */
static gid_t if_reachable(const struct id_maps *maps, gid_t host_gid)
{
    return !maps || id_map_reaches(&maps->gids, host_gid) ? host_gid : ID_NONE;
}

/* A reload may have mapped the account to another user than the one that was looked up for it. */
static bool has_current_groups(const struct id_maps *maps, const struct account *account)
{
    return account->groups_of == ID_NONE ||
           account->groups_of == identity_host_uid(maps, account->uid);
}

/* The host's gid for a trusted peer's account. */
static gid_t primary_group(const struct id_maps *maps, const struct account *account)
{
    gid_t gid = ID_NONE;

    if (account->asserted)
        gid = identity_host_gid(maps, account->gid);
    else if (has_current_groups(maps, account))
        gid = if_reachable(maps, account->gid);
    return gid == ID_NONE ? NOBODY : gid;
}

static void set_gid(struct identity *identity, gid_t gid)
{
    identity->gid = gid == 0 && identity->squashes_root_group ? NOBODY : gid;
}

/* A user with no privilege, in any group but root's. Root itself, and an unmapped user, are nobody.
 * `uid` and `gid` are the host's. */
static struct identity root_squashed(uid_t uid, gid_t gid)
{
    if (uid == 0 || uid == ID_NONE)
        return (struct identity){.mode = IDENTITY_CHECKED, .uid = NOBODY, .gid = NOBODY};
    struct identity identity = {.mode = IDENTITY_CHECKED,
                                .uid = uid,
                                .squashes_root_group = true,
                                .group_choice = GROUP_ANY};
    set_gid(&identity, gid);
    return identity;
}

/* With mapped owners, all files belong to one real user: the one that the peer's root would be. */
static struct identity real_owner(const struct privilege *privilege, const struct rules *rules,
                                  const struct id_maps *maps)
{
    uid_t uid = identity_host_uid(maps, 0);
    gid_t gid = identity_host_gid(maps, 0);

    if (uid == 0 && rules->no_root_squash)
        return identity_of_server(privilege);
    struct identity identity = root_squashed(uid, gid == ID_NONE ? NOBODY : gid);
    identity.group_choice = GROUP_FIXED;
    return identity;
}

static struct identity for_trusted(const struct privilege *privilege, const struct rules *rules,
                                   const struct id_maps *maps, const struct account *account)
{
    if (!privilege->can_impersonate)
        return identity_of_server(privilege);
    if (rules->squash)
        return checked(rules->squash);
    if (rules->map_owners)
        return real_owner(privilege, rules, maps);

    uid_t uid = identity_host_uid(maps, account->uid);
    gid_t gid = primary_group(maps, account);
    if (rules->no_root_squash && uid != ID_NONE)
        return (struct identity){
            .mode = IDENTITY_UNCHECKED, .uid = uid, .gid = gid, .group_choice = GROUP_ANY};
    struct identity identity = root_squashed(uid, gid);
    if (identity.uid == uid && has_current_groups(maps, account))
        identity.groups = account;
    return identity;
}

int identity_resolve(struct identity *identity, const struct privilege *privilege,
                     const struct rules *rules, const struct peer *peer,
                     const struct account *account)
{
    const struct id_maps *maps = identity_maps(privilege, rules, peer);

    switch (identity_admission(privilege, rules, peer)) {
    case ADMIT_NEVER:
        return -EACCES;
    case ADMIT_AS_ITSELF:
        if (account->uid != peer->uid || account->asserted)
            return -EPERM;
        *identity = checked(account);
        identity->group_choice = GROUP_OWN;
        break;
    case ADMIT_TRUSTED:
        *identity = for_trusted(privilege, rules, maps, account);
        break;
    }
    identity->maps = maps;
    identity->mapped_uid = account->uid;
    identity->mapped_gid =
        maps && !account->asserted ? id_map_to_client(&maps->gids, account->gid) : account->gid;
    return 0;
}

gid_t identity_group(const struct identity *identity, size_t index)
{
    gid_t gid = identity->groups->groups[index];

    /* The user of --squash, or a peer that acts as itself, has all its groups. */
    if (!identity->squashes_root_group)
        return gid;
    gid = identity->groups->groups_of == ID_NONE ? identity_host_gid(identity->maps, gid)
                                                 : if_reachable(identity->maps, gid);
    return gid == 0 ? ID_NONE : gid;
}

void identity_choose_group(struct identity *identity, gid_t gid)
{
    /* A group that is not the user's is no error: Linux names a setgid directory's group, which the
     * host then applies by itself. */
    if (gid == (gid_t)-1 ||
        (identity->group_choice == GROUP_OWN && !account_has_group(identity->groups, gid)))
        return;
    identity->mapped_gid = gid;
    gid_t host_gid = identity_host_gid(identity->maps, gid);
    if (identity->group_choice != GROUP_FIXED && host_gid != ID_NONE)
        set_gid(identity, host_gid);
}
