#include "client/virtiofs/fuse/decoder.h"

#include "client/fs/core/handle.h"
#include "client/fs/fuse_abi.h"
#include "client/virtiofs/fuse/agent.h"
#include "client/virtiofs/fuse/answer.h"
#include "client/virtiofs/fuse/files.h"
#include "client/virtiofs/fuse/mount.h"
#include "client/virtiofs/fuse/names.h"
#include "client/virtiofs/fuse/open_file.h"
#include "proto/convert.h"

#include <errno.h>
#include <limits.h>

static const struct opcode *const opcodes[] = {
    [FUSE_INIT] = &mount_init,
    [FUSE_DESTROY] = &mount_destroy,

    [FUSE_LOOKUP] = &names_lookup,
    [FUSE_FORGET] = &names_forget,
    [FUSE_BATCH_FORGET] = &names_batch_forget,
    [FUSE_READLINK] = &names_readlink,
    [FUSE_GETATTR] = &names_getattr,
    [KERNEL_STATX] = &names_statx,
    [FUSE_SETATTR] = &names_setattr,
    [FUSE_ACCESS] = &names_access,
    [FUSE_STATFS] = &names_statfs,
    [FUSE_MKNOD] = &names_mknod,
    [FUSE_MKDIR] = &names_mkdir,
    [FUSE_SYMLINK] = &names_symlink,
    [FUSE_LINK] = &names_link,
    [FUSE_UNLINK] = &names_unlink,
    [FUSE_RMDIR] = &names_rmdir,
    [FUSE_RENAME] = &names_rename,
    [FUSE_RENAME2] = &names_rename2,
    [FUSE_OPENDIR] = &names_opendir,
    [FUSE_READDIR] = &names_readdir,
    [FUSE_READDIRPLUS] = &names_readdirplus,
    [FUSE_FSYNCDIR] = &names_fsyncdir,
    [FUSE_RELEASEDIR] = &names_releasedir,
    [FUSE_GETXATTR] = &names_getxattr,
    [FUSE_LISTXATTR] = &names_listxattr,
    [FUSE_SETXATTR] = &names_setxattr,
    [FUSE_REMOVEXATTR] = &names_removexattr,

    [FUSE_OPEN] = &files_open,
    [FUSE_CREATE] = &files_create,
    [FUSE_TMPFILE] = &files_tmpfile,
    [FUSE_FLUSH] = &files_flush,
    [FUSE_RELEASE] = &files_release,
    [FUSE_READ] = &files_read,
    [FUSE_WRITE] = &files_write,
    [FUSE_FSYNC] = &files_fsync,
    [FUSE_SYNCFS] = &files_syncfs,
    [FUSE_FALLOCATE] = &files_fallocate,
    [FUSE_LSEEK] = &files_lseek,
    [FUSE_COPY_FILE_RANGE] = &files_copy_file_range,
    [FUSE_GETLK] = &files_getlk,
    [FUSE_SETLK] = &files_setlk,
    [FUSE_SETLKW] = &files_setlkw,

    [FUSE_IOCTL] = &agent_ioctl,
};

static const struct opcode *find_opcode(const struct guest *guest, uint32_t number)
{
    if (number == FUSE_SETXATTR && guest->flags & FUSE_SETXATTR_EXT)
        return &names_setxattr_ext;
    return number < ARRAY_LENGTH(opcodes) ? opcodes[number] : NULL;
}

static int check_string(enum string_kind kind, const char *text, size_t length)
{
    if (length == 0)
        return -EINVAL;
    if (kind == XATTR_NAME)
        return length > P9_NAME_MAX ? -ERANGE : 0;
    if (length >= PATH_MAX)
        return -ENAMETOOLONG;
    return kind == ENTRY_NAME ? p9_name_check(p9_string_of(text)) : 0;
}

/* Takes them off the front of `rest`. */
static int take_strings(const struct opcode *opcode, struct arguments *arguments)
{
    for (size_t i = 0; i < ARRAY_LENGTH(opcode->strings) && opcode->strings[i] != NO_STRING; i++) {
        char *text = arguments->rest.iov_base;
        size_t length = strnlen(text, arguments->rest.iov_len);
        if (length == arguments->rest.iov_len)
            return -EINVAL;
        int error = check_string(opcode->strings[i], text, length);
        if (error)
            return error;
        arguments->strings[i] = text;
        arguments->rest = (struct iovec){text + length + 1, arguments->rest.iov_len - length - 1};
    }
    return 0;
}

static int copy_body(const struct opcode *opcode, const struct fuse_in_header *header,
                     struct arguments *arguments)
{
    struct scatter *request = arguments->token->element->readable;
    char *copy = arguments->guest->request;

    if (header->len > request->size || header->len < sizeof *header + opcode->fixed_size)
        return -EINVAL;
    size_t size = header->len - sizeof *header;
    size_t copied = opcode->flags & LEAVES_DATA ? opcode->fixed_size : size;
    if (copied > GUEST_LARGEST_REQUEST)
        return -EINVAL;
    scatter_read((struct scatter_position){request, sizeof *header}, copy, copied);
    arguments->fixed = copy;
    arguments->rest = (struct iovec){copy + opcode->fixed_size, size - opcode->fixed_size};
    return take_strings(opcode, arguments);
}

static int find_inode(unsigned flags, struct arguments *arguments)
{
    if (!(flags & (ON_NODE | ON_DIRECTORY | ON_REGULAR)))
        return 0;
    arguments->node = node_find(arguments->guest, arguments->token->node_id);
    if (!arguments->node)
        return -ESTALE;
    arguments->inode = arguments->node->inode;
    mode_t mode = arguments->inode->attributes.mode;
    if (flags & ON_DIRECTORY && !S_ISDIR(mode))
        return -ENOTDIR;
    if (flags & ON_REGULAR && !S_ISREG(mode))
        return S_ISDIR(mode) ? -EISDIR : -EINVAL;
    return 0;
}

static int find_handle(unsigned flags, struct arguments *arguments)
{
    const uint64_t *id = arguments->fixed;

    if (!(flags & WITH_FILE))
        return 0;
    arguments->handle = open_file_use(arguments->guest, arguments->token, *id, arguments->inode);
    if (!arguments->handle || (flags & FOR_WRITING && !handle_is_writable(arguments->handle)))
        return -EBADF;
    return 0;
}

static int check_settings(unsigned flags, const struct arguments *arguments)
{
    const struct guest *guest = arguments->guest;

    if (!guest->is_mounted && !(flags & WHEN_UNMOUNTED))
        return -EIO;
    if (flags & NEEDS_XATTRS && !guest->settings->xattrs)
        return -ENOSYS;
    if (flags & MODIFIES && opcode_may_not_write(arguments))
        return -EROFS;
    if ((flags & MAKES_NODE && nodes_are_full(guest)) ||
        (flags & OPENS_FILE && open_files_are_full(guest)))
        return -ENFILE;
    return 0;
}

/* Returns 0 if the call has been or will be answered, or else a negative errno for it. */
static int check_and_handle(const struct opcode *opcode, const struct fuse_in_header *header,
                            struct arguments *arguments)
{
    size_t needed = sizeof(struct fuse_out_header) + opcode->reply_size;

    /* What a request did could not be undone if its reply did not fit. */
    if (!(opcode->flags & NO_REPLY) && arguments->token->element->writable->size < needed)
        return -EINVAL;
    int error = check_settings(opcode->flags, arguments);
    if (!error)
        error = copy_body(opcode, header, arguments);
    if (!error)
        error = find_inode(opcode->flags, arguments);
    if (!error)
        error = find_handle(opcode->flags, arguments);
    return error ? error : opcode->handle(arguments);
}

void decoder_run(struct guest *guest, struct element *element)
{
    struct fuse_in_header header;
    struct guest_call *token = answer_begin_call(guest, element);

    if (!token) {
        element_finish(element, 0);
        return;
    }
    if (element->readable->size < sizeof header) {
        answer_error(guest, token, -EINVAL);
        return;
    }
    scatter_read((struct scatter_position){element->readable, 0}, &header, sizeof header);
    token->unique = header.unique;
    token->node_id = header.nodeid;
    const struct opcode *opcode = find_opcode(guest, header.opcode);
    struct arguments arguments = {
        guest, token, .call = {guest->fs, token, header.uid, header.gid, .pid = (pid_t)header.pid}};
    int error = opcode ? check_and_handle(opcode, &header, &arguments) : -ENOSYS;
    if (error && opcode && opcode->flags & NO_REPLY)
        answer_nothing(guest, token);
    else if (error)
        answer_error(guest, token, error);
    open_files_close_unused(guest);
}
