#include "server/auth/account.h"

#include "common/base.h"
#include "common/value.h"

#include <endian.h>
#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum account_field {
    ACCOUNT_UID = 1,
    ACCOUNT_GID = 2,
    ACCOUNT_GROUPS = 3, /* four bytes each, little-endian */
    ACCOUNT_IS_ASSERTED = 4,
    ACCOUNT_GROUPS_OF = 5,
};

size_t account_size(size_t group_count)
{
    return sizeof(struct account) + group_count * sizeof(gid_t);
}

struct account *account_new(uid_t uid, gid_t gid, size_t group_count)
{
    struct account *account = calloc(1, account_size(group_count));

    if (account) {
        account->references = 1;
        account->uid = uid;
        account->gid = gid;
        account->groups_of = uid;
        account->group_count = group_count;
    }
    return account;
}

struct account *account_hold(struct account *account)
{
    account->references++;
    return account;
}

void account_release(struct account *account)
{
    if (account && --account->references == 0)
        free(account);
}

bool account_has_group(const struct account *account, gid_t gid)
{
    for (size_t i = 0; i < account->group_count; i++) {
        if (account->groups[i] == gid)
            return true;
    }
    return account->gid == gid;
}

void account_save(struct state *state, unsigned field, const struct account *account)
{
    if (!account)
        return;
    size_t start = state_begin(state, field);
    state_put(state, ACCOUNT_UID, account->uid);
    state_put(state, ACCOUNT_GID, account->gid);
    state_put(state, ACCOUNT_IS_ASSERTED, account->asserted);
    state_put(state, ACCOUNT_GROUPS_OF, account->groups_of);
    size_t groups = state_begin(state, ACCOUNT_GROUPS);
    for (size_t i = 0; i < account->group_count; i++)
        state_append(state, &(uint32_t){htole32(account->groups[i])}, sizeof(uint32_t));
    state_end(state, groups);
    state_end(state, start);
}

struct account *account_restore(const struct record *parent, unsigned field)
{
    struct record saved;

    if (!record_open(&saved, parent, field))
        return NULL;
    struct state_bytes groups = record_get_bytes(&saved, ACCOUNT_GROUPS);
    struct account *account =
        account_new((uid_t)record_get(&saved, ACCOUNT_UID), (gid_t)record_get(&saved, ACCOUNT_GID),
                    groups.size / sizeof(uint32_t));
    if (!account) {
        state_fail(saved.state, -ENOMEM);
        return NULL;
    }
    account->asserted = record_get(&saved, ACCOUNT_IS_ASSERTED);
    account->groups_of = (uid_t)record_get(&saved, ACCOUNT_GROUPS_OF);
    record_copy(&saved, ACCOUNT_GROUPS, account->groups, account->group_count * sizeof(uint32_t));
    for (size_t i = 0; i < account->group_count; i++)
        account->groups[i] = le32toh(account->groups[i]);
    return account;
}

static bool parse_id(const char *text, uint32_t *id)
{
    uint64_t number;

    if (value_parse_number(text, UINT32_MAX - 1, &number) != 0)
        return false;
    *id = (uint32_t)number;
    return true;
}

static bool find_group(const char *name, gid_t *gid)
{
    if (parse_id(name, gid))
        return true;
    const struct group *group = getgrnam(name);
    if (group)
        *gid = group->gr_gid;
    return group;
}

int account_find(const char *name, struct account **account)
{
    const char *group_name = strchr(name, ':');
    char user_name[LOGIN_NAME_MAX];
    gid_t groups[ACCOUNT_MAX_GROUPS];
    int count = 0;
    uid_t uid = NOBODY;
    gid_t gid = NOBODY;

    snprintf(user_name, sizeof user_name, "%.*s", (int)strcspn(name, ":"), name);
    bool numeric = parse_id(user_name, &uid);
    errno = 0;
    const struct passwd *user = numeric ? getpwuid(uid) : getpwnam(user_name);
    /* getpwnam(3) has many errno values for "no such user"; these mean that the look-up failed. */
    if (!user && (errno == EIO || errno == EAGAIN || errno == ENOMEM || errno == EMFILE))
        return -errno;
    if (!user && !numeric)
        return -ENOENT;
    if (user) {
        uid = user->pw_uid;
        gid = user->pw_gid;
    }
    if (group_name) {
        if (!find_group(group_name + 1, &gid))
            return -ENOENT;
    }
    if (user && !group_name) {
        count = ACCOUNT_MAX_GROUPS;
        getgrouplist(user->pw_name, gid, groups, &count);
    }
    *account = account_new(uid, gid, MIN((size_t)count, ARRAY_LENGTH(groups)));
    if (!*account)
        return -ENOMEM;
    memcpy((*account)->groups, groups, (*account)->group_count * sizeof *groups);
    return 0;
}
