#include "server/handover/saved_file.h"

#include "server/fs/lock_state.h"

#include <errno.h>
#include <stdlib.h>

enum file_field {
    FILE_FD = 1,
    FILE_FLAGS = 2,
    FILE_POSITION = 3,
    FILE_SYNC_ERROR = 4,
    FILE_SETID_CLEARED = 5,
    FILE_MAY_MEAN_FLOCK = 6,
    FILE_LOCKS = 7,
};

enum xattr_field {
    XATTR_IS_INCOMING = 1,
    XATTR_FLAGS = 2,
    XATTR_FILLED = 3,
    XATTR_NAME = 4,
    XATTR_VALUE = 5,
};

int saved_file_write(struct state *state, unsigned field, struct file *file)
{
    size_t start = state_begin(state, field);

    state_put_fd(state, FILE_FD, file->fd);
    state_put(state, FILE_FLAGS, (unsigned)file->flags);
    state_put(state, FILE_POSITION, file->position);
    state_put(state, FILE_SYNC_ERROR, (unsigned)-file->sync_error);
    state_put(state, FILE_SETID_CLEARED, file->setid_cleared);
    state_put(state, FILE_MAY_MEAN_FLOCK, file->locks.may_mean_flock);
    int error = lock_save(state, FILE_LOCKS, &file->locks);
    state_end(state, start);
    return error;
}

void saved_file_write_xattr(struct state *state, unsigned field, const struct xattr *xattr)
{
    size_t start = state_begin(state, field);

    state_put(state, XATTR_IS_INCOMING, xattr->incoming);
    state_put(state, XATTR_FLAGS, xattr->flags);
    state_put(state, XATTR_FILLED, xattr->filled);
    state_put_text(state, XATTR_NAME, xattr->name);
    state_put_bytes(state, XATTR_VALUE, xattr->value, xattr->size);
    state_end(state, start);
}

int saved_file_read(const struct record *saved, struct session *session, struct fid *fid)
{
    if (fid->node->fd < 0 || record_get_fd(saved, FILE_FD) < 0)
        return -EBADMSG;
    struct file *file = file_new(&session->server->locks, &session->lock_quota, &session->closes,
                                 &session->shard->log_limit);
    if (!file)
        return -ENOMEM;
    file->fd = record_take_fd(saved, FILE_FD);
    file->flags = (int)record_get(saved, FILE_FLAGS);
    file->position = record_get(saved, FILE_POSITION);
    file->sync_error = -(int)(record_get(saved, FILE_SYNC_ERROR) & INT16_MAX);
    file->setid_cleared = record_get(saved, FILE_SETID_CLEARED);
    file->was_handed_over = true;
    file->locks.is_writable = file_is_writable(file);
    file->locks.may_mean_flock = record_get(saved, FILE_MAY_MEAN_FLOCK);
    file_set_node(file, fid->node);
    fid_open(fid, file, fid->account);
    return lock_restore(saved, FILE_LOCKS, &file->locks);
}

int saved_file_read_xattr(const struct record *saved, struct fid *fid)
{
    struct state_bytes value = record_get_bytes(saved, XATTR_VALUE);

    if (!value.data || record_get(saved, XATTR_FILLED) > value.size)
        return -EBADMSG;
    struct xattr *xattr = calloc(1, sizeof *xattr + value.size);
    if (!xattr)
        return -ENOMEM;
    xattr->incoming = record_get(saved, XATTR_IS_INCOMING);
    xattr->flags = (uint32_t)record_get(saved, XATTR_FLAGS);
    xattr->size = value.size;
    xattr->filled = (size_t)record_get(saved, XATTR_FILLED);
    record_copy_text(saved, XATTR_NAME, xattr->name, sizeof xattr->name);
    memcpy(xattr->value, value.data, value.size);
    fid_set_xattr(fid, xattr);
    return 0;
}
