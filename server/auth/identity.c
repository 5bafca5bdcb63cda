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

static struct identity for_trusted(const struct privilege *privilege, const struct rules *rules,
                                   const struct account *account)
{
    if (!privilege->can_impersonate)
        return identity_of_server(privilege);
    if (rules->squash)
        return checked(rules->squash);
    /* Mapped files all belong to one real user: the one that the peer's root would be. */
    if (rules->no_root_squash && rules->map_owners)
        return identity_of_server(privilege);
    if (rules->no_root_squash)
        return (struct identity){.mode = IDENTITY_UNCHECKED,
                                 .uid = account->uid,
                                 .gid = account->gid,
                                 .group_choice = GROUP_ANY};
    if (account->uid == 0 || rules->map_owners)
        return (struct identity){.mode = IDENTITY_CHECKED, .uid = NOBODY, .gid = NOBODY};

    struct identity identity = checked(account);
    identity.squashes_root_group = true;
    identity.group_choice = GROUP_ANY;
    identity_choose_group(&identity, account->gid);
    return identity;
}

int identity_resolve(struct identity *identity, const struct privilege *privilege,
                     const struct rules *rules, const struct peer *peer,
                     const struct account *account)
{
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
        *identity = for_trusted(privilege, rules, account);
        break;
    }
    identity->mapped_uid = account->uid;
    identity->mapped_gid = account->gid;
    return 0;
}

void identity_choose_group(struct identity *identity, gid_t gid)
{
    /* A group that is not the user's is no error: Linux names a setgid directory's group, which the
     * host then applies by itself. */
    if (gid == (gid_t)-1 ||
        (identity->group_choice == GROUP_OWN && !account_has_group(identity->groups, gid)))
        return;
    identity->mapped_gid = gid;
    if (identity->group_choice != GROUP_FIXED)
        identity->gid = gid == 0 && identity->squashes_root_group ? NOBODY : gid;
}
