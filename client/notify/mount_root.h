/* Opens a mount's root directory in a way that does not make umount(2) fail with EBUSY: through a
 * detached copy of the mount, from open_tree(2). The copy keeps the file system itself alive, so
 * its holder must close it when the mount table changes. */
#pragma once

#include <stdbool.h>

struct mount_root {
    int fd;           /* open for reading; -1 when closed */
    int tree;         /* the copy; -1 if none could be made, so that `fd` keeps the mount busy */
    bool cannot_copy; /* so it is not tried again */
};

#define MOUNT_ROOT_CLOSED ((struct mount_root){.fd = -1, .tree = -1})

/* Returns 0 or a negative errno. */
int mount_root_open(struct mount_root *root, const char *path);
/* May be repeated. */
void mount_root_close(struct mount_root *root);

/* A descriptor that polls as POLLPRI once after each change of the mount table, or -1. */
int mount_root_watch_table(void);
