#include "client/fs/ops/statfs.h"

#include "client/fs/cache/cache.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

/* Ends sooner with any change that we make or hear of. */
#define STATFS_LIFETIME (20 * SECOND)

static void keep(struct mount *mount, const struct inode *inode, const struct p9_rstatfs *figures)
{
    mount->statfs.path = inode->key;
    mount->statfs.figures = (struct statvfs){.f_bsize = figures->bsize,
                                             .f_frsize = figures->bsize,
                                             .f_blocks = figures->blocks,
                                             .f_bfree = figures->bfree,
                                             .f_bavail = figures->bavail,
                                             .f_files = figures->files,
                                             .f_ffree = figures->ffree,
                                             .f_namemax = MIN(figures->namelen, P9_NAME_MAX)};
    if (inode == mount->root)
        mount->statfs.root_figures = mount->statfs.figures;
}

void statfs_fetch_first(struct mount *mount)
{
    struct session *session = &mount->reconnector.session;
    struct p9_message request = {.type = P9_TSTATFS, .fid = session->root};
    struct p9_message reply;

    if (session_call(session, &request, &reply) == 0)
        keep(mount, mount->root, &reply.statfs);
}

static void finish_statfs(struct request *request, int error)
{
    struct mount *mount = request->mount;

    if (!error) {
        uint64_t lifetime = cache_lifetime(mount, request->inode, request->asked);
        keep(mount, request->inode, &request_reply(request, P9_TSTATFS)->statfs);
        mount->statfs.expires = request->asked + MIN(lifetime, STATFS_LIFETIME);
        reply_statfs(request, &mount->statfs.figures);
    }
    request_end(request, error);
}

static bool answer_from_memory(struct request *request)
{
    if (inode_is_on_submount(request->mount, request->inode))
        return false;
    reply_statfs(request, &request->mount->statfs.root_figures);
    return true;
}

static void start_statfs(struct request *request)
{
    const struct mount *mount = request->mount;

    if (mount->statfs.path == request->inode->key && mount->statfs.expires > request->arrived) {
        reply_statfs(request, &mount->statfs.figures);
        request_end(request, 0);
        return;
    }
    const struct fid *fid = fid_lookup(request, request->inode);
    if (fid) {
        if (inode_is_directory(request->inode))
            watch_add_step(request, request->inode, fid);
        request_step(request, P9_TSTATFS, fid);
        request_send(request, finish_statfs);
    }
}

void op_statfs(fuse_req_t kernel, fuse_ino_t id)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_statfs,
                                             .answer_from_memory = answer_from_memory};
    struct request *request = request_new(kernel, &kind, id);

    if (request)
        request_start(request);
}
