#include "client/fs/services/lister.h"

#include <errno.h>

#define IDLE_TIME SECOND

static void close_idle_listers_later(struct fs *fs)
{
    struct timeval delay = clock_timeval(IDLE_TIME);

    if (!evtimer_pending(fs->listers.timer, NULL))
        evtimer_add(fs->listers.timer, &delay);
}

/* Nothing tells us of a listing that was left unfinished, and on a submount its open fid would keep
 * the host from unmounting. Elsewhere the fid stays, since some file systems' offsets hold for one
 * open only. */
static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct fs *fs = context;
    struct handle *lister;

    (void)fd, (void)what;
    TAILQ_FOREACH (lister, &fs->listers.handles, lister_link) {
        if (!fs_is_on_submount(fs, lister->inode))
            continue;
        if (lister->was_used || lister->references > 1) {
            close_idle_listers_later(fs);
        } else {
            fid_release(lister->fid);
            lister->fid = NULL;
        }
        lister->was_used = false;
    }
}

struct handle *lister_get(struct fs *fs, struct inode *directory)
{
    if (fs_is_on_submount(fs, directory))
        close_idle_listers_later(fs);
    if (directory->lister) {
        directory->lister->was_used = true;
        return directory->lister;
    }
    if (fs->listers.count == MAX_LISTERS)
        lister_end(fs, TAILQ_FIRST(&fs->listers.handles)->inode);
    directory->lister = handle_new(fs, &(struct caller){0}, directory, NULL, O_RDONLY);
    if (directory->lister) {
        TAILQ_INSERT_TAIL(&fs->listers.handles, directory->lister, lister_link);
        fs->listers.count++;
        directory->lister->was_used = true;
    }
    return directory->lister;
}

void lister_end(struct fs *fs, struct inode *directory)
{
    struct handle *lister = directory->lister;

    if (!lister)
        return;
    TAILQ_REMOVE(&fs->listers.handles, lister, lister_link);
    fs->listers.count--;
    directory->lister = NULL;
    handle_release(fs, lister);
}

int listers_open(struct fs *fs)
{
    fs->listers.timer = evtimer_new(fs->base, on_timer, fs);
    return fs->listers.timer ? 0 : -ENOMEM;
}
