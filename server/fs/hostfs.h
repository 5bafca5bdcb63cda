/* The one place where names become descriptors. A name is always a single entry that p9_name_check
 * has passed, and no symbolic link is ever followed, so nothing outside an export can be reached.
 *
 * Any thread. Every function that makes a system call may hang, so those are for work only.
 * Descriptors that are passed in are borrowed; those returned are the caller's. */
#pragma once

#include "server/state/state.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* The mount through which a file was reached. Bind mounts show one file several times, each with
 * its own flags, such as read-only. */
struct hostfs_mount {
    uint64_t id; /* the kernel's, which differs between mount namespaces */
    /* The next two are filled in by mount_table_describe. */
    uint32_t tag;    /* 0 for an export's own mount; the same after a restart */
    bool is_overlay; /* where a file's first change (copy-up) gives it a new birth time */
};

/* Identifies a file. The birth time tells it from a later file that reuses its inode number. */
struct file_id {
    dev_t device;
    uint64_t inode;
    uint64_t birth; /* 0 if the file system does not say */
    struct hostfs_mount mount;
};

struct lookup_result {
    int fd; /* O_PATH */
    mode_t type;
    struct file_id id;
};

/* A path through /proc/self/fd, for the system calls that do not accept an O_PATH descriptor. */
struct hostfs_path {
    char text[32 + 256];
};

/* With an empty `name` this is the magic link to the file of `fd`, so use a call that follows
 * links, such as getxattr. Otherwise it is that entry, which must not be followed. */
struct hostfs_path hostfs_path(int fd, const char *name);

/* Raises RLIMIT_NOFILE as far as it goes, and returns it. */
size_t hostfs_raise_descriptor_limit(void);

/* A descriptor of /proc/self/fd, for hostfs_reopen, or a negative errno. */
int hostfs_open_proc(void);
/* Opens the file of `fd` anew. Returns the descriptor or a negative errno. */
int hostfs_reopen(int proc, int fd, int flags);

/* O_RDONLY, O_WRONLY or O_RDWR. */
int hostfs_access_mode(int fd);

int hostfs_lookup_root(const char *path, struct lookup_result *found);
/* Opens an entry with O_PATH. Uses AT_STATX_DONT_SYNC, so it does not wait for another file system
 * that is mounted there. */
int hostfs_lookup(int directory, const char *name, struct lookup_result *found);
/* As hostfs_lookup, for a file that is open. */
int hostfs_lookup_open(int proc, int fd, struct lookup_result *found);
/* As hostfs_lookup, but opens nothing, and leaves `fd` -1. */
int hostfs_identify(int directory, const char *name, struct lookup_result *found);
/* Makes a regular file that did not exist. Returns the descriptor or a negative errno. */
int hostfs_create(int directory, const char *name, int flags, mode_t mode);
/* The same with O_TMPFILE. */
int hostfs_create_unnamed(int directory, int flags, mode_t mode);

/* `status` should have been asked for STATX_INO, STATX_BTIME and STATX_MNT_ID. */
struct file_id hostfs_id_of(const struct statx *status);
bool hostfs_same_file(const struct file_id *one, const struct file_id *other);

void hostfs_save_id(struct state *state, unsigned field, const struct file_id *id);
struct file_id hostfs_restore_id(const struct record *parent, unsigned field);
