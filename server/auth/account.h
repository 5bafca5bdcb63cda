/* A user with its groups, as a peer names it or as the host's database has it.
 *
 * An account never changes, so work may read it. Its reference count belongs to one thread at a
 * time. */
#pragma once

#include "common/id_map.h"
#include "server/state/state.h"

#include <sys/types.h>

enum {
    ACCOUNT_MAX_GROUPS = 4096,
};

struct account {
    unsigned references;
    bool asserted; /* the groups come from a Tchain, and nothing has verified them */
    uid_t uid;     /* a peer's is in the peer's numbers, before any id map */
    gid_t gid;
    /* The host's user that the groups belong to, as does the gid unless it is asserted. ID_NONE if
     * the peer has listed them, in its own numbers. */
    uid_t groups_of;
    size_t group_count;
    gid_t groups[];
};

/* The caller fills in the groups. Returns NULL if out of memory. */
struct account *account_new(uid_t uid, gid_t gid, size_t group_count);
struct account *account_hold(struct account *account);
/* Accepts NULL. */
void account_release(struct account *account);

size_t account_size(size_t group_count);
bool account_has_group(const struct account *account, gid_t gid);

/* Accepts NULL. */
void account_save(struct state *state, unsigned field, const struct account *account);
/* Returns NULL if the field is absent, or after setting the state's error. */
struct account *account_restore(const struct record *parent, unsigned field);

/* Reads the host's database, and may wait for it. `name` is USER[:GROUP], by name or number. A
 * number that the database lacks is a user all the same, in no group. Returns 0, -ENOENT, or
 * another negative errno if the database cannot say.
 *
 * One thread at a time, and not inside the sandbox: see privsep_find_account. */
int account_find(const char *name, struct account **account);
