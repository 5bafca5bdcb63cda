/* ACCESS, for access(2) and chdir(2). The kernel sends it only without default_permissions. The
 * only user is then root, whom the server may well treat as nobody, or one who came in by ssh. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>
#include <unistd.h>

#define ANY_X_BIT (S_IXUSR | S_IXGRP | S_IXOTH)

struct access_request {
    struct request request;
    int mode;
};

static struct permit_key key_of(const struct request *request)
{
    uint32_t mode = (uint32_t)((const struct access_request *)request)->mode;

    return permit_key_of(&request->caller, request->inode, MAY_ACCESS, mode);
}

static int finish_access(struct request *request, int error)
{
    if (!error && cache_is_vouched(request->inode, request->ticket.time) &&
        !cache_changed_since(request->inode, request->ticket))
        permit_grant(&request->fs->permits, (struct permit){.key = key_of(request)});
    return error == -ETXTBSY ? DONE : error;
}

/* A server without Taccess is asked to open the file, as far as that can show anything. */
static int try_opening(struct request *request, const struct fid *path, int mode)
{
    mode_t type = request->inode->attributes.mode;
    bool reads = mode & R_OK && (S_ISREG(type) || S_ISDIR(type));
    bool writes = mode & W_OK && S_ISREG(type);

    if (!reads && !writes)
        return DONE;
    const struct fid *fid = steps_add_walk(request, path, NULL);
    uint32_t writing = reads ? P9_OPEN_READ_WRITE : P9_OPEN_WRITE;
    steps_add(request, P9_TLOPEN, fid)->open_flags = writes ? writing : P9_OPEN_READ;
    return steps_send(request, finish_access);
}

static int start_access(struct request *request)
{
    int mode = ((struct access_request *)request)->mode;
    struct fid *fid = NULL;
    struct permit_key key = key_of(request);

    if (cache_is_vouched(request->inode, request->arrival.time) &&
        permit_find(&request->fs->permits, &key))
        return DONE;
    int status = fid_lookup(request, request->inode, &fid);
    if (status != READY)
        return status;
    if (!fs_has_feature(request->fs, P9_FEATURE_ACCESS))
        return try_opening(request, fid, mode);
    steps_add(request, P9_TACCESS, fid)->access_mode = (uint32_t)mode;
    return steps_send(request, finish_access);
}

/* chdir(2) asks too, and should not cost a round trip each time. */
static bool is_open_to_all(const struct inode *inode)
{
    return inode_is_directory(inode) && (inode->attributes.mode & ANY_X_BIT) == ANY_X_BIT &&
           cache_attributes_are_current(inode);
}

void op_access(const struct call *call, struct inode *inode, int mask)
{
    static const struct request_kind kind = {.size = sizeof(struct access_request),
                                             .start = start_access};
    /* To run a file, the kernel wants any of its x bits, and then reads it. */
    bool runs = mask & X_OK && !inode_is_directory(inode);

    if (runs && !(inode->attributes.mode & ANY_X_BIT)) {
        call_fail(call, -EACCES);
        return;
    }
    if (mask == F_OK || (mask == X_OK && is_open_to_all(inode))) {
        call_succeed(call);
        return;
    }
    struct access_request *access = request_new(call, &kind, inode);
    if (!access)
        return;
    access->mode = runs ? (mask & ~X_OK) | R_OK : mask;
    request_start(&access->request);
}
