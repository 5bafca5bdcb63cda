#include "client/fs/services/lost_lock.h"
#include "client/fs/core/process.h"

/* Of a guest's callers we know only the thread. */
static pid_t owner_of(const struct fs *fs, pid_t thread)
{
    return fs->kernel.is_guest ? thread : process_of(thread);
}

static bool is_or_descends_from(pid_t process, pid_t ancestor)
{
    return ancestor && (process == ancestor || process_descends_from(process, ancestor));
}

/* A flock(2) belongs to the open file, which children inherit. flock(1) runs its command as one, or
 * locks a descriptor that its shell has opened. */
static bool believes_in(const struct fs *fs, const struct held_lock *lock, pid_t process)
{
    if (fs->kernel.is_guest)
        return process == (pid_t)lock->pid || process == lock->handle->opener.pid;
    if (!lock->owner.is_flock)
        return process == (pid_t)lock->pid;
    return is_or_descends_from(process, (pid_t)lock->pid) ||
           is_or_descends_from(process, lock->handle->opener.pid);
}

static bool is_believer(const struct fs *fs, pid_t thread)
{
    const struct held_lock *lock;

    if (LIST_EMPTY(&fs->lost_locks) || thread == 0)
        return false;
    pid_t process = owner_of(fs, thread);
    LIST_FOREACH (lock, &fs->lost_locks, link) {
        if (believes_in(fs, lock, process))
            return true;
    }
    return false;
}

bool lost_lock_forbids(const struct request *request)
{
    /* A mapping's pages have no caller, but come with a handle through which the file is mapped. */
    const struct caller *caller =
        request->caller.pid || !request->handle ? &request->caller : &request->handle->opener;

    return request->under_lost_lock || is_believer(request->fs, caller->pid);
}

/* Deferred changes may get their turn only after the holder has unlocked or exited. */
static void mark_pending_writes(struct fs *fs)
{
    struct inode *inode;
    struct request *write;

    LIST_FOREACH (inode, &fs->cache.all_inodes, link) {
        TAILQ_FOREACH (write, &inode->writes, write_link)
            write->under_lost_lock = lost_lock_forbids(write);
    }
    TAILQ_FOREACH (write, &fs->pipeline.entries, pipelined.link)
        write->under_lost_lock = lost_lock_forbids(write);
}

void lost_lock_declare(struct fs *fs, struct handle *handle, const char *why)
{
    struct inode *inode = handle->inode;

    log_limited(&fs->log_limit, "lost a lock on %s, as %s: its descriptor fails from now on",
                inode_label(inode), why);
    handle->lost_lock = true;
    handle->opener.pid = owner_of(fs, handle->opener.pid);
    for (struct held_lock *lock; (lock = lock_table_find(inode, handle, NULL));) {
        LIST_REMOVE(lock, link);
        LIST_INSERT_HEAD(&fs->lost_locks, lock, link);
        lock->pid = (uint32_t)owner_of(fs, (pid_t)lock->pid);
    }
    mark_pending_writes(fs);
    cache_drop_attributes(&fs->cache, inode);
    cache_drop_data(&fs->cache, inode);
}

void lost_lock_unlock(struct fs *fs, const struct inode *inode, const struct held_lock *unlock)
{
    for (struct held_lock *next, *lock = LIST_FIRST(&fs->lost_locks); lock; lock = next) {
        next = LIST_NEXT(lock, link);
        if (lock->handle->inode == inode && lock_table_matches(lock, NULL, &unlock->owner) &&
            unlock->range.first <= lock->range.first && lock->range.last <= unlock->range.last)
            lock_table_delete(lock);
    }
}

void lost_lock_close(struct fs *fs, const struct handle *handle)
{
    lock_table_remove(&fs->lost_locks, handle, NULL);
}
