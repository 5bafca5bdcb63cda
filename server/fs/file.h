/* An opened file. Made and released on the loop; work may use it while its request holds the fid.
 */
#pragma once

#include "common/log.h"
#include "server/fs/lock.h"
#include "server/fs/node.h"

struct file {
    int fd;    /* -1 once closed */
    int flags; /* as given to the host */
    struct lock_handle locks;
    atomic_bool setid_cleared; /* with --map-owners, by the first write */

    pthread_mutex_t mutex; /* for the next two */
    uint64_t position;     /* of a directory */
    int sync_error;

    /* Private. */
    struct job closing;
    int close_error;
    struct deferred_close *closes;
    struct log_limit *log_limit;
};

/* Returns a file that work is to open by setting `fd`, or NULL. */
struct file *file_new(struct lock_table *table, struct lock_quota *quota,
                      struct deferred_close *closes, struct log_limit *log_limit);
/* Says which node the file is, or until that is known, which it will be in. */
void file_set_node(struct file *file, const struct node *node);
/* Closes it by a job, unless file_close has. Accepts NULL. */
void file_release(struct file *file);

bool file_is_writable(const struct file *file);

/* Work, by the only user left. Drops the locks. Returns what close does. */
int file_close(struct file *file);
/* Work. Returns what closing would, and leaves it open. NFS and FUSE report write errors there. */
int file_flush(const struct file *file);
/* Work. Once data has been lost, every later call fails too. */
int file_sync(struct file *file, bool data_only);
