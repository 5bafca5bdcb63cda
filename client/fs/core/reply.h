/* Answers a request's caller. The request goes on until request_end.
 *
 * Each returns 0, or a negative errno if the kernel has not taken the answer, as when the caller
 * has been answered already or has stopped waiting. What the answer would have handed over, a
 * lookup or a handle, must then be taken back. */
#pragma once

#include "client/fs/core/request.h"

/* `error` is 0 or a negative errno. */
int reply_error(struct request *request, int error);
int reply_attributes(struct request *request, const struct stat *status, double timeout);
int reply_entry(struct request *request, const struct fuse_entry_param *entry);
int reply_create(struct request *request, const struct fuse_entry_param *entry,
                 const struct fuse_file_info *file);
int reply_open(struct request *request, const struct fuse_file_info *file);
int reply_data(struct request *request, const void *data, size_t size);
int reply_vectors(struct request *request, const struct iovec *vectors, int count);
int reply_written(struct request *request, size_t count);
int reply_offset(struct request *request, uint64_t offset);
int reply_xattr_size(struct request *request, size_t size);
int reply_target(struct request *request, const char *target);
int reply_statfs(struct request *request, const struct statvfs *figures);
int reply_lock(struct request *request, const struct flock *range);
