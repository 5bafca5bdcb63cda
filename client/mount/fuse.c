#include "client/mount/fuse.h"

#include "client/fs/ops/ops.h"
#include "client/mount/mount.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LARGEST_WRITE MIB
#define INPUT_SIZE (LARGEST_WRITE + sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in))
#define LARGEST_COPY (256 * KIB) /* a larger write keeps the buffer that it came in */

/* Flags of INIT that are newer than the oldest headers we build with. */
#define KERNEL_HAS_EXPIRE_ONLY (UINT64_C(1) << 35)
#define KERNEL_DIRECT_IO_ALLOW_MMAP (UINT64_C(1) << 36)

enum {
    REQUESTS_PER_PASS = 32,
    BACKGROUND_REQUESTS = 128,
};

static void want(struct fuse_conn_info *connection, unsigned capability, bool wanted)
{
    connection->want &= ~capability;
    if (wanted)
        connection->want |= connection->capable & capability;
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
    struct mount *mount = context;
    bool dialect = mount_has_dialect(mount);
    bool caching = mount->options->cache != CACHE_NONE;

    mount->device.can_skip_opendir = connection->capable & FUSE_CAP_NO_OPENDIR_SUPPORT;
    connection->max_write = LARGEST_WRITE;
    connection->max_background = BACKGROUND_REQUESTS;
    /* An open learns which file it got only afterwards, so it must not truncate. */
    want(connection, FUSE_CAP_ATOMIC_O_TRUNC, false);
    want(connection, FUSE_CAP_DONT_MASK, true);
    want(connection, FUSE_CAP_READDIRPLUS_AUTO, false);
    want(connection, FUSE_CAP_READDIRPLUS, dialect && caching);
    /* Other servers cannot tell a link from an earlier one with the same inode number. */
    mount->device.keeps_targets = dialect && caching;
    want(connection, FUSE_CAP_CACHE_SYMLINKS, mount->device.keeps_targets);
    want(connection, FUSE_CAP_POSIX_ACL, mount->options->shared && mount->options->acls);
}

static const struct fuse_lowlevel_ops operations = {
    .init = on_init,
    .lookup = op_lookup,
    .forget = op_forget,
    .getattr = op_getattr,
    .setattr = op_setattr,
    .access = op_access,
    .readlink = op_readlink,
    .statfs = op_statfs,
    .create = op_create,
    .mknod = op_mknod,
    .mkdir = op_mkdir,
    .symlink = op_symlink,
    .link = op_link,
    .unlink = op_unlink,
    .rmdir = op_rmdir,
    .rename = op_rename,
    .open = op_open,
    .flush = op_flush,
    .release = op_release,
    .read = op_read,
    .write = op_write,
    .fsync = op_fsync,
    .opendir = op_opendir,
    .readdir = op_readdir,
    .readdirplus = op_readdirplus,
    .fsyncdir = op_fsyncdir,
    .releasedir = op_release,
    .getxattr = op_getxattr,
    .listxattr = op_listxattr,
    .setxattr = op_setxattr,
    .removexattr = op_removexattr,
    .getlk = op_getlk,
    .setlk = op_setlk,
    .flock = op_flock,
    .fallocate = op_fallocate,
    .lseek = op_lseek,
    .copy_file_range = op_copy_file_range,
};

/* libfuse 3.14 cannot ask for these features, so they are added to its reply on the way out.
 * KILLPRIV_V2 leaves the clearing of setuid to the server, which saves a request for each write. */
static void note_init(struct device *device, const uint8_t *body, size_t size)
{
    struct fuse_init_in init = {0};

    memcpy(&init, body, MIN(size, sizeof init));
    uint64_t offered = init.flags | (init.flags & FUSE_INIT_EXT ? (uint64_t)init.flags2 << 32 : 0);
    device->extra_flags =
        offered & (FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2 | KERNEL_DIRECT_IO_ALLOW_MMAP);
    device->can_map_direct = offered & KERNEL_DIRECT_IO_ALLOW_MMAP;
    device->can_expire = offered & KERNEL_HAS_EXPIRE_ONLY;
    device->answering_init = true;
}

static ssize_t write_reply(int fd, struct iovec *vectors, int count, void *context)
{
    struct device *device = &((struct mount *)context)->device;

    if (device->answering_init && count == 2 &&
        vectors[1].iov_len >= sizeof(struct fuse_init_out)) {
        struct fuse_init_out *init = vectors[1].iov_base;
        init->flags |= (uint32_t)device->extra_flags;
        init->flags2 |= (uint32_t)(device->extra_flags >> 32);
        if (init->flags2)
            init->flags |= FUSE_INIT_EXT;
        device->answering_init = false;
    }
    return writev(fd, vectors, count);
}

static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
    (void)context;
    return read(fd, buffer, size);
}

/* Handles one request, or returns a negative errno. */
static int take_request(struct mount *mount, int fd)
{
    struct device *device = &mount->device;
    struct fuse_in_header header;

    if (!device->input && !(device->input = buffer_get(&mount->buffers, INPUT_SIZE)))
        return -EAGAIN;
    struct buffer *input = device->input;
    ssize_t size = read_request(fd, input->data, input->capacity, mount);
    if (size < (ssize_t)sizeof header)
        return size < 0 ? -errno : -EIO;
    memcpy(&header, input->data, sizeof header);
    if (header.opcode == FUSE_INIT)
        note_init(device, input->data + sizeof header, (size_t)size - sizeof header);
    fuse_session_process_buf(device->session,
                             &(struct fuse_buf){.size = (size_t)size, .mem = input->data});
    if (input->references > 1) {
        buffer_release(input);
        device->input = NULL;
    }
    return 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct mount *mount = context;
    int error = 0;

    (void)what;
    /* After a large write, let it leave while it is still in the CPU's cache. */
    for (unsigned i = 0; i < REQUESTS_PER_PASS && !error && (i == 0 || mount->device.input); i++)
        error = take_request(mount, fd);
    /* ENOENT is a request that was interrupted as we read it. */
    if (!error || error == -EAGAIN || error == -EINTR || error == -ENOENT)
        return;
    if (error != -ENODEV)
        log_line("cannot read from the kernel: %s", strerror(-error));
    event_del(mount->device.readable);
    mount_stop(mount);
}

struct buffer *device_keep(struct mount *mount, const char **data, size_t size)
{
    if (size > LARGEST_COPY)
        return buffer_hold(mount->device.input);
    struct buffer *copy = buffer_get(&mount->buffers, size);
    if (copy)
        *data = memcpy(copy->data, *data, size);
    return copy;
}

static struct fuse_session *new_session(struct mount *mount)
{
    const struct options *options = mount->options;
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    struct fuse_session *session = NULL;
    char source[PATH_MAX];
    char *list = NULL;

    snprintf(source, sizeof source, "fsname=%s", options->source);
    if (fuse_opt_add_opt_escaped(&list, source) == 0 &&
        fuse_opt_add_opt(&list, "subtype=ninepin-mount") == 0 &&
        (!options->kernel_checks || fuse_opt_add_opt(&list, "default_permissions") == 0) &&
        (!options->for_fuse || fuse_opt_add_opt(&list, options->for_fuse) == 0) &&
        fuse_opt_add_arg(&arguments, "ninepin-mount") == 0 &&
        fuse_opt_add_arg(&arguments, "-o") == 0 && fuse_opt_add_arg(&arguments, list) == 0)
        session = fuse_session_new(&arguments, &operations, sizeof operations, mount);
    fuse_opt_free_args(&arguments);
    free(list);
    return session;
}

int device_open(struct mount *mount, const char *mountpoint)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};
    struct device *device = &mount->device;

    device->session = new_session(mount);
    device->mounted = device->session && fuse_session_mount(device->session, mountpoint) == 0;
    if (!device->mounted) {
        log_line("cannot mount on %s", mountpoint); /* libfuse has said why */
        return -EIO;
    }
    int fd = fuse_session_fd(device->session);
    device->readable = event_new(mount->base, fd, EV_READ | EV_PERSIST, on_readable, mount);
    if (!device->readable || fuse_session_custom_io(device->session, &io, fd) != 0 ||
        evutil_make_socket_nonblocking(fd) != 0 || evutil_make_socket_closeonexec(fd) != 0 ||
        event_add(device->readable, NULL) != 0) {
        log_line("cannot listen to the kernel: %s", strerror(errno));
        return -EIO;
    }
    return 0;
}

void device_close(struct device *device)
{
    if (device->readable)
        event_free(device->readable);
    if (device->mounted)
        fuse_session_unmount(device->session);
    if (device->session)
        fuse_session_destroy(device->session);
    buffer_release(device->input);
    *device = (struct device){0};
}
