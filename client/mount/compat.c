#include "client/mount/compat.h"

#include "client/fs/fuse_abi.h"

#include <errno.h>
#include <unistd.h>

#if LIBFUSE_HAS_FEATURE_FLAGS

int compat_attach(struct channel *channel)
{
    (void)channel;
    return 0;
}

static void note_init(struct channel *channel, const uint8_t *body, size_t size)
{
    (void)channel, (void)body, (void)size;
}

void compat_want(struct fuse_conn_info *connection, uint32_t capability, bool wanted)
{
    if (wanted)
        fuse_set_feature_flag(connection, capability);
    else
        fuse_unset_feature_flag(connection, capability);
}

struct kernel_features compat_want_newer(struct channel *channel, struct fuse_conn_info *connection)
{
    (void)channel;
    fuse_set_feature_flag(connection, FUSE_CAP_PARALLEL_DIROPS);
    fuse_set_feature_flag(connection, FUSE_CAP_HANDLE_KILLPRIV_V2);
    return (struct kernel_features){
        .can_map_direct = fuse_set_feature_flag(connection, FUSE_CAP_DIRECT_IO_ALLOW_MMAP),
        .can_skip_opendir = connection->capable_ext & FUSE_CAP_NO_OPENDIR_SUPPORT,
        .can_expire = connection->capable_ext & FUSE_CAP_EXPIRE_ONLY};
}

int compat_drop_name(struct fuse_session *session, fuse_ino_t directory, const char *name,
                     bool expire_only)
{
    if (expire_only)
        return fuse_lowlevel_notify_expire_entry(session, directory, name, strlen(name));
    return fuse_lowlevel_notify_inval_entry(session, directory, name, strlen(name));
}

#else

/* FUSE_EXPIRE_ONLY, which is newer than the oldest linux/fuse.h that we build with. */
#define KERNEL_EXPIRE_ONLY UINT32_C(1)

#define NEWER_FLAGS (FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2 | KERNEL_DIRECT_IO_ALLOW_MMAP)

static ssize_t write_reply(int fd, struct iovec *vectors, int count, void *context)
{
    struct channel *channel = context;

    if (channel->is_answering_init && count == 2 &&
        vectors[1].iov_len >= sizeof(struct fuse_init_out)) {
        struct fuse_init_out *init = vectors[1].iov_base;
        uint64_t flags = channel->offered_flags & NEWER_FLAGS;
        init->flags |= (uint32_t)flags;
        init->flags2 |= (uint32_t)(flags >> 32);
        if (init->flags2)
            init->flags |= FUSE_INIT_EXT;
        channel->is_answering_init = false;
    }
    return writev(fd, vectors, count);
}

/* libfuse insists on one, although we read the device ourselves. */
static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
    (void)context;
    return read(fd, buffer, size);
}

int compat_attach(struct channel *channel)
{
    static const struct fuse_custom_io io = {.writev = write_reply, .read = read_request};

    return fuse_session_custom_io(channel->session, &io, fuse_session_fd(channel->session));
}

static void note_init(struct channel *channel, const uint8_t *body, size_t size)
{
    struct fuse_init_in init = {0};

    memcpy(&init, body, MIN(size, sizeof init));
    channel->offered_flags = init.flags;
    if (init.flags & FUSE_INIT_EXT)
        channel->offered_flags |= (uint64_t)init.flags2 << 32;
    channel->is_answering_init = true;
}

void compat_want(struct fuse_conn_info *connection, uint32_t capability, bool wanted)
{
    connection->want &= ~capability;
    if (wanted)
        connection->want |= connection->capable & capability;
}

struct kernel_features compat_want_newer(struct channel *channel, struct fuse_conn_info *connection)
{
    return (struct kernel_features){
        .can_map_direct = channel->offered_flags & KERNEL_DIRECT_IO_ALLOW_MMAP,
        .can_skip_opendir = connection->capable & FUSE_CAP_NO_OPENDIR_SUPPORT,
        .can_expire = channel->offered_flags & KERNEL_HAS_EXPIRE_ONLY};
}

/* The library's call for this has different parameters in different releases before 3.17.
 */
int compat_drop_name(struct fuse_session *session, fuse_ino_t directory, const char *name,
                     bool expire_only)
{
    size_t length = strlen(name);
    struct fuse_notify_inval_entry_out entry = {directory, (uint32_t)length,
                                                expire_only ? KERNEL_EXPIRE_ONLY : 0};
    struct fuse_out_header header = {(uint32_t)(sizeof header + sizeof entry + length + 1),
                                     FUSE_NOTIFY_INVAL_ENTRY, 0};
    struct iovec vectors[] = {
        {&header, sizeof header}, {&entry, sizeof entry}, {unconst(name), length + 1}};

    return writev(fuse_session_fd(session), vectors, ARRAY_LENGTH(vectors)) < 0 ? -errno : 0;
}

#endif

void compat_prepare(struct channel *channel, uint8_t *request, size_t size)
{
    struct fuse_in_header header;

    memcpy(&header, request, sizeof header);
    if (header.opcode == FUSE_INIT)
        note_init(channel, request + sizeof header, size - sizeof header);
    channel->is_statx = header.opcode == KERNEL_STATX;
    if (channel->is_statx) {
        header.opcode = FUSE_GETATTR;
        memcpy(request, &header, sizeof header);
    }
}
