#include "client/fs/core/reply.h"

#include <errno.h>

static fuse_req_t take(struct request *request)
{
    fuse_req_t kernel = request->kernel;

    if (kernel)
        interrupts_remove(request);
    request->kernel = NULL;
    return kernel;
}

int reply_error(struct request *request, int error)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_err(kernel, -error) : -ENOENT;
}

int reply_attributes(struct request *request, const struct stat *status, double timeout)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_attr(kernel, status, timeout) : -ENOENT;
}

int reply_entry(struct request *request, const struct fuse_entry_param *entry)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_entry(kernel, entry) : -ENOENT;
}

int reply_create(struct request *request, const struct fuse_entry_param *entry,
                 const struct fuse_file_info *file)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_create(kernel, entry, file) : -ENOENT;
}

int reply_open(struct request *request, const struct fuse_file_info *file)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_open(kernel, file) : -ENOENT;
}

int reply_data(struct request *request, const void *data, size_t size)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_buf(kernel, data, size) : -ENOENT;
}

int reply_vectors(struct request *request, const struct iovec *vectors, int count)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_iov(kernel, vectors, count) : -ENOENT;
}

int reply_written(struct request *request, size_t count)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_write(kernel, count) : -ENOENT;
}

int reply_offset(struct request *request, uint64_t offset)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_lseek(kernel, (off_t)offset) : -ENOENT;
}

int reply_xattr_size(struct request *request, size_t size)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_xattr(kernel, size) : -ENOENT;
}

int reply_target(struct request *request, const char *target)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_readlink(kernel, target) : -ENOENT;
}

int reply_statfs(struct request *request, const struct statvfs *figures)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_statfs(kernel, figures) : -ENOENT;
}

int reply_lock(struct request *request, const struct flock *range)
{
    fuse_req_t kernel = take(request);

    return kernel ? fuse_reply_lock(kernel, range) : -ENOENT;
}
