#include "client/mount/answer.h"

#include "client/fs/fuse_abi.h"

#include <errno.h>

static uint64_t time_left(uint64_t expires)
{
    uint64_t now = clock_now();

    return expires > now ? expires - now : 0;
}

static double timeout_of(uint64_t expires)
{
    return (double)time_left(expires) / (double)SECOND;
}

static struct fuse_entry_param entry_of(struct frontend *frontend, const struct entry_answer *entry)
{
    return (struct fuse_entry_param){.ino = channel_node_id(channel_of(frontend), entry->inode),
                                     .attr = entry->attributes.status,
                                     .attr_timeout = timeout_of(entry->attributes.expires),
                                     .entry_timeout = timeout_of(entry->expires)};
}

static struct fuse_file_info file_of(const struct open_answer *open)
{
    return (struct fuse_file_info){.fh = (uintptr_t)open->handle,
                                   .direct_io = open->direct_io,
                                   .keep_cache = open->keep_cache,
                                   .cache_readdir = open->cache_readdir,
                                   .noflush = open->no_flush};
}

static int send_statx(fuse_req_t kernel, const struct attributes_answer *attributes)
{
    struct kernel_statx_out reply = fuse_abi_statx(attributes, time_left(attributes->expires));

    return fuse_reply_buf(kernel, (const char *)&reply, sizeof reply);
}

static int send_entry(struct frontend *frontend, fuse_req_t kernel, const struct answer *answer)
{
    struct fuse_entry_param entry = entry_of(frontend, &answer->entry);

    return fuse_reply_entry(kernel, &entry);
}

static int send_open(fuse_req_t kernel, const struct answer *answer)
{
    struct fuse_file_info file = file_of(&answer->open);

    return fuse_reply_open(kernel, &file);
}

static int send_create(struct frontend *frontend, fuse_req_t kernel, const struct answer *answer)
{
    struct fuse_entry_param entry = entry_of(frontend, &answer->create.entry);
    struct fuse_file_info file = file_of(&answer->create.open);

    return fuse_reply_create(kernel, &entry, &file);
}

static int send_data(fuse_req_t kernel, const struct iovec *vectors, int count)
{
    /* fuse_reply_iov would allocate a copy of the vectors. */
    if (count == 1)
        return fuse_reply_buf(kernel, vectors->iov_base, vectors->iov_len);
    return fuse_reply_iov(kernel, vectors, count);
}

int answer_send(struct frontend *frontend, void *token, const struct answer *answer)
{
    fuse_req_t kernel = token;

    switch (answer->kind) {
    case ANSWER_ERROR:
        return fuse_reply_err(kernel, -answer->error);
    case ANSWER_ATTRIBUTES:
        return fuse_reply_attr(kernel, &answer->attributes.status,
                               timeout_of(answer->attributes.expires));
    case ANSWER_STATX:
        return send_statx(kernel, &answer->attributes);
    case ANSWER_ENTRY:
        return send_entry(frontend, kernel, answer);
    case ANSWER_OPEN:
        return send_open(kernel, answer);
    case ANSWER_CREATE:
        return send_create(frontend, kernel, answer);
    case ANSWER_DATA:
        return send_data(kernel, answer->data.vectors, answer->data.count);
    case ANSWER_WRITTEN:
        return fuse_reply_write(kernel, answer->size);
    case ANSWER_XATTR_SIZE:
        return fuse_reply_xattr(kernel, answer->size);
    case ANSWER_OFFSET:
        return fuse_reply_lseek(kernel, (off_t)answer->offset);
    case ANSWER_LINK_TARGET:
        return fuse_reply_readlink(kernel, answer->link_target);
    case ANSWER_STATFS:
        return fuse_reply_statfs(kernel, answer->statfs);
    case ANSWER_LOCK:
        return fuse_reply_lock(kernel, &answer->lock);
    case ANSWER_IOCTL:
        return fuse_reply_ioctl(kernel, 0, answer->data.vectors->iov_base,
                                answer->data.vectors->iov_len);
    case ANSWER_DATA_IN_PLACE: /* our calls have no pages */
        break;
    }
    return fuse_reply_err(kernel, EIO);
}

size_t answer_pack_entry(struct frontend *frontend, void *token, const struct listed_entry *entry,
                         char *to, size_t room)
{
    off_t cookie = (off_t)entry->next_cookie;

    if (!entry->plus)
        return fuse_add_direntry(token, to, room, entry->name, &entry->entry.attributes.status,
                                 cookie);
    if (room == 0)
        return fuse_add_direntry_plus(token, NULL, 0, entry->name, NULL, cookie);
    struct fuse_entry_param described = entry_of(frontend, &entry->entry);
    return fuse_add_direntry_plus(token, to, room, entry->name, &described, cookie);
}
