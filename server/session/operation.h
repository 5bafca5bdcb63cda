/* An operation is written once, in three steps, and never touches a socket.
 *
 * prepare  On the loop. Checks the request and says what its work needs. By then the fid is found,
 *          is of the kind that the table asks for, and its user is known and allowed.
 * work     On any thread, as that user. Makes the system calls. Sees only the request and the
 *          descriptors that are pinned for it.
 * finish   On the loop, with the result of the work. Commits changes to fids. It is called whenever
 *          prepare has asked for work, also if that never ran, so it is the place to clean up.
 *
 * prepare and finish return an `enum next` or a negative errno; work returns 0 or a negative errno.
 * Without prepare the work runs; without finish its result is the reply's. */
#pragma once

#include "server/net/connection.h"

#include <errno.h>

enum operation_flag {
    ON_OPENED = 1 << 0,    /* the fid must be opened */
    ON_DIRECTORY = 1 << 1, /* and so on */
    ON_XATTR_TOO = 1 << 2, /* the fid may also stand for an extended attribute */
    CLUNKS = 1 << 3,       /* the fid goes, whatever the result */
    MODIFIES = 1 << 4,
    WRITES_DATA = 1 << 5,
    WAITS = 1 << 6, /* so it goes to a worker from the start */
    UNCHAINED = 1 << 7,
};

struct operation {
    unsigned flags;
    uint64_t feature; /* that the connection must have, or 0 */
    /* Stands in for MODIFIES where that depends on the request. */
    bool (*modifies)(const struct request *request);
    int (*prepare)(struct request *request);
    int (*work)(struct request *request);
    /* Stands in for work until step.has_visited: called on the loop of each shard in turn. */
    void (*visit)(struct request *request, struct shard *shard);
    int (*finish)(struct request *request, int error);
};

/* NULL if no such request can be made. */
const struct operation *operation_of(uint8_t type);

/* op_session.c */
extern const struct operation op_version, op_auth, op_session, op_resume;
/* op_walk.c */
extern const struct operation op_attach, op_walk;
/* op_open.c */
extern const struct operation op_lopen, op_lcreate, op_fflush, op_clunk;
/* op_data.c */
extern const struct operation op_read, op_write, op_fsync, op_fallocate, op_seek, op_copy;
/* op_readdir.c */
extern const struct operation op_readdir;
/* op_name.c */
extern const struct operation op_mkdir, op_mknod, op_symlink, op_link, op_unlinkat, op_remove,
    op_rename, op_renameat;
/* op_attribute.c */
extern const struct operation op_getattr, op_setattr, op_access, op_readlink, op_statfs;
/* op_xattr.c */
extern const struct operation op_xattrwalk, op_xattrcreate;
/* op_lock.c */
extern const struct operation op_lock, op_getlock;
/* op_watch.c */
extern const struct operation op_watch, op_changes, op_barrier;
/* op_status.c */
extern const struct operation op_status;

/* The parts of Tread, Twrite and Tclunk that serve the fid of an extended attribute. */
int xattr_read(struct request *request);
int xattr_write(struct request *request);
int xattr_commit(struct request *request);

/* Work. The permissions that a Tlcreate, Tmkdir or Tmknod asks for, less any umask. */
mode_t name_new_permissions(const struct request *request);

/* Work. With --map-owners, records the owner of the entry `name` that has just been made in the
 * main node, and removes it again if that fails. */
int name_record_owner(struct request *request, mode_t mode, dev_t device);

/* Work. With --map-owners, does what the host would do to setuid bits when the data changes. */
int data_clear_mapped_setid(const struct step *step, struct file *file);
