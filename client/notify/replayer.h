/* Fetches a daemon's commands and carries them out: makes the system calls on its mount that raise
 * inotify events. The daemon answers those from memory, so nothing changes on the server.
 *
 * They would be all too real on another file system. So every path starts at the very descriptor
 * that the command came through, and none crosses a mount point or follows a symbolic link. */
#pragma once

#include "client/notify/command.h"

#include <stdbool.h>

struct replayer {
    int root;      /* borrowed: the mount's root directory, open for reading */
    int directory; /* the last command's, or -1 */
    int own_fds;   /* /proc/self/fd */
    struct replay_command command;
};

/* Returns 0 or a negative errno. */
int replayer_init(struct replayer *replayer, uint64_t token);
/* Returns 1 after a command, 0 if the daemon has none, or a negative errno if it does not answer
 * to the token. */
int replayer_step(struct replayer *replayer, bool may_wait);
/* Closes what it holds of the mount, apart from `root`. */
void replayer_let_go(struct replayer *replayer);
