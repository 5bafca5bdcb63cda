#include "server/auth/credentials.h"

#include "common/base.h"

#include <errno.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BIT(capability) (UINT64_C(1) << (capability))

#define TO_IMPERSONATE (BIT(CAP_SETUID) | BIT(CAP_SETGID))
/* CAP_DAC_READ_SEARCH lets the server restore an evicted node, whoever's request needs it. */
#define TO_SERVE (TO_IMPERSONATE | BIT(CAP_DAC_READ_SEARCH))
/* CAP_SYS_ADMIN is for trusted.* attributes, which overlayfs keeps its state in. */
#define TO_BE_ROOT                                                                                 \
    (TO_SERVE | BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) |       \
     BIT(CAP_MKNOD) | BIT(CAP_SETFCAP) | BIT(CAP_SYS_ADMIN))

/* On 32-bit x86 and ARM, SYS_setgroups takes 16-bit ids. */
#ifdef SYS_setgroups32
#define SYS_SETGROUPS SYS_setgroups32
#else
#define SYS_SETGROUPS SYS_setgroups
#endif

static uint64_t permitted_now(void)
{
    cap_t now = cap_get_proc();
    uint64_t bits = 0;

    for (cap_value_t capability = 0; now && capability <= CAP_LAST_CAP; capability++) {
        cap_flag_value_t value = CAP_CLEAR;
        cap_get_flag(now, capability, CAP_PERMITTED, &value);
        bits |= value == CAP_SET ? BIT(capability) : 0;
    }
    cap_free(now);
    return bits;
}

struct privilege credentials_privilege(void)
{
    return (struct privilege){geteuid(), getegid(),
                              (permitted_now() & TO_IMPERSONATE) == TO_IMPERSONATE};
}

static cap_t make_set(uint64_t permitted, uint64_t effective)
{
    cap_t set = cap_init();

    for (cap_value_t capability = 0; set && capability <= CAP_LAST_CAP; capability++) {
        if (permitted & BIT(capability))
            cap_set_flag(set, CAP_PERMITTED, 1, &capability, CAP_SET);
        if (permitted & effective & BIT(capability))
            cap_set_flag(set, CAP_EFFECTIVE, 1, &capability, CAP_SET);
    }
    return set;
}

int credentials_restrict(struct capability_sets *capabilities, bool unchecked)
{
    uint64_t kept = permitted_now() & (unchecked ? TO_BE_ROOT : TO_SERVE);

    if ((kept & TO_IMPERSONATE) != TO_IMPERSONATE)
        kept = 0;
    *capabilities = (struct capability_sets){
        .checked = make_set(kept, TO_IMPERSONATE),
        .unchecked = make_set(kept, kept),
        .unchecked_writing = make_set(kept, kept & ~BIT(CAP_FSETID)),
    };
    if (!capabilities->checked || !capabilities->unchecked || !capabilities->unchecked_writing)
        return -ENOMEM;
    return cap_set_proc(capabilities->unchecked) == 0 ? 0 : -errno;
}

void credentials_free_capabilities(struct capability_sets *capabilities)
{
    cap_free(capabilities->checked);
    cap_free(capabilities->unchecked);
    cap_free(capabilities->unchecked_writing);
}

static int assume_groups(struct credentials *credentials, const struct identity *identity)
{
    size_t offered = identity->groups ? identity->groups->group_count : 0;
    bool same = credentials->groups_known;
    size_t count = 0;

    for (size_t i = 0; i < offered && count < ARRAY_LENGTH(credentials->groups); i++) {
        gid_t group = identity_group(identity, i);
        if (group == ID_NONE)
            continue;
        same = same && credentials->groups[count] == group;
        credentials->groups[count++] = group;
    }
    if (same && count == credentials->group_count)
        return 0;
    credentials->group_count = count;
    /* glibc's setgroups would change every thread. */
    credentials->groups_known = syscall(SYS_SETGROUPS, count, credentials->groups) == 0;
    return credentials->groups_known ? 0 : -errno;
}

static int assume_ids(uid_t uid, gid_t gid)
{
    /* These calls report no failure, but each returns the id in force before it. */
    setfsgid(gid);
    setfsuid(uid);
    gid_t actual_gid = (gid_t)setfsgid((gid_t)-1);
    uid_t actual_uid = (uid_t)setfsuid((uid_t)-1);
    return actual_gid == gid && actual_uid == uid ? 0 : -EPERM;
}

static cap_t effective_set(const struct capability_sets *capabilities,
                           const struct identity *identity)
{
    if (identity->mode == IDENTITY_CHECKED)
        return capabilities->checked;
    if (identity->writes_data && identity->uid != 0)
        return capabilities->unchecked_writing;
    return capabilities->unchecked;
}

int credentials_assume(struct credentials *credentials, const struct capability_sets *capabilities,
                       const struct identity *identity)
{
    if (identity->mode == IDENTITY_UNCHANGED)
        return 0;
    cap_t wanted = effective_set(capabilities, identity);
    int error = identity->mode == IDENTITY_CHECKED ? assume_groups(credentials, identity) : 0;
    if (error)
        return error;

    if (!credentials->effective || credentials->uid != identity->uid ||
        credentials->gid != identity->gid) {
        credentials->effective = NULL; /* a change of fsuid changes capabilities too */
        error = assume_ids(identity->uid, identity->gid);
        if (error)
            return error;
        credentials->uid = identity->uid;
        credentials->gid = identity->gid;
    }
    if (credentials->effective != wanted) {
        if (cap_set_proc(wanted) != 0)
            return -errno;
        credentials->effective = wanted;
    }
    return 0;
}
