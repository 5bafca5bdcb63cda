#include "client/fs/fuse_abi.h"

#include "common/base.h"
#include "proto/convert.h"

#include <sys/sysmacros.h>

static struct statx_timestamp timestamp_of(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

struct kernel_statx_out fuse_abi_statx(const struct attributes_answer *attributes, uint64_t timeout)
{
    const struct stat *status = &attributes->status;
    struct statx extended = {
        .stx_mask = STATX_BASIC_STATS | (attributes->has_birth_time ? STATX_BTIME : 0),
        .stx_blksize = (uint32_t)status->st_blksize,
        .stx_nlink = (uint32_t)status->st_nlink,
        .stx_uid = status->st_uid,
        .stx_gid = status->st_gid,
        .stx_mode = (uint16_t)status->st_mode,
        .stx_ino = status->st_ino,
        .stx_size = (uint64_t)status->st_size,
        .stx_blocks = (uint64_t)status->st_blocks,
        .stx_atime = timestamp_of(status->st_atim),
        .stx_btime = timestamp_of(attributes->birth_time),
        .stx_ctime = timestamp_of(status->st_ctim),
        .stx_mtime = timestamp_of(status->st_mtim),
        .stx_rdev_major = major(status->st_rdev),
        .stx_rdev_minor = minor(status->st_rdev),
    };

    return (struct kernel_statx_out){timeout / SECOND, (uint32_t)(timeout % SECOND),
                                     .status = extended};
}

struct p9_tsetattr fuse_abi_change(const struct stat *status, uint32_t which)
{
    uint32_t valid = 0;

    if (which & FATTR_MODE)
        valid |= P9_SETATTR_MODE;
    if (which & FATTR_UID)
        valid |= P9_SETATTR_UID;
    if (which & FATTR_GID)
        valid |= P9_SETATTR_GID;
    if (which & FATTR_SIZE)
        valid |= P9_SETATTR_SIZE;
    if (which & FATTR_ATIME)
        valid |= P9_SETATTR_ATIME | (which & FATTR_ATIME_NOW ? 0 : P9_SETATTR_ATIME_SET);
    if (which & FATTR_MTIME)
        valid |= P9_SETATTR_MTIME | (which & FATTR_MTIME_NOW ? 0 : P9_SETATTR_MTIME_SET);
    return (struct p9_tsetattr){.valid = valid,
                                .mode = status->st_mode & ALLPERMS,
                                .uid = status->st_uid,
                                .gid = status->st_gid,
                                .size = (uint64_t)status->st_size,
                                .atime = p9_time_from_host(status->st_atim),
                                .mtime = p9_time_from_host(status->st_mtim)};
}
