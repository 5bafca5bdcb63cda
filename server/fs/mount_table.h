/* The host's mounts, from /proc/self/mountinfo. Unlike statfs(2), reading that never waits for a
 * file system. Any thread: the table has its own mutex. */
#pragma once

#include "server/fs/export.h"

#include <pthread.h>
#include <stdio.h>

/* Paths one after another, each with its terminator, as in argz(3). Starts zeroed. */
struct path_list {
    char *paths; /* owned */
    size_t size;
};

struct mount_table {
    int change_fd; /* for edge-triggered epoll, which fires at each mount and unmount */

    /* Private. */
    FILE *file; /* a second open, since a poll of mountinfo consumes that open's notice of change */
    const struct export *exports;
    size_t export_count;
    pthread_mutex_t mutex;
    bool outdated;
    uint64_t *overlays; /* mount ids */
    size_t overlay_count;
    struct path_list writable; /* the mount points inside exports that are not read-only */
    uint64_t fingerprint;
};

/* Must come before the sandbox. Borrows the exports. Returns 0 or a negative errno. */
int mount_table_open(struct mount_table *table, const struct export *exports, size_t count);
/* Accepts a zeroed table. */
void mount_table_close(struct mount_table *table);

/* Completes `mount`, which has only its id, for the entry `name` of `directory`. For the root of an
 * export, `directory` is NULL. */
void mount_table_describe(struct mount_table *table, const struct file_id *directory,
                          const char *name, struct hostfs_mount *mount);

/* Adds to `list` the writable mounts in exports that lie strictly below `directory`, a canonical
 * path, as paths from there. Returns 0 or -ENOMEM. */
int mount_table_list_writable(struct mount_table *table, const char *directory,
                              struct path_list *list);

/* A number that changes whenever something is mounted or unmounted inside an export. */
uint64_t mount_table_fingerprint(struct mount_table *table);
