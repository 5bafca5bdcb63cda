#include "server/ops/xattr.h"

#include "common/posix_acl.h"
#include "server/fs/owner_xattr.h"
#include "server/session/step.h"

#include <stdlib.h>
#include <sys/xattr.h>

enum {
    FETCH_ATTEMPTS = 8, /* in case the value keeps growing between the two calls */
};

static int take_name(struct request *request)
{
    struct p9_string name = request->in.xattr.name;

    if (name.length > P9_NAME_MAX)
        return -ERANGE;
    if (memchr(name.data, '\0', name.length))
        return -EINVAL;
    memcpy(request->name, name.data, name.length);
    request->name[name.length] = '\0';
    return 0;
}

/* NULL if the name is reserved by --map-owners. */
static const char *host_name(const struct step *step, const char *name)
{
    return step->attribute_options.mapped ? owner_xattr_host_name(name) : name;
}

/* The id maps, if they apply to the attribute's value. The ACLs of --map-owners have other names on
 * the host, and stay in the client's numbers. */
static const struct id_maps *acl_maps(const struct step *step, const char *name)
{
    return posix_acl_is_named(host_name(step, name)) ? step->attribute_options.maps : NULL;
}

static int check_size(struct request *request, uint64_t size)
{
    const struct limits *limits = &request->session->server->limits;

    if (size > limits->xattr)
        return step_refuse(request, -E2BIG, "--max-xattr");
    if (request->session->fids.xattr_bytes + size > limits->memory)
        return step_refuse(request, -ENOMEM, "--max-memory");
    return step_claim(request, RESOURCE_MEMORY, size, -ENOMEM);
}

static int xattrwalk_prepare(struct request *request)
{
    int error = take_name(request);

    if (!error && !host_name(&request->step, request->name))
        error = -ENODATA;
    if (!error)
        error = request->in.xattr.newfid == request->in.fid
                    ? step_claim_fid(request)
                    : step_take_new_fid(request, request->in.xattr.newfid);
    return error ? error : NEXT_WORK;
}

static ssize_t fetch(const struct request *request, void *value, size_t size)
{
    struct hostfs_path path = hostfs_path(request->step.main.node->fd, "");
    ssize_t length =
        *request->name ? getxattr(path.text, host_name(&request->step, request->name), value, size)
                       : listxattr(path.text, value, size);

    return length < 0 ? -errno : length;
}

static int xattrwalk_work(struct request *request)
{
    struct step *step = &request->step;

    for (int attempt = 0; attempt < FETCH_ATTEMPTS; attempt++) {
        ssize_t size = fetch(request, NULL, 0);
        if (size < 0)
            return (int)size;
        free(step->state);
        struct xattr *xattr = step->state = calloc(1, sizeof *xattr + (size_t)size);
        if (!xattr)
            return -ENOMEM;
        if (size > 0)
            size = fetch(request, xattr->value, (size_t)size);
        if (size == -ERANGE)
            continue;
        if (size < 0)
            return (int)size;
        xattr->size = step->attribute_options.mapped && !*request->name
                          ? owner_xattr_filter_names((char *)xattr->value, (size_t)size)
                          : (size_t)size;
        const struct id_maps *maps = acl_maps(step, request->name);
        if (maps)
            posix_acl_to_client(maps, xattr->value, xattr->size);
        return 0;
    }
    return -EAGAIN;
}

static int xattrwalk_finish(struct request *request, int error)
{
    struct step *step = &request->step;
    struct xattr *xattr = step->state;

    if (!error)
        error = check_size(request, xattr->size);
    if (error) {
        free(xattr);
        return error;
    }
    if (step->new_fid)
        fid_make(step->new_fid, step->fid->attachment, step->main.node);
    fid_set_xattr(step->new_fid ? step->new_fid : step->fid, xattr);
    request->out.size = xattr->size;
    return NEXT_REPLY;
}

const struct operation op_xattrwalk = {
    .prepare = xattrwalk_prepare, .work = xattrwalk_work, .finish = xattrwalk_finish};

static int xattrcreate_prepare(struct request *request)
{
    const struct p9_txattr *in = &request->in.xattr;
    uint32_t known =
        P9_XATTR_CREATE | P9_XATTR_REPLACE | (request->session->dialect ? P9_XATTR_EMPTY : 0);
    int error = in->flags & ~known ? -EINVAL : take_name(request);

    if (!error && !host_name(&request->step, request->name))
        error = -EPERM;
    if (!error)
        error = check_size(request, in->size);
    if (!error)
        error = step_claim_fid(request);
    if (error)
        return error;
    struct xattr *xattr = calloc(1, sizeof *xattr + in->size);
    if (!xattr)
        return -ENOMEM;
    xattr->incoming = true;
    xattr->flags = in->flags;
    xattr->size = in->size;
    memcpy(xattr->name, request->name, in->name.length);
    fid_set_xattr(request->step.fid, xattr);
    return NEXT_REPLY;
}

const struct operation op_xattrcreate = {.flags = MODIFIES, .prepare = xattrcreate_prepare};

int xattr_read(struct request *request)
{
    const struct xattr *xattr = request->step.fid->xattr;
    size_t offset = MIN(request->in.io.offset, xattr->size);

    if (xattr->incoming)
        return -EBADF;
    request->step.room = (uint32_t)MIN(request->step.room, xattr->size - offset);
    int error = step_allocate_reply(request);
    if (error)
        return error;
    memcpy(request->step.buffer->data, xattr->value + offset, request->step.room);
    request->out.payload.count = request->step.room;
    return NEXT_REPLY;
}

int xattr_write(struct request *request)
{
    struct xattr *xattr = request->step.fid->xattr;
    const struct p9_payload *payload = &request->in.payload;

    if (!xattr->incoming)
        return -EBADF;
    if (request->in.io.offset != xattr->filled || payload->count > xattr->size - xattr->filled)
        return -EINVAL;
    memcpy(xattr->value + xattr->filled, payload->data, payload->count);
    xattr->filled += payload->count;
    request->out.count = payload->count;
    return NEXT_REPLY;
}

static int set_mapped_acl(const char *path, const struct xattr *xattr, int flags,
                          const struct id_maps *maps)
{
    uint8_t *value = malloc(xattr->size);

    if (!value)
        return -ENOMEM;
    memcpy(value, xattr->value, xattr->size);
    int error = posix_acl_to_host(maps, value, xattr->size);
    if (!error)
        error = setxattr(path, xattr->name, value, xattr->size, flags) == 0 ? 0 : -errno;
    free(value);
    return error;
}

int xattr_commit(struct request *request)
{
    const struct xattr *xattr = request->step.fid->xattr;
    const char *name = host_name(&request->step, xattr->name);
    struct hostfs_path path = hostfs_path(request->step.main.node->fd, "");
    bool is_acl = posix_acl_is_named(xattr->name);

    if (xattr->filled != xattr->size || !name)
        return -EINVAL;
    if (xattr->size == 0 && (is_acl || xattr->flags == P9_XATTR_REPLACE)) {
        int error = removexattr(path.text, name) == 0 ? 0 : -errno;
        return is_acl && error == -ENODATA ? 0 : error;
    }
    int flags = (xattr->flags & P9_XATTR_CREATE ? XATTR_CREATE : 0) |
                (xattr->flags & P9_XATTR_REPLACE ? XATTR_REPLACE : 0);
    const struct id_maps *maps = acl_maps(&request->step, xattr->name);
    if (maps && xattr->size > 0)
        return set_mapped_acl(path.text, xattr, flags, maps);
    return setxattr(path.text, name, xattr->value, xattr->size, flags) == 0 ? 0 : -errno;
}
