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

#define PRIVSEP_MAX_CONFIG ((size_t)128 * 1024)

struct privsep;

struct privsep_options {
    const char *config_path; /* may be NULL */
    bool may_kill;           /* privsep_kill_predecessor is refused otherwise */
    void (*clean_up)(void *context);
    void *context;
};

/* Forks, so it must come before any thread. Returns NULL and sets errno on failure. */
struct privsep *privsep_start(const struct privsep_options *options);
/* Has `clean_up` run, and waits up to a second for that. Later questions fail. */
void privsep_stop(struct privsep *privsep);
/* After SIGCHLD: whether it was the steward that ended. */
bool privsep_has_died(const struct privsep *privsep);
void privsep_free(struct privsep *privsep);

/* As account_find. */
int privsep_find_account(struct privsep *privsep, const char *name, struct account **account);
/* As session_marker_kill_holder. */
int privsep_kill_predecessor(struct privsep *privsep, struct session_marker marker);
/* Reads up to PRIVSEP_MAX_CONFIG bytes. A steward reads the file that it was started with.
 * Returns the length, or a negative errno (-EFBIG if there is more). */
ssize_t privsep_read_config(struct privsep *privsep, const char *path, char *text);
