#include "proto/convert.h"

#include "common/base.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

static const struct {
    uint32_t wire;
    int host;
} open_flags[] = {
    {P9_OPEN_CREATE, O_CREAT},        {P9_OPEN_EXCLUSIVE, O_EXCL},  {P9_OPEN_TRUNCATE, O_TRUNC},
    {P9_OPEN_APPEND, O_APPEND},       {P9_OPEN_DSYNC, O_DSYNC},     {P9_OPEN_SYNC, O_SYNC},
    {P9_OPEN_DIRECTORY, O_DIRECTORY}, {P9_OPEN_NOATIME, O_NOATIME},
};

_Static_assert(O_RDONLY == P9_OPEN_READ && O_WRONLY == P9_OPEN_WRITE &&
                   O_RDWR == P9_OPEN_READ_WRITE,
               "access modes need no translation");

int p9_open_flags_to_host(uint32_t flags)
{
    int host = (int)(flags & P9_OPEN_ACCESS_MASK);

    for (size_t i = 0; i < ARRAY_LENGTH(open_flags); i++) {
        if (flags & open_flags[i].wire)
            host |= open_flags[i].host;
    }
    return host;
}

uint32_t p9_open_flags_from_host(int flags)
{
    uint32_t wire = (uint32_t)flags & P9_OPEN_ACCESS_MASK;

    /* O_SYNC has two bits, one of which is O_DSYNC. */
    for (size_t i = 0; i < ARRAY_LENGTH(open_flags); i++) {
        if ((flags & open_flags[i].host) == open_flags[i].host)
            wire |= open_flags[i].wire;
    }
    return wire;
}

int p9_error_to_host(uint32_t ecode)
{
    enum {
        KERNEL_ENOTSUPP = 524 /* internal to Linux, but some servers let it out */
    };

    if (ecode == KERNEL_ENOTSUPP)
        return -EOPNOTSUPP;
    return ecode == 0 || ecode > EHWPOISON ? -EIO : -(int)ecode;
}

struct timespec p9_time_to_host(struct p9_time time)
{
    return (struct timespec){(time_t)time.seconds,
                             time.nanoseconds < SECOND ? (long)time.nanoseconds : 0};
}

struct p9_time p9_time_from_host(struct timespec time)
{
    return (struct p9_time){(uint64_t)time.tv_sec, (uint64_t)time.tv_nsec};
}

int p9_lock_type_to_host(uint8_t type)
{
    switch (type) {
    case P9_LOCK_READ:
        return F_RDLCK;
    case P9_LOCK_WRITE:
        return F_WRLCK;
    case P9_LOCK_UNLOCK:
        return F_UNLCK;
    default:
        return -EINVAL;
    }
}

uint8_t p9_lock_type_from_host(int type)
{
    if (type == F_RDLCK)
        return P9_LOCK_READ;
    return type == F_WRLCK ? P9_LOCK_WRITE : P9_LOCK_UNLOCK;
}

int p9_name_check(struct p9_string name)
{
    if (name.length == 0 || p9_string_is(name, ".") || p9_string_is(name, "..") ||
        memchr(name.data, '/', name.length) || memchr(name.data, '\0', name.length))
        return -EINVAL;
    return name.length > P9_NAME_MAX ? -ENAMETOOLONG : 0;
}

bool p9_filesystem_is_local(uint32_t type)
{
    static const uint32_t local[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,     F2FS_SUPER_MAGIC,
        TMPFS_MAGIC,      RAMFS_MAGIC,     OVERLAYFS_SUPER_MAGIC, SQUASHFS_MAGIC,
        ZFS_MAGIC,        BCACHEFS_MAGIC,  EROFS_SUPER_MAGIC_V1,
    };

    for (size_t i = 0; i < ARRAY_LENGTH(local); i++) {
        if (local[i] == type)
            return true;
    }
    return false;
}
