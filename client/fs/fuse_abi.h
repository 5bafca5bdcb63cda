/* What both front ends need of the kernel's FUSE protocol, beyond <linux/fuse.h>: the parts that
 * are newer than the oldest such header that we build with, and conversions. For any thread. */
#pragma once

#include "client/fs/core/frontend.h"
#include "proto/message.h"

#include <linux/fuse.h>

/* Flags of FUSE_INIT. */
#define KERNEL_HAS_EXPIRE_ONLY (UINT64_C(1) << 35)
#define KERNEL_DIRECT_IO_ALLOW_MMAP (UINT64_C(1) << 36)

/* Opcodes. */
enum {
    KERNEL_STATX = 52, /* the request begins as FUSE_GETATTR's does */
};

struct kernel_statx_out {
    uint64_t valid_seconds;
    uint32_t valid_nanoseconds, flags;
    uint64_t spare[2];
    struct statx status;
};

/* `timeout` is in nanoseconds. */
struct kernel_statx_out fuse_abi_statx(const struct attributes_answer *attributes,
                                       uint64_t timeout);
/* The change that a FUSE_SETATTR asks for. `which` has its FATTR_ bits. */
struct p9_tsetattr fuse_abi_change(const struct stat *status, uint32_t which);
