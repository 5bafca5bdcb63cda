/* Makes the calling thread act as an identity, by setting its fsuid, fsgid, supplementary groups
 * and effective capabilities. Each thread owns one struct credentials. */
#pragma once

#include "server/auth/identity.h"

#include <sys/capability.h>

/* The effective capabilities for each kind of work. Made once; any thread may read them. */
struct capability_sets {
    cap_t checked, unchecked, unchecked_writing;
};

/* What one thread last set, so that a run of requests by one user costs no system call.
 * Starts zeroed. */
struct credentials {
    cap_t effective; /* NULL while the rest is unknown */
    uid_t uid;
    gid_t gid;
    bool groups_known;
    size_t group_count;
    gid_t groups[ACCOUNT_MAX_GROUPS];
};

struct privilege credentials_privilege(void);

/* Permanently drops the capabilities that serving does not need; `unchecked` says whether any
 * export has --no-root-squash. Must come before any thread. */
int credentials_restrict(struct capability_sets *capabilities, bool unchecked);
void credentials_free_capabilities(struct capability_sets *capabilities);

/* Returns 0 or a negative errno, after which the thread must do no work for that identity. */
int credentials_assume(struct credentials *credentials, const struct capability_sets *capabilities,
                       const struct identity *identity);
