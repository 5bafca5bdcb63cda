#include "client/virtiofs/fuse/files.h"

#include "client/fs/core/handle.h"
#include "client/fs/ops/ops.h"
#include "client/virtiofs/fuse/answer.h"
#include "client/virtiofs/fuse/open_file.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#define ON_FILE (ON_REGULAR | WITH_FILE)
#define CHANGES_DATA (ON_FILE | FOR_WRITING | MODIFIES)
#define NEW_FILE (ON_DIRECTORY | MODIFIES | MAKES_NODE | OPENS_FILE)
#define CREATED (sizeof(struct fuse_entry_out) + sizeof(struct fuse_open_out))

enum {
    MOST_LOCK_WAITERS = 512,
};

static bool is_possible_range(uint64_t offset, uint64_t length)
{
    return offset <= INT64_MAX && length <= INT64_MAX - offset;
}

/* The guest asks for the size and the times again after it has changed a file's data. */
static void note_change(struct node *node)
{
    node->attributes_expire = 0;
}

static int on_open(struct arguments *arguments)
{
    const struct fuse_open_in *in = arguments->fixed;

    if (in->flags & O_ACCMODE && opcode_may_not_write(arguments))
        return -EROFS;
    op_open(&arguments->call, arguments->inode, (int)in->flags);
    return 0;
}

const struct opcode files_open = {on_open, ON_REGULAR | OPENS_FILE, sizeof(struct fuse_open_in),
                                  .reply_size = sizeof(struct fuse_open_out)};

/* overlayfs tries a temporary file of mode 0 as it mounts, and if that works copies files up
 * through such files. Some kernels, 6.1.176 for one, then revalidate the temporary file's dentry in
 * place of the linked one, so that the copy gives ESTALE once that has expired. */
static bool is_probe_of_overlayfs(const struct fuse_create_in *in)
{
    return (in->mode & ALLPERMS) == 0 && (in->flags & O_ACCMODE) == O_WRONLY;
}

/* A temporary file comes with the name "/", which is of no use. */
static int on_create(struct arguments *arguments)
{
    const struct fuse_create_in *in = arguments->fixed;
    const char *name = arguments->strings[0];

    if (!name && is_probe_of_overlayfs(in))
        return -EOPNOTSUPP;
    arguments->call.umask = in->umask;
    if (name)
        op_create(&arguments->call, arguments->inode, name, in->mode & ALLPERMS, (int)in->flags);
    else
        op_tmpfile(&arguments->call, arguments->inode, in->mode & ALLPERMS, (int)in->flags);
    return 0;
}

const struct opcode files_create = {
    on_create, NEW_FILE, sizeof(struct fuse_create_in), CREATED, {ENTRY_NAME}};
const struct opcode files_tmpfile = {on_create, NEW_FILE, sizeof(struct fuse_create_in),
                                     .reply_size = CREATED};

static int on_flush(struct arguments *arguments)
{
    const struct fuse_flush_in *in = arguments->fixed;

    op_flush(&arguments->call, arguments->handle, in->lock_owner);
    return 0;
}

const struct opcode files_flush = {on_flush, ON_FILE, .fixed_size = sizeof(struct fuse_flush_in)};

/* It names no node of ours if the guest's FORGET, on the other queue, has overtaken it. */
static int on_release(struct arguments *arguments)
{
    const struct fuse_release_in *in = arguments->fixed;
    int error = open_file_release(arguments->guest, in->fh);

    answer_error(arguments->guest, arguments->token, error);
    return 0;
}

const struct opcode files_release = {on_release, .fixed_size = sizeof(struct fuse_release_in)};

/* A guest with pages of more than 4 KiB can ask for more than we read. Synchronous direct I/O,
 * which has FUSE_READ_LOCKOWNER, goes on after a short count. Readahead would take that for the end
 * of the file, but after an error falls back to single pages. */
static int on_read(struct arguments *arguments)
{
    const struct fuse_read_in *in = arguments->fixed;
    size_t size = in->read_flags & FUSE_READ_LOCKOWNER ? MIN(in->size, GUEST_LARGEST_IO) : in->size;

    if (size > answer_room(arguments->token) || in->offset > INT64_MAX)
        return -EINVAL;
    arguments->call.pages = (struct scatter_position){arguments->token->element->writable,
                                                      sizeof(struct fuse_out_header)};
    op_read(&arguments->call, arguments->handle, in->offset,
            (size_t)MIN(size, INT64_MAX - in->offset), (int)in->flags);
    return 0;
}

const struct opcode files_read = {on_read, ON_FILE, .fixed_size = sizeof(struct fuse_read_in)};

/* The data has not been copied. It is only passed on, so the guest may change it as it likes. */
static int on_write(struct arguments *arguments)
{
    const struct fuse_write_in *in = arguments->fixed;
    struct write_arguments write = {in->offset, NULL, in->size, (int)in->flags,
                                    in->write_flags & FUSE_WRITE_CACHE};

    if (in->size != arguments->rest.iov_len || in->size == 0 || in->size > GUEST_LARGEST_IO)
        return -EINVAL;
    if (!is_possible_range(in->offset, in->size))
        return -EFBIG;
    arguments->call.pages = (struct scatter_position){arguments->token->element->readable,
                                                      sizeof(struct fuse_in_header) + sizeof *in};
    note_change(arguments->node);
    op_write(&arguments->call, arguments->handle, &write);
    return 0;
}

const struct opcode files_write = {on_write, CHANGES_DATA | LEAVES_DATA,
                                   sizeof(struct fuse_write_in),
                                   .reply_size = sizeof(struct fuse_write_out)};

static int on_fsync(struct arguments *arguments)
{
    const struct fuse_fsync_in *in = arguments->fixed;

    op_fsync(&arguments->call, arguments->handle, in->fsync_flags & FUSE_FSYNC_FDATASYNC);
    return 0;
}

const struct opcode files_fsync = {on_fsync, ON_FILE, .fixed_size = sizeof(struct fuse_fsync_in)};

static int on_syncfs(struct arguments *arguments)
{
    op_syncfs(&arguments->call);
    return 0;
}

const struct opcode files_syncfs = {.handle = on_syncfs};

static int on_fallocate(struct arguments *arguments)
{
    const struct fuse_fallocate_in *in = arguments->fixed;

    if (!is_possible_range(in->offset, in->length))
        return -EFBIG;
    note_change(arguments->node);
    op_fallocate(&arguments->call, arguments->handle, (int)in->mode, in->offset, in->length);
    return 0;
}

const struct opcode files_fallocate = {on_fallocate, CHANGES_DATA,
                                       .fixed_size = sizeof(struct fuse_fallocate_in)};

static int on_lseek(struct arguments *arguments)
{
    const struct fuse_lseek_in *in = arguments->fixed;

    if (in->whence != SEEK_DATA && in->whence != SEEK_HOLE)
        return -EINVAL;
    if (in->offset > INT64_MAX)
        return -ENXIO;
    op_lseek(&arguments->call, arguments->handle, in->offset, (int)in->whence);
    return 0;
}

const struct opcode files_lseek = {on_lseek, ON_FILE, sizeof(struct fuse_lseek_in),
                                   .reply_size = sizeof(struct fuse_lseek_out)};

static int on_copy_file_range(struct arguments *arguments)
{
    const struct fuse_copy_file_range_in *in = arguments->fixed;
    struct node *node = node_find(arguments->guest, in->nodeid_out);

    if (!node)
        return -ESTALE;
    struct handle *to = open_file_use(arguments->guest, arguments->token, in->fh_out, node->inode);
    if (!to || !handle_is_writable(to))
        return -EBADF;
    if (in->flags || !is_possible_range(in->off_in, in->len) ||
        !is_possible_range(in->off_out, in->len))
        return -EINVAL;
    note_change(node);
    op_copy_file_range(&arguments->call, arguments->handle, in->off_in, to, in->off_out,
                       (size_t)MIN(in->len, UINT32_MAX));
    return 0;
}

const struct opcode files_copy_file_range = {on_copy_file_range, ON_FILE | MODIFIES,
                                             sizeof(struct fuse_copy_file_range_in),
                                             .reply_size = sizeof(struct fuse_write_out)};

static bool take_range(const struct fuse_file_lock *lock, struct flock *range)
{
    if ((lock->type != F_RDLCK && lock->type != F_WRLCK && lock->type != F_UNLCK) ||
        lock->start > lock->end || lock->end > INT64_MAX)
        return false;
    *range =
        (struct flock){.l_type = (short)lock->type,
                       .l_start = (off_t)lock->start,
                       .l_len = lock->end == INT64_MAX ? 0 : (off_t)(lock->end - lock->start + 1),
                       .l_pid = (pid_t)lock->pid};
    return true;
}

static int on_getlk(struct arguments *arguments)
{
    const struct fuse_lk_in *in = arguments->fixed;
    struct flock range;

    if (!take_range(&in->lk, &range))
        return -EINVAL;
    op_getlk(&arguments->call, arguments->handle, in->owner, &range);
    return 0;
}

const struct opcode files_getlk = {on_getlk, ON_FILE, sizeof(struct fuse_lk_in),
                                   .reply_size = sizeof(struct fuse_lk_out)};

static int flock_operation_of(short type)
{
    if (type == F_UNLCK)
        return LOCK_UN;
    return type == F_RDLCK ? LOCK_SH : LOCK_EX;
}

/* A waiter keeps its place in the ring. If waiters filled it, the unlock could not get through. */
static bool may_wait_for_lock(const struct guest *guest, const struct guest_call *call)
{
    return guest->lock_waiters < MIN(call->element->queue->layout.size / 2, MOST_LOCK_WAITERS);
}

static int set_lock(struct arguments *arguments, bool may_wait)
{
    const struct fuse_lk_in *in = arguments->fixed;
    struct flock range;

    if (!take_range(&in->lk, &range))
        return -EINVAL;
    if (may_wait && range.l_type != F_UNLCK) {
        if (!may_wait_for_lock(arguments->guest, arguments->token))
            return -ENOLCK;
        arguments->token->waits_for_lock = true;
        arguments->guest->lock_waiters++;
    }
    if (in->lk_flags & FUSE_LK_FLOCK)
        op_flock(&arguments->call, arguments->handle, in->owner,
                 flock_operation_of(range.l_type) | (may_wait ? 0 : LOCK_NB));
    else
        op_setlk(&arguments->call, arguments->handle, in->owner, &range, may_wait);
    return 0;
}

static int on_setlk(struct arguments *arguments)
{
    return set_lock(arguments, false);
}

const struct opcode files_setlk = {on_setlk, ON_FILE, .fixed_size = sizeof(struct fuse_lk_in)};

static int on_setlkw(struct arguments *arguments)
{
    return set_lock(arguments, true);
}

const struct opcode files_setlkw = {on_setlkw, ON_FILE, .fixed_size = sizeof(struct fuse_lk_in)};
