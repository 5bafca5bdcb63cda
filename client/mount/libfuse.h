/* libfuse's low-level interface, at the version that this daemon is written for. */
#pragma once

#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>

#define LIBFUSE_HAS_FEATURE_FLAGS (FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17))
#define LIBFUSE_HAS_TMPFILE (FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17))
