/* Decides whom a request acts as, from the export's rules, the peer and the account that it names.
 * Pure functions, for any thread. They are cheap enough to run for every request, so reloaded rules
 * apply to existing fids at once. */
#pragma once

#include "server/auth/rules.h"

/* Who the server process itself is. */
struct privilege {
    uid_t uid;
    gid_t gid;
    bool can_impersonate; /* it has CAP_SETUID and CAP_SETGID */
};

enum identity_mode {
    IDENTITY_UNCHANGED, /* an unprivileged server keeps its own credentials */
    IDENTITY_CHECKED,   /* the host checks permissions, as for any process of that user */
    /* With root's capabilities, so the ids only decide who owns new files. A peer whose root is not
     * squashed can claim any user, so checking permissions protects nothing, and it would break
     * programs whose supplementary groups 9P cannot carry. */
    IDENTITY_UNCHECKED,
};

struct identity {
    enum identity_mode mode;
    uid_t uid;
    gid_t gid;
    const struct account *groups; /* borrowed; NULL for none; see identity_group */
    const struct id_maps *maps;   /* borrowed from the rules; NULL if the peer has the host's ids */
    bool squashes_root_group;
    bool writes_data; /* such work must clear setuid bits, as the user's own would */

    /* With --map-owners, what new files are recorded as. */
    uid_t mapped_uid;
    gid_t mapped_gid;

    enum {
        GROUP_FIXED, /* the gid in a message is ignored */
        GROUP_OWN,   /* it counts if the user is in that group */
        GROUP_ANY,
    } group_choice;
};

enum admission {
    ADMIT_NEVER,
    ADMIT_AS_ITSELF, /* a local peer, only under its own uid */
    ADMIT_TRUSTED,   /* the peer may say which user it acts for */
};

enum admission identity_admission(const struct privilege *privilege, const struct rules *rules,
                                  const struct peer *peer);

/* Returns 0, -EACCES if the peer is not admitted, or -EPERM if it may not act for that account. */
int identity_resolve(struct identity *identity, const struct privilege *privilege,
                     const struct rules *rules, const struct peer *peer,
                     const struct account *account);

/* The host's gid for one of identity->groups, or ID_NONE if the identity does without it. */
gid_t identity_group(const struct identity *identity, size_t index);

/* The id maps that hold for a peer, or NULL. A peer that acts as itself has the host's ids. */
const struct id_maps *identity_maps(const struct privilege *privilege, const struct rules *rules,
                                    const struct peer *peer);
/* What the ids that a peer names are on the host, or ID_NONE. `maps` may be NULL. */
uid_t identity_host_uid(const struct id_maps *maps, uid_t uid);
gid_t identity_host_gid(const struct id_maps *maps, gid_t gid);

/* Takes on the group that a message names, as far as the peer may choose it. */
void identity_choose_group(struct identity *identity, gid_t gid);

/* The server itself, with all the capabilities that it has kept. */
struct identity identity_of_server(const struct privilege *privilege);

/* Returns NULL, or a static phrase that says why this server cannot keep to the rules. */
const char *identity_check_rules(const struct privilege *privilege, const struct rules *rules);

/* Whether the host checks the groups that a trusted peer names. */
bool identity_uses_groups(const struct privilege *privilege, const struct rules *rules);
