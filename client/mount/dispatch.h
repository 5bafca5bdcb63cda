/* libfuse's callbacks. Each passes a request of the kernel's to its handler in fs/ops/ops.h. */
#pragma once

#include "client/mount/channel.h"

#define DISPATCH_LARGEST_WRITE MIB

/* Their userdata is the struct channel. */
extern const struct fuse_lowlevel_ops dispatch_operations;
