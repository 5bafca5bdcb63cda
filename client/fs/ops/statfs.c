/* STATFS. */
#include "client/fs/core/pipeline.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

static void keep(struct fs *fs, const struct inode *inode, const struct p9_rstatfs *figures)
{
    fs->last_statfs = (struct statvfs){.f_bsize = figures->bsize,
                                       .f_frsize = figures->bsize,
                                       .f_blocks = figures->blocks,
                                       .f_bfree = figures->bfree,
                                       .f_bavail = figures->bavail,
                                       .f_files = figures->files,
                                       .f_ffree = figures->ffree,
                                       .f_namemax = MIN(figures->namelen, P9_NAME_MAX)};
    if (inode == fs->cache.root)
        fs->root_statfs = fs->last_statfs;
}

void statfs_fetch_first(struct fs *fs)
{
    struct p9_message request = {.type = P9_TSTATFS, .fid = fs_session(fs)->root};
    struct p9_message reply;

    if (session_call(fs_session(fs), &request, &reply) == 0)
        keep(fs, fs->cache.root, &reply.statfs);
}

static int answer_statfs(struct request *request, const struct statvfs *figures)
{
    request_answer(request, &(struct answer){ANSWER_STATFS, .statfs = figures});
    return DONE;
}

static int finish_statfs(struct request *request, int error)
{
    struct fs *fs = request->fs;

    if (error)
        return error;
    keep(fs, request->inode, &steps_reply(request, P9_TSTATFS)->statfs);
    cache_fill_statfs(&fs->cache, request->inode, request->ticket);
    return answer_statfs(request, &fs->last_statfs);
}

static bool answer_from_memory(struct request *request)
{
    if (fs_is_on_submount(request->fs, request->inode))
        return false;
    answer_statfs(request, &request->fs->root_statfs);
    return true;
}

static int start_statfs(struct request *request)
{
    const struct fs *fs = request->fs;
    struct fid *fid = NULL;

    /* Nothing can hold up umount(2), but umount(8) asks this of the mount point first. */
    if (request->inode == fs->cache.root && check_pipeline(request, UINT64_MAX) == WAITING)
        return WAITING;
    if (cache_has_statfs(&fs->cache, request->inode, request->arrival.time))
        return answer_statfs(request, &fs->last_statfs);
    int status = fid_lookup(request, request->inode, &fid);
    if (status != READY)
        return status;
    if (inode_is_directory(request->inode))
        steps_add_watch(request, request->inode, fid);
    steps_add(request, P9_TSTATFS, fid);
    return steps_send(request, finish_statfs);
}

void op_statfs(const struct call *call, struct inode *inode)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_statfs,
                                             .answer_from_memory = answer_from_memory};
    struct request *request = request_new(call, &kind, inode);

    if (request)
        request_start(request);
}
