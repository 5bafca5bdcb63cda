/* A small process outside the sandbox, for the chores that need the rest of the machine: user
 * look-ups, rereading the configuration file, killing a predecessor, and removing the sockets.
 * Without it the server would need all of /etc and /proc, the name service's sockets and its own
 * sockets' directories.
 *
 * It ends with the server. Any thread may ask it, and waits for the answer. Where `steward` is
 * NULL, the caller does the chore itself. */
#pragma once

#include "server/auth/account.h"
#include "server/auth/session_marker.h"

#define STEWARD_MAX_CONFIG ((size_t)128 * 1024)

struct steward;

struct steward_duties {
    const char *config_path; /* may be NULL */
    bool may_kill;           /* steward_kill_predecessor is refused otherwise */
    void (*clean_up)(void *context);
    void *context;
};

/* Forks, so it must come before any thread. Returns NULL and sets errno on failure. */
struct steward *steward_start(const struct steward_duties *duties);
/* Has `clean_up` run, and waits up to a second for that. Later questions fail. */
void steward_dismiss(struct steward *steward);
/* After SIGCHLD: whether it was the steward that ended. */
bool steward_has_died(const struct steward *steward);
void steward_free(struct steward *steward);

/* As account_find. */
int steward_find_account(struct steward *steward, const char *name, struct account **account);
/* As presence_kill_holder. */
int steward_kill_predecessor(struct steward *steward, struct presence presence);
/* Reads up to STEWARD_MAX_CONFIG bytes. A steward reads the file that it was started with.
 * Returns the length, or a negative errno (-EFBIG if there is more). */
ssize_t steward_read_config(struct steward *steward, const char *path, char *text);
