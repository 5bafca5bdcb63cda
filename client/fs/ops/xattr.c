#include "client/fs/cache/cache.h"
#include "client/fs/cache/xattrs.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>
#include <linux/limits.h>
#include <sys/xattr.h>

/* The kernel asks for this before writes. */
#define CAPABILITY "security.capability"
/* The kernel labels a FUSE mount as a whole, and ls asks for this for each file until refused. */
#define SELINUX_LABEL "security.selinux"
#define ACL_PREFIX "system.posix_acl_"

struct xattr_request {
    struct request request;
    struct fid *fid;
    struct buffer *value;
    size_t size; /* of the value; in a get, at first of the caller's room */
    size_t room; /* in a get; 0 asks for the size alone */
    size_t moved;
    uint32_t flags;
    bool removes;
    char name[P9_NAME_MAX + 1]; /* empty for the list */
};

static void end_xattr(struct request *request, int error)
{
    (void)error;
    buffer_release(((struct xattr_request *)request)->value);
}

static size_t next_count(const struct xattr_request *xattr)
{
    return MIN(xattr->size - xattr->moved,
               chain_data_room(&xattr->request.mount->reconnector.session));
}

static void add_read(struct xattr_request *xattr)
{
    request_step(&xattr->request, P9_TREAD, xattr->fid)->io =
        (struct p9_io){xattr->moved, (uint32_t)next_count(xattr)};
}

static int take_value(struct xattr_request *xattr)
{
    const struct p9_message *walked = request_reply(&xattr->request, P9_TXATTRWALK);
    const struct p9_message *piece = request_reply(&xattr->request, P9_TREAD);

    if (walked && walked->size > XATTR_SIZE_MAX)
        return -E2BIG;
    if (walked)
        xattr->size = (size_t)walked->size;
    if (xattr->room && xattr->size > xattr->room)
        return -ERANGE;
    if (!piece || xattr->size == 0)
        return 0;
    if (piece->payload.count == 0 || piece->payload.count > xattr->size - xattr->moved)
        return -EIO;
    memcpy(xattr->value->data + xattr->moved, piece->payload.data, piece->payload.count);
    xattr->moved += piece->payload.count;
    return 0;
}

static void finish_get(struct request *request, int error)
{
    struct xattr_request *xattr = (struct xattr_request *)request;

    if (error == -ENODATA)
        absence_note(request->mount, request->inode, xattr->name, request->asked);
    if (error == -ENODATA && strcmp(xattr->name, CAPABILITY) == 0)
        request->inode->lacks_capability = handle_has_writer(request->inode);
    if (!error)
        error = take_value(xattr);
    if (!error && xattr->room && xattr->moved < xattr->size) {
        chain_reset(&request->chain);
        add_read(xattr);
        request_send(request, finish_get);
        return;
    }
    if (!error && xattr->room)
        reply_data(request, xattr->value->data, xattr->size);
    else if (!error)
        reply_xattr_size(request, xattr->size);
    request_end(request, error);
}

static void start_get(struct request *request)
{
    struct xattr_request *xattr = (struct xattr_request *)request;
    const struct fid *file = fid_lookup(request, request->inode);

    if (!file || !(xattr->fid = request_new_fid(request)))
        return;
    xattr->size = xattr->room;
    xattr->moved = 0;
    request_step(request, P9_TXATTRWALK, file)->xattr =
        (struct p9_txattr){.newfid = xattr->fid->number, .name = p9_string_of(xattr->name)};
    if (xattr->room && mount_has_dialect(request->mount))
        add_read(xattr);
    request_send(request, finish_get);
}

static struct xattr_request *new_xattr(fuse_req_t kernel, const struct request_kind *kind,
                                       fuse_ino_t id, const char *name, size_t size)
{
    struct xattr_request *xattr = request_new(kernel, kind, id);

    if (!xattr || !request_keep_name(&xattr->request, xattr->name, name))
        return NULL;
    if (!xattr->request.mount->options->acls &&
        strncmp(name, ACL_PREFIX, strlen(ACL_PREFIX)) == 0) {
        request_end(&xattr->request, -EOPNOTSUPP);
        return NULL;
    }
    xattr->size = xattr->room = size;
    if ((xattr->value = buffer_get(&xattr->request.mount->buffers, size)))
        return xattr;
    request_end(&xattr->request, -ENOMEM);
    return NULL;
}

void op_getxattr(fuse_req_t kernel, fuse_ino_t id, const char *name, size_t size)
{
    static const struct request_kind kind = {
        .size = sizeof(struct xattr_request), .start = start_get, .ended = end_xattr};
    struct mount *mount = fuse_req_userdata(kernel);
    const struct inode *inode = inode_of(mount, id);
    struct xattr_request *xattr;

    if (strcmp(name, SELINUX_LABEL) == 0)
        fuse_reply_err(kernel, EOPNOTSUPP);
    else if ((inode->lacks_capability && strcmp(name, CAPABILITY) == 0) ||
             absence_is_known(mount, inode, name))
        fuse_reply_err(kernel, ENODATA);
    else if ((xattr = new_xattr(kernel, &kind, id, name, size)))
        request_start(&xattr->request);
}

void op_listxattr(fuse_req_t kernel, fuse_ino_t id, size_t size)
{
    op_getxattr(kernel, id, "", size);
}

static void finish_set(struct request *request, int error);

/* The clunk makes the change. A server refuses it unless it got the whole value. */
static void send_piece(struct xattr_request *xattr)
{
    struct request *request = &xattr->request;
    size_t count = next_count(xattr);

    if (count > 0) {
        struct p9_message *step = request_step(request, P9_TWRITE, xattr->fid);
        step->io.offset = xattr->moved;
        step->payload = (struct p9_payload){xattr->value->data + xattr->moved, (uint32_t)count};
    }
    xattr->moved += count;
    if (xattr->moved == xattr->size)
        request_step(request, P9_TCLUNK, xattr->fid);
    request_send(request, finish_set);
}

static void finish_set(struct request *request, int error)
{
    struct xattr_request *xattr = (struct xattr_request *)request;

    if (!error && xattr->moved < xattr->size) {
        chain_reset(&request->chain);
        send_piece(xattr);
        return;
    }
    /* The first try may be the cause. */
    if (request->in_doubt && error == -ENODATA && xattr->removes)
        error = 0;
    else if (request->in_doubt && error == -EEXIST)
        error = -EIO;
    request->inode->lacks_capability &= strcmp(xattr->name, CAPABILITY) != 0;
    /* An ACL sets the mode too. */
    cache_drop_attributes(request->mount, request->inode);
    request_end(request, error);
}

/* An ACL sets the mode, and so clears setgid unless the caller is in the file's group, as chmod(2)
 * does. The kernel leaves that to us, and the server may be acting with more power than the caller.
 */
static void add_clearing_of_setgid(struct xattr_request *xattr)
{
    struct request *request = &xattr->request;
    struct stat status = cache_stat(request->mount, request->inode);

    if (xattr->removes || strcmp(xattr->name, ACL_PREFIX "access") != 0 ||
        !(status.st_mode & S_ISGID) || request->caller.uid == 0 ||
        request_caller_is_in(request, status.st_gid))
        return;
    request_step(request, P9_TSETATTR, xattr->fid)->setattr = (struct p9_tsetattr){
        .valid = P9_SETATTR_MODE, .mode = status.st_mode & ALLPERMS & ~(mode_t)S_ISGID};
}

/* A late write would take a new capability away, and a restore that lends the mode alter an ACL. */
static void start_set(struct request *request)
{
    struct xattr_request *xattr = (struct xattr_request *)request;

    if (!request_follows_writes(request, request->inode) || !handle_all_are_settled(request))
        return;
    const struct fid *file = fid_lookup(request, request->inode);
    bool empty = !xattr->removes && xattr->size == 0 && mount_has_dialect(request->mount);

    if (!file || !(xattr->fid = request_step_walk(request, file, NULL)))
        return;
    add_clearing_of_setgid(xattr);
    request_step(request, P9_TXATTRCREATE, xattr->fid)->xattr =
        (struct p9_txattr){.name = p9_string_of(xattr->name),
                           .size = xattr->size,
                           .flags = xattr->flags | (empty ? P9_XATTR_EMPTY : 0)};
    xattr->moved = 0;
    send_piece(xattr);
}

static const struct request_kind set_kind = {.size = sizeof(struct xattr_request),
                                             .start = start_set,
                                             .ended = end_xattr,
                                             .changes = true,
                                             .only_once = true};

void op_setxattr(fuse_req_t kernel, fuse_ino_t id, const char *name, const char *value, size_t size,
                 int flags)
{
    struct xattr_request *xattr = new_xattr(kernel, &set_kind, id, name, size);

    if (xattr) {
        memcpy(xattr->value->data, value, size);
        xattr->flags = (flags & XATTR_CREATE ? P9_XATTR_CREATE : 0) |
                       (flags & XATTR_REPLACE ? P9_XATTR_REPLACE : 0);
        request_start(&xattr->request);
    }
}

void op_removexattr(fuse_req_t kernel, fuse_ino_t id, const char *name)
{
    struct xattr_request *xattr = new_xattr(kernel, &set_kind, id, name, 0);

    if (xattr) {
        xattr->removes = true;
        xattr->flags = P9_XATTR_REPLACE;
        request_start(&xattr->request);
    }
}
