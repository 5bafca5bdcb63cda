/* Decides whom a request acts as, from the export's rules, the peer and the account that it names.
 * Pure functions, cheap enough for every request, so new rules reach old fids at once. */
#pragma once

#include "server/auth/rules.h"

/* The server's own standing. */
struct privilege {
    uid_t uid;
    gid_t gid;
    bool can_impersonate;
};

enum identity_mode {
    IDENTITY_UNCHANGED, /* an unprivileged server stays as it is */
    IDENTITY_CHECKED,   /* the host checks permissions, as for any process of that user */
    /* The ids only set ownership. A peer whose root is not squashed can be anyone, so checking it
     * again protects nothing, and it breaks programs whose groups 9P cannot carry. */
    IDENTITY_UNCHECKED,
};

struct identity {
    enum identity_mode mode;
    uid_t uid;
    gid_t gid;
    const struct account *groups; /* borrowed; NULL for none */
    bool squashes_root_group;
    bool writes_data; /* such work must clear setuid bits, as the user's own would */

    /* With --map-owners, what new files are recorded as. */
    uid_t mapped_uid;
    gid_t mapped_gid;

    enum {
        GROUP_FIXED,
        GROUP_OWN,
        GROUP_ANY,
    } group_choice;
};

enum admission {
    ADMIT_NEVER,
    ADMIT_AS_ITSELF,
    ADMIT_TRUSTED,
};

enum admission identity_admission(const struct privilege *privilege, const struct rules *rules,
                                  const struct peer *peer);

/* Returns 0, -EACCES if the peer is not admitted, or -EPERM if it may not act for that account. */
int identity_resolve(struct identity *identity, const struct privilege *privilege,
                     const struct rules *rules, const struct peer *peer,
                     const struct account *account);

/* Takes on the group that a message names, as far as the peer may choose it. */
void identity_choose_group(struct identity *identity, gid_t gid);

/* The server itself, with all the power that it has. */
struct identity identity_of_server(const struct privilege *privilege);

/* Whether the host checks the groups that a trusted peer names. */
bool identity_uses_groups(const struct privilege *privilege, const struct rules *rules);
