/* SYNCFS, which the kernel sends only over virtio-fs.
 *
 * The root inode stands for the whole file system, as the kernel's superblock does. Its `unsynced`
 * says that something has changed since the last SYNCFS, and so its `lost_writes` that a reboot of
 * the host may have undone that. Its `late_error` is the latest of any file. Reporting those leaves
 * each file's own for its fsync.
 *
 * A server without Tsyncfs gets a Tfsync for each changed inode that the kernel has not forgotten.
 */
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"

#include <errno.h>
#include <stdlib.h>

enum {
    MAX_FSYNCS_IN_FLIGHT = 8,
};

/* The request's inode is the root. */
struct syncfs_request {
    struct request request;
    /* The connection on which it cleared the root's `unsynced`, or 0. Changes that come later set
     * that again. */
    uint64_t cleared_in_epoch;

    /* Without Tsyncfs. The inodes from `started` on are held. */
    struct inode **inodes;
    size_t count, started, ended;
    int first_error;
};

struct inode_sync {
    struct request request;
    struct syncfs_request *parent; /* does not end before this */
    uint32_t open_flags;
};

static void clear_unsynced(struct syncfs_request *syncing)
{
    struct request *request = &syncing->request;

    if (request->inode->unsynced)
        syncing->cleared_in_epoch = request->fs->reconnector.epoch;
    request->inode->unsynced = false;
}

/* Does for the changes that are being synced what a reconnection does for unsynced ones. */
static void note_reboot(struct syncfs_request *syncing)
{
    const struct reconnector *reconnector = &syncing->request.fs->reconnector;

    if (!syncing->cleared_in_epoch || syncing->cleared_in_epoch == reconnector->epoch)
        return;
    if (!reconnector->same_boot || syncing->cleared_in_epoch + 1 < reconnector->epoch)
        syncing->request.inode->lost_writes = true;
    syncing->cleared_in_epoch = reconnector->epoch;
}

static void mark_synced(struct inode *inode, struct ticket ticket)
{
    if (inode_is_directory(inode) ? !cache_changed_since(inode, ticket)
                                  : !cache_written_since(inode, ticket))
        inode->unsynced = false;
}

/* `error` is the server's. Returns what to answer. */
static int conclude(struct syncfs_request *syncing, int error)
{
    struct request *request = &syncing->request;
    struct inode *root = request->inode;

    note_reboot(syncing);
    if (!error)
        syncing->cleared_in_epoch = 0;
    if (request->abandoned || error == -EINTR) {
        /* The host reports an error only once, so it is kept for the next SYNCFS. */
        if (error && error != -EINTR)
            late_error_keep(request->fs, root, error);
        return error;
    }
    int earlier = root->late_error;
    if (!earlier && root->lost_writes)
        earlier = -EIO;
    late_error_forget(request->fs, root);
    root->lost_writes = false;
    return earlier ? earlier : error;
}

static int finish_inode_sync(struct request *request, int error)
{
    struct inode_sync *sync = (struct inode_sync *)request;
    uint8_t failed = error ? request->chain.steps[request->chain.completed].type : 0;

    if (failed == P9_TLOPEN && error == -EACCES && sync->open_flags == P9_OPEN_READ &&
        !inode_is_directory(request->inode)) {
        sync->open_flags = P9_OPEN_WRITE;
        return RESTART;
    }
    /* The host will not tell the file's next fsync again. */
    if (failed == P9_TFSYNC && !inode_is_directory(request->inode))
        late_error_record(request->fs, request->inode, error);
    if (!error && request->inode != request->fs->cache.root)
        mark_synced(request->inode, request->ticket);
    return error;
}

static struct fid *open_fid_of(const struct inode *inode)
{
    const struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link) {
        if (handle_is_writable(handle) && fid_is_current(handle->fid))
            return handle->fid;
    }
    return NULL;
}

static int start_inode_sync(struct request *request)
{
    struct fid *fid = open_fid_of(request->inode);
    int status = fid ? check_online(request) : fid_lookup(request, request->inode, &fid);

    if (status != READY)
        return status;
    if (fid == open_fid_of(request->inode)) {
        steps_hold_fid(request, fid);
    } else {
        fid = steps_add_walk(request, fid, NULL);
        steps_add(request, P9_TLOPEN, fid)->open_flags = ((struct inode_sync *)request)->open_flags;
    }
    steps_add(request, P9_TFSYNC, fid);
    return steps_send(request, finish_inode_sync);
}

static void note_inode_result(struct syncfs_request *syncing, int error)
{
    syncing->ended++;
    /* A file that has gone has nothing left to sync. */
    if (!syncing->first_error && error != -ESTALE && error != -ENOENT)
        syncing->first_error = error;
}

static void end_inode_sync(struct request *request, int error)
{
    note_inode_result(((struct inode_sync *)request)->parent, error);
    request_wake(&request->fs->cache.root->waiters);
}

static void begin_inode_sync(struct syncfs_request *syncing, struct inode *inode)
{
    static const struct request_kind kind = {
        .size = sizeof(struct inode_sync), .start = start_inode_sync, .ended = end_inode_sync};
    struct fs *fs = syncing->request.fs;
    struct inode_sync *sync = request_new_internal(fs, &kind, inode);
    const struct caller owner = {.uid = owner_map_uid(&fs->owners, inode->attributes.uid),
                                 .gid = owner_map_gid(&fs->owners, inode->attributes.gid)};

    if (!sync) {
        note_inode_result(syncing, -ENOMEM);
        return;
    }
    sync->parent = syncing;
    sync->open_flags = P9_OPEN_READ;
    /* The caller is usually root, whom ninepind squashes, and who then cannot open the file. */
    bool as_owner = fs->settings->shared && fs_has_dialect(fs);
    int error =
        caller_copy(&sync->request.caller, as_owner ? &owner : steps_caller(&syncing->request));
    if (error)
        request_refuse(&sync->request, error);
    else
        request_start_soon(&sync->request);
}

static bool needs_fsync(const struct fs *fs, const struct inode *inode)
{
    return inode == fs->cache.root || (inode->unsynced && inode->attributes.nlink > 0);
}

static int list_unsynced(struct syncfs_request *syncing)
{
    struct fs *fs = syncing->request.fs;
    struct inode *inode;

    syncing->inodes = calloc(fs->cache.inode_count, sizeof(struct inode *));
    if (!syncing->inodes)
        return -ENOMEM;
    LIST_FOREACH (inode, &fs->cache.all_inodes, link) {
        if (needs_fsync(fs, inode))
            syncing->inodes[syncing->count++] = inode_hold(inode);
    }
    clear_unsynced(syncing);
    syncing->request.has_taken_effect = true; /* so no signal ends it before its inode_syncs */
    return 0;
}

static int sync_each_inode(struct syncfs_request *syncing)
{
    struct request *request = &syncing->request;
    int error = syncing->inodes ? 0 : list_unsynced(syncing);

    if (error)
        return error;
    while (syncing->started < syncing->count &&
           syncing->started - syncing->ended < MAX_FSYNCS_IN_FLIGHT) {
        struct inode *inode = syncing->inodes[syncing->started++];
        begin_inode_sync(syncing, inode);
        inode_release(&request->fs->cache, inode);
    }
    if (syncing->ended < syncing->count)
        return request_wait(request, &request->inode->waiters);
    return conclude(syncing, syncing->first_error);
}

static int finish_syncfs(struct request *request, int error)
{
    struct inode *inode;

    LIST_FOREACH (inode, &request->fs->cache.all_inodes, link) {
        if (!error && inode->unsynced && inode != request->inode)
            mark_synced(inode, request->ticket);
    }
    return conclude((struct syncfs_request *)request, error);
}

static int start_syncfs(struct request *request)
{
    struct syncfs_request *syncing = (struct syncfs_request *)request;
    struct fid *fid = NULL;

    note_reboot(syncing);
    if (syncing->inodes)
        return sync_each_inode(syncing);
    int status = check_deferred_writes(request);
    if (status == READY)
        status = check_online(request);
    if (status != READY)
        return status;
    if (!fs_has_feature(request->fs, P9_FEATURE_SYNCFS))
        return sync_each_inode(syncing);
    status = fid_lookup(request, request->inode, &fid);
    if (status != READY)
        return status;
    clear_unsynced(syncing);
    steps_add(request, P9_TSYNCFS, fid);
    return steps_send(request, finish_syncfs);
}

static void end_syncfs(struct request *request, int error)
{
    struct syncfs_request *syncing = (struct syncfs_request *)request;

    (void)error;
    note_reboot(syncing);
    if (syncing->cleared_in_epoch)
        request->inode->unsynced = true;
    free(syncing->inodes);
}

void op_syncfs(const struct call *call)
{
    static const struct request_kind kind = {
        .size = sizeof(struct syncfs_request), .start = start_syncfs, .ended = end_syncfs};
    struct request *request = request_new(call, &kind, call->fs->cache.root);

    if (request)
        request_start(request);
}
