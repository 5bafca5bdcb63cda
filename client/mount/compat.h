/* What differs between versions of libfuse. From 3.17 the library does it all. Older ones cannot
 * ask for some of the kernel's features, so there we read FUSE_INIT ourselves, and add flags to
 * libfuse's reply on its way out.
 *
 * FUSE_STATX never goes to the library. It is unknown before 3.18, and a 3.18.2 that was built
 * without statx(2) never answers it, which hangs stat(1). */
#pragma once

#include "client/mount/channel.h"

/* Call it after mounting. Returns 0 or a negative errno. */
int compat_attach(struct channel *channel);
/* Call it for each request, before libfuse sees it. Turns a STATX into a GETATTR. */
void compat_prepare(struct channel *channel, uint8_t *request, size_t size);

/* For libfuse's init callback. Asks for a FUSE_CAP_* flag if the kernel has it, or declines it. */
void compat_want(struct fuse_conn_info *connection, uint32_t capability, bool wanted);
/* Likewise. Asks for FUSE_PARALLEL_DIROPS, FUSE_DIRECT_IO_ALLOW_MMAP and FUSE_HANDLE_KILLPRIV_V2.
 * The last leaves the clearing of setuid to the server, which saves a request for each write. */
struct kernel_features compat_want_newer(struct channel *channel,
                                         struct fuse_conn_info *connection);

/* FUSE_NOTIFY_INVAL_ENTRY, from any thread. Returns 0 or a negative errno. */
int compat_drop_name(struct fuse_session *session, fuse_ino_t directory, const char *name,
                     bool expire_only);
