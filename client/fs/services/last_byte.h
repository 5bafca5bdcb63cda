/* Raises the kernel's i_size of a file that has grown elsewhere, by storing the file's last byte in
 * the page cache. cache/kernel_size.c says why nothing simpler will do. */
#pragma once

#include "client/fs/core/steps.h"

/* Adds the step that reads that byte of the request's inode from an open fid. */
void last_byte_add_step(struct request *request, const struct fid *fid);
/* For the finish of a chain that may end in that step. It posts notices about the inode's pages. */
void last_byte_store(struct request *request);
