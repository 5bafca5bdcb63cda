#include "server/fs/host_lock.h"

#include "proto/convert.h"
#include "server/fs/hostfs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/param.h>

static struct flock describe(uint8_t type, struct p9_range span)
{
    return (struct flock){.l_type = (short)p9_lock_type_to_host(type),
                          .l_start = (off_t)span.first,
                          .l_len = (off_t)p9_range_length(span)};
}

int host_lock_set(int fd, uint8_t type, struct p9_range span)
{
    struct flock lock = describe(type, span);

    if (fcntl(fd, F_OFD_SETLK, &lock) == 0)
        return 0;
    /* A plain client's flock(2) arrives as a byte-range lock, and may be exclusive on a read-only
     * descriptor or shared on a write-only one, which fcntl(2) refuses with EBADF. The host then
     * gets the other type. Between clients, the lock table still enforces the right one. */
    lock.l_type = type == P9_LOCK_WRITE ? F_RDLCK : F_WRLCK;
    if (errno == EBADF) {
        if (fcntl(fd, F_OFD_SETLK, &lock) == 0)
            return 0;
    }
    return errno == EACCES ? -EAGAIN : -errno;
}

int host_lock_open(int fd, int proc, bool may_write, uint8_t type)
{
    int mode = hostfs_access_mode(fd);
    bool writes = may_write && (type == P9_LOCK_WRITE || mode != O_RDONLY);
    /* Nothing is written through it, but an append-only file (chattr +a) needs O_APPEND. */
    int own = writes ? hostfs_reopen(proc, fd, O_RDWR | O_APPEND) : -EROFS;

    if (own < 0 && own != -EMFILE)
        own = hostfs_reopen(proc, fd, mode == O_RDONLY ? mode : mode | O_APPEND);
    if (own != -EACCES)
        return own;
    /* A file that was created without permissions cannot be opened a second time. */
    own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return own < 0 ? -errno : own;
}

int host_lock_test(int fd, uint8_t type, struct p9_range span, struct p9_lock *answer)
{
    struct flock lock = describe(type, span);

    if (fcntl(fd, F_OFD_GETLK, &lock) != 0)
        return -errno;
    if (lock.l_type != F_UNLCK)
        *answer = (struct p9_lock){.type = p9_lock_type_from_host(lock.l_type),
                                   .start = (uint64_t)lock.l_start,
                                   .length = (uint64_t)lock.l_len,
                                   .proc_id = (uint32_t)MAX(lock.l_pid, 0),
                                   .client_id = p9_string_of("host")};
    return 0;
}

int host_lock_flock(int fd, uint8_t type)
{
    static const int operations[] = {
        [P9_LOCK_READ] = LOCK_SH, [P9_LOCK_WRITE] = LOCK_EX, [P9_LOCK_UNLOCK] = LOCK_UN};

    if (type > P9_LOCK_UNLOCK)
        return -EINVAL;
    return flock(fd, operations[type] | LOCK_NB) == 0 ? 0 : -errno;
}
