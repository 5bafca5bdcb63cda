#include "server/fs/file.h"

#include "common/base.h"
#include "server/fs/host_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

static void close_work(struct job *job, void *thread_state)
{
    struct file *file = CONTAINER_OF(job, struct file, closing);

    (void)thread_state;
    file->close_error = file_close(file);
}

static void close_finish(struct job *job)
{
    struct file *file = CONTAINER_OF(job, struct file, closing);

    if (file->close_error)
        log_limited(file->log_limit, "closing inode %" PRIu64 " failed, so writes may be lost: %s",
                    file->locks.id.inode, strerror(-file->close_error));
    deferred_close_done(file->closes);
    free(file);
}

struct file *file_new(struct lock_table *table, struct lock_quota *quota,
                      struct deferred_close *closes, struct log_limit *log_limit)
{
    struct file *file = malloc(sizeof *file);

    if (file)
        *file = (struct file){.fd = -1,
                              .locks = {.table = table, .quota = quota},
                              .mutex = PTHREAD_MUTEX_INITIALIZER,
                              .closing = {.work = close_work, .finish = close_finish},
                              .closes = closes,
                              .log_limit = log_limit};
    return file;
}

void file_set_node(struct file *file, const struct node *node)
{
    file->locks.id = node->id;
    file->closing.work_queue = &node->filesystem->work_queue;
}

void file_release(struct file *file)
{
    if (file && file->fd >= 0)
        deferred_close_submit(file->closes, &file->closing);
    else
        free(file);
}

bool file_is_writable(const struct file *file)
{
    return (file->flags & O_ACCMODE) == O_WRONLY || (file->flags & O_ACCMODE) == O_RDWR;
}

int file_close(struct file *file)
{
    lock_close(&file->locks);
    /* The predecessor may not yet have closed its copy, which would keep a flock(2) in place. */
    if (file->was_handed_over && !file->locks.quota->is_foreign)
        host_lock_flock(file->fd, P9_LOCK_UNLOCK);
    int error = close(file->fd) == 0 ? 0 : -errno;
    file->fd = -1;
    return error;
}

int file_flush(const struct file *file)
{
    int copy = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return -errno;
    return close(copy) == 0 ? 0 : -errno;
}

int file_sync(struct file *file, bool data_only)
{
    /* Linux reports a writeback error to one fsync(2) and marks the pages clean, so a retry, or a
     * concurrent call, would succeed although the data is lost. */
    pthread_mutex_lock(&file->mutex);
    int result = data_only ? fdatasync(file->fd) : fsync(file->fd);
    int error = result == 0 ? file->sync_error : -errno;
    if (error == -EIO || error == -ENOSPC || error == -EDQUOT)
        file->sync_error = error;
    pthread_mutex_unlock(&file->mutex);
    return error;
}
