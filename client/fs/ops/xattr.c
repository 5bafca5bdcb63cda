/* GETXATTR, LISTXATTR, SETXATTR and REMOVEXATTR. In 9P a value is read or written through a fid of
 * its own, in as many pieces as it takes. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdio.h>
#include <sys/xattr.h>

/* After the C library's, whose constants it would define again. */
#include <linux/xattr.h>

#define ACL_PREFIX "system.posix_acl_"

struct xattr_request {
    struct request request;
    struct fid *fid;
    struct buffer *value;
    size_t size; /* of the value; in a get, at first of the caller's room */
    size_t room; /* in a get; 0 asks for the size alone */
    size_t moved;
    uint32_t flags;
    bool removes, keeps_setgid;
    char name[P9_NAME_MAX + 1]; /* empty for the list */
};

static bool is_acl(const char *name)
{
    return strncmp(name, ACL_PREFIX, strlen(ACL_PREFIX)) == 0;
}

static void end_xattr(struct request *request, int error)
{
    (void)error;
    buffer_release(((struct xattr_request *)request)->value);
}

static struct xattr_request *new_xattr(const struct call *call, const struct request_kind *kind,
                                       struct inode *inode, const char *name, size_t size)
{
    if (call_refuses_name(call, name))
        return NULL;
    if (!call->fs->settings->acls && is_acl(name)) {
        call_fail(call, -EOPNOTSUPP);
        return NULL;
    }
    struct xattr_request *xattr = request_new(call, kind, inode);
    if (!xattr)
        return NULL;
    snprintf(xattr->name, sizeof xattr->name, "%s", name);
    xattr->size = xattr->room = size;
    xattr->value = buffer_get(&call->fs->buffers, size);
    if (xattr->value)
        return xattr;
    request_refuse(&xattr->request, -ENOMEM);
    return NULL;
}

static size_t next_count(const struct xattr_request *xattr)
{
    return MIN(xattr->size - xattr->moved, chain_data_room(fs_session(xattr->request.fs)));
}

static void add_read(struct xattr_request *xattr)
{
    steps_add(&xattr->request, P9_TREAD, xattr->fid)->io =
        (struct p9_io){xattr->moved, (uint32_t)next_count(xattr)};
}

static int take_piece(struct xattr_request *xattr)
{
    const struct p9_message *walked = steps_reply(&xattr->request, P9_TXATTRWALK);
    const struct p9_message *piece = steps_reply(&xattr->request, P9_TREAD);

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

/* With noacl, an ACL that cannot be read must not be listed either. Returns the new size. */
static size_t remove_acl_names(char *names, size_t size)
{
    size_t kept = 0;

    for (size_t at = 0; at < size;) {
        size_t length = MIN(strnlen(names + at, size - at) + 1, size - at);
        if (length < strlen(ACL_PREFIX) ||
            memcmp(names + at, ACL_PREFIX, strlen(ACL_PREFIX)) != 0) {
            memmove(names + kept, names + at, length);
            kept += length;
        }
        at += length;
    }
    return kept;
}

static int answer_value(struct xattr_request *xattr, struct p9_payload value)
{
    if (xattr->room == 0)
        request_answer(&xattr->request, &(struct answer){ANSWER_XATTR_SIZE, .size = value.count});
    else if (value.count <= xattr->room)
        request_answer_data(&xattr->request, value.data, value.count);
    else
        return -ERANGE;
    return DONE;
}

static int finish_get(struct request *request, int error)
{
    struct xattr_request *xattr = (struct xattr_request *)request;
    struct cache *cache = &request->fs->cache;

    if (error == -ENODATA) {
        cache_fill_no_xattr(cache, request->inode, xattr->name, request->ticket);
        if (strcmp(xattr->name, XATTR_NAME_CAPS) == 0 && handle_has_writer(request->inode))
            cache_fill_no_capability(request->inode);
    }
    if (!error)
        error = take_piece(xattr);
    if (error)
        return error;
    if (xattr->room && xattr->moved < xattr->size) {
        steps_clear(request);
        add_read(xattr);
        return steps_send(request, finish_get);
    }
    struct p9_payload value = {xattr->value->data, (uint32_t)xattr->size};
    if (is_acl(xattr->name))
        owner_map_acl(&request->fs->owners, xattr->value->data, xattr->moved);
    bool has_list = !*xattr->name && xattr->moved == xattr->size;
    if (has_list && !request->fs->settings->acls)
        value.count = (uint32_t)remove_acl_names((char *)xattr->value->data, xattr->size);
    /* The server takes the value at the Txattrwalk, so only that chain's ticket dates it. */
    if (has_list && steps_reply(request, P9_TXATTRWALK))
        cache_fill_xattr_list(cache, request->inode, request->caller.uid, value, request->ticket);
    return answer_value(xattr, value);
}

static int start_get(struct request *request)
{
    struct xattr_request *xattr = (struct xattr_request *)request;
    struct p9_payload list;
    struct fid *file = NULL;

    if (!*xattr->name &&
        cache_has_xattr_list(request->inode, request->caller.uid, clock_now(), &list))
        return answer_value(xattr, list);
    int status = fid_lookup(request, request->inode, &file);
    if (status != READY)
        return status;
    xattr->fid = steps_new_fid(request);
    xattr->size = xattr->room;
    xattr->moved = 0;
    steps_add(request, P9_TXATTRWALK, file)->xattr =
        (struct p9_txattr){.newfid = xattr->fid->number, .name = p9_string_of(xattr->name)};
    if (xattr->room && fs_has_dialect(request->fs))
        add_read(xattr);
    return steps_send(request, finish_get);
}

void op_getxattr(const struct call *call, struct inode *inode, const char *name, size_t size)
{
    static const struct request_kind kind = {
        .size = sizeof(struct xattr_request), .start = start_get, .ended = end_xattr};

    /* The kernel labels a FUSE mount as a whole, and ls asks each file for this until refused. */
    if (strcmp(name, XATTR_NAME_SELINUX) == 0) {
        call_fail(call, -EOPNOTSUPP);
        return;
    }
    if (cache_lacks_xattr(inode, name, clock_now())) {
        call_fail(call, -ENODATA);
        return;
    }
    struct xattr_request *xattr = new_xattr(call, &kind, inode, name, size);
    if (xattr)
        request_start(&xattr->request);
}

void op_listxattr(const struct call *call, struct inode *inode, size_t size)
{
    op_getxattr(call, inode, "", size);
}

static int finish_set(struct request *request, int error);

/* The Tclunk makes the change. A server refuses it unless it got the whole value. */
static int send_piece(struct xattr_request *xattr)
{
    struct request *request = &xattr->request;
    size_t count = next_count(xattr);

    if (count > 0) {
        struct p9_message *step = steps_add(request, P9_TWRITE, xattr->fid);
        step->io.offset = xattr->moved;
        step->payload = (struct p9_payload){xattr->value->data + xattr->moved, (uint32_t)count};
    }
    xattr->moved += count;
    if (xattr->moved == xattr->size)
        steps_add(request, P9_TCLUNK, xattr->fid);
    return steps_send(request, finish_set);
}

static int finish_set(struct request *request, int error)
{
    struct xattr_request *xattr = (struct xattr_request *)request;

    if (!error && xattr->moved < xattr->size) {
        steps_clear(request);
        return send_piece(xattr);
    }
    if (strcmp(xattr->name, XATTR_NAME_CAPS) == 0)
        cache_forget_capability(request->inode);
    /* The kernel does not know that an ACL sets the mode too. */
    cache_drop_attributes(&request->fs->cache, request->inode);
    /* After a lost connection, these two errors may be the work of the first try. */
    if (request->in_doubt && error == -ENODATA && xattr->removes)
        return DONE;
    return request->in_doubt && error == -EEXIST ? -EIO : error;
}

/* An ACL sets the mode, and so clears setgid unless the caller is in the file's group, as chmod(2)
 * does. The kernel leaves that to us, and the server may be acting with more power than the caller.
 * Where the caller's groups are unknown the bit goes, since keeping it could grant a privilege. */
static void add_clearing_of_setgid(struct xattr_request *xattr)
{
    struct request *request = &xattr->request;
    struct stat status = describe_attributes(request->fs, request->inode, 0).status;

    if (xattr->removes || xattr->keeps_setgid ||
        strcmp(xattr->name, XATTR_NAME_POSIX_ACL_ACCESS) != 0 || !(status.st_mode & S_ISGID) ||
        request->caller.uid == 0 || steps_caller_membership(request, status.st_gid) == A_MEMBER)
        return;
    steps_add(request, P9_TSETATTR, xattr->fid)->setattr = (struct p9_tsetattr){
        .valid = P9_SETATTR_MODE, .mode = status.st_mode & ALLPERMS & ~(mode_t)S_ISGID};
}

/* A deferred write would take a new capability away. A recovery's chmod would alter an ACL: see
 * recovery.c. */
static int start_set(struct request *request)
{
    struct xattr_request *xattr = (struct xattr_request *)request;
    struct fid *file = NULL;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = check_not_recovering(request);
    if (status == READY)
        status = fid_lookup(request, request->inode, &file);
    if (status != READY)
        return status;
    bool is_empty = !xattr->removes && xattr->size == 0 && fs_has_dialect(request->fs);
    xattr->fid = steps_add_walk(request, file, NULL);
    add_clearing_of_setgid(xattr);
    steps_add(request, P9_TXATTRCREATE, xattr->fid)->xattr =
        (struct p9_txattr){.name = p9_string_of(xattr->name),
                           .size = xattr->size,
                           .flags = xattr->flags | (is_empty ? P9_XATTR_EMPTY : 0)};
    xattr->moved = 0;
    return send_piece(xattr);
}

static const struct request_kind set_kind = {.size = sizeof(struct xattr_request),
                                             .start = start_set,
                                             .ended = end_xattr,
                                             .changes = true,
                                             .only_once = true};

void op_setxattr(const struct call *call, struct inode *inode, const char *name, const char *value,
                 size_t size, int flags, bool keeps_setgid)
{
    struct xattr_request *xattr = new_xattr(call, &set_kind, inode, name, size);

    if (!xattr)
        return;
    memcpy(xattr->value->data, value, size);
    if (is_acl(name))
        owner_map_acl(&call->fs->owners, xattr->value->data, size);
    xattr->keeps_setgid = keeps_setgid;
    xattr->flags = (flags & XATTR_CREATE ? P9_XATTR_CREATE : 0) |
                   (flags & XATTR_REPLACE ? P9_XATTR_REPLACE : 0);
    request_start(&xattr->request);
}

void op_removexattr(const struct call *call, struct inode *inode, const char *name)
{
    struct xattr_request *xattr = new_xattr(call, &set_kind, inode, name, 0);

    if (!xattr)
        return;
    xattr->removes = true;
    xattr->flags = P9_XATTR_REPLACE;
    request_start(&xattr->request);
}
