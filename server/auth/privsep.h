/* Privilege separation: a small helper process that stays outside the sandbox. It looks up users,
 * rereads the configuration file and kills a predecessor. Without it the server would need all of
 * /etc and /proc, and the name service's sockets. Each server has its own, of its own release.
 *
 * The helper exits with the server. Any thread may query it, and blocks until the answer. Where
 * `privsep` is NULL, as at start-up, the calling process does the task itself. Arguments are
 * borrowed. */
#pragma once

#include "server/auth/account.h"
#include "server/auth/session_marker.h"

#define PRIVSEP_MAX_CONFIG ((size_t)128 * 1024)

struct privsep;

struct privsep_options {
    const char *config_path; /* may be NULL */
    bool may_kill;           /* privsep_kill_predecessor is refused otherwise */
};

/* Forks, so it must come before any thread. Returns NULL and sets errno on failure. */
struct privsep *privsep_start(const struct privsep_options *options);
/* Has the helper exit, and waits up to a second for that. Later queries fail. */
void privsep_stop(struct privsep *privsep);
/* After SIGCHLD: whether it was the helper that exited. */
bool privsep_has_died(const struct privsep *privsep);
void privsep_free(struct privsep *privsep);

/* As account_find. */
int privsep_find_account(struct privsep *privsep, const char *name, struct account **account);
/* As session_marker_kill_holder. */
int privsep_kill_predecessor(struct privsep *privsep, struct session_marker marker);
/* Reads up to PRIVSEP_MAX_CONFIG bytes. The helper ignores `path`, and reads the file that it was
 * started with. Returns the length, or a negative errno (-EFBIG if there is more). */
ssize_t privsep_read_config(struct privsep *privsep, const char *path, char *text);
