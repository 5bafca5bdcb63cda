/* access(2) and chdir(2). The kernel asks only if it checks nothing itself. The only user is then
 * root, whom the server may well treat as nobody. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>
#include <unistd.h>

struct access_request {
    struct request request;
    int mode;
};

static void finish_access(struct request *request, int error)
{
    request_end(request, error == -ETXTBSY ? 0 : error);
}

/* A server without Taccess is asked to open the file, as far as that can show anything. */
static void try_opening(struct request *request, const struct fid *path, int mode)
{
    mode_t type = request->inode->attributes.mode;
    bool reads = mode & R_OK && (S_ISREG(type) || S_ISDIR(type));
    bool writes = mode & W_OK && S_ISREG(type);

    if (!reads && !writes) {
        request_end(request, 0);
        return;
    }
    const struct fid *fid = request_step_walk(request, path, NULL);
    if (!fid)
        return;
    uint32_t writing = reads ? P9_OPEN_READ_WRITE : P9_OPEN_WRITE;
    request_step(request, P9_TLOPEN, fid)->open_flags = writes ? writing : P9_OPEN_READ;
    request_send(request, finish_access);
}

static void start_access(struct request *request)
{
    int mode = ((struct access_request *)request)->mode;
    const struct fid *fid = fid_lookup(request, request->inode);

    if (!fid)
        return;
    if (mount_has_feature(request->mount, P9_FEATURE_ACCESS)) {
        request_step(request, P9_TACCESS, fid)->access_mode = (uint32_t)mode;
        request_send(request, finish_access);
    } else {
        try_opening(request, fid, mode);
    }
}

/* chdir(2) asks too, and should not cost a round trip each time. */
static bool is_open_to_all(const struct inode *inode)
{
    const mode_t searchable = S_IXUSR | S_IXGRP | S_IXOTH;

    return inode_is_directory(inode) && (inode->attributes.mode & searchable) == searchable &&
           inode->changed_at <= inode->learned_at;
}

void op_access(fuse_req_t kernel, fuse_ino_t id, int mask)
{
    static const struct request_kind kind = {.size = sizeof(struct access_request),
                                             .start = start_access};
    struct access_request *access = request_new(kernel, &kind, id);

    if (!access)
        return;
    struct request *request = &access->request;
    bool runs = mask & X_OK && !inode_is_directory(request->inode);
    /* To run a file, the kernel wants any of its x bits, and then reads it. */
    access->mode = runs ? (mask & ~X_OK) | R_OK : mask;
    if (runs && !(request->inode->attributes.mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
        request_end(request, -EACCES);
    else if (mask == F_OK || (mask == X_OK && is_open_to_all(request->inode)))
        request_end(request, 0);
    else
        request_start(request);
}
