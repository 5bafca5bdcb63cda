/* The open file behind an opened fid, which owns it. Made and released on the event loop; work may
 * use it while its request holds the fid. */
#pragma once

#include "common/log.h"
#include "server/fs/lock.h"
#include "server/fs/node.h"

struct file {
    int fd;    /* -1 once closed */
    int flags; /* as given to the host */
    struct lock_handle locks;
    atomic_bool setid_cleared; /* with --map-owners, by the first write */
    bool was_handed_over;

    pthread_mutex_t mutex; /* for the next two */
    uint64_t position;     /* of a directory */
    int sync_error;

    /* Private. */
    struct job closing;
    int close_error;
    struct deferred_close *closes;
    struct log_limit *log_limit;
};

/* Returns a file whose `fd` the work is to set, or NULL. Borrows all four. */
struct file *file_new(struct lock_table *table, struct lock_quota *quota,
                      struct deferred_close *closes, struct log_limit *log_limit);
/* Sets the identity for locks and the work queue for closing. Before Tlcreate has made the file,
 * `node` is its directory. */
void file_set_node(struct file *file, const struct node *node);
/* Frees it, after a job that closes it if it is still open. Accepts NULL. */
void file_release(struct file *file);

bool file_is_writable(const struct file *file);

/* Work, when no other request holds the fid. Drops the locks and calls close(2). */
int file_close(struct file *file);
/* Work. Closes a duplicate of the descriptor, since NFS and FUSE report write errors then. */
int file_flush(const struct file *file);
/* Work. Once data has been lost, every later call fails too. */
int file_sync(struct file *file, bool data_only);
