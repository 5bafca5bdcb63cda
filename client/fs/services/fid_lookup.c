#include "client/fs/services/fid_lookup.h"

#include "client/fs/core/path_fid.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/services/checks.h"

#include <errno.h>
#include <unistd.h>

static struct fid *add_walk(struct request *request, struct inode *directory, struct fid *from,
                            const char *name)
{
    steps_add_watch(request, directory, from);
    struct fid *fid = steps_add_walk(request, from, name);
    steps_add_getattr(request, fid);
    return fid;
}

/* The dentry may be freed while the chain is in flight, so the request gets a copy of its name. */
static struct fid *add_walk_by_name(struct request *request, struct inode *inode, struct fid *from)
{
    const struct dentry *dentry = inode_dentry(inode);

    request->walking = inode_hold(inode);
    request->walking_from = inode_hold(dentry->parent);
    memcpy(request->text, dentry->name, strlen(dentry->name) + 1);
    return add_walk(request, dentry->parent, from, request->text);
}

int fid_lookup_confirm(struct request *request, const struct fid *fid, int error)
{
    struct cache *cache = &request->fs->cache;
    const struct p9_attributes *attributes = steps_attributes(request, fid);
    bool is_found = attributes && inode_is(request->walking, attributes);

    if (!attributes && error != -ENOENT && error != -ENOTDIR)
        return error;
    struct dentry *dentry = dentry_find(cache, request->walking_from, request->text);
    if (dentry && dentry->inode == request->walking) {
        if (is_found)
            cache_confirm_dentry(dentry, request->ticket);
        else
            cache_drop_dentry(cache, dentry);
    }
    return is_found ? 0 : -ESTALE;
}

static struct fid *newest_fid(const struct request *request)
{
    return request->fids[request->fid_count - 1];
}

static int finish_walk(struct request *request, int error)
{
    struct fid *fid = newest_fid(request);
    int confirmed = fid_lookup_confirm(request, fid, error);

    if (confirmed == 0) {
        path_fid_offer(request->fs, request->walking, &request->caller, fid);
        return RESTART;
    }
    /* If it was the name that was wrong, the inode may have another. */
    return confirmed == -ESTALE && error != -ESTALE ? RESTART : confirmed;
}

static int finish_attach(struct request *request, int error)
{
    struct fs *fs = request->fs;
    struct fid *fid = newest_fid(request);
    const struct p9_attributes *attributes = steps_attributes(request, fid);

    if (!attributes || !S_ISDIR(attributes->mode))
        return error ? error : -EIO;
    /* The root is whatever the server exports under our aname now. */
    if (!inode_is(fs->cache.root, attributes))
        inode_become(&fs->cache, fs->cache.root, attributes);
    path_fid_offer(fs, fs->cache.root, &request->caller, fid);
    return RESTART;
}

static int attach(struct request *request)
{
    uint32_t user = path_fid_user(request->fs, &request->caller);
    struct fid *fid = steps_new_fid(request);

    steps_add(request, P9_TATTACH, fid)->attach = (struct p9_tattach){
        P9_NOFID, p9_string_of(""), p9_string_of(request->fs->settings->session.aname),
        user == P9_NONUNAME ? fs_session(request->fs)->uid
                            : owner_map_uid(&request->fs->owners, user)};
    steps_add_getattr(request, fid);
    return steps_send(request, finish_attach);
}

/* Walks one level down from the nearest ancestor that has a fid. Then the request starts again. */
static int walk_towards(struct request *request, struct inode *inode)
{
    request->is_preparing = true;
    for (; inode_dentry(inode); inode = inode_dentry(inode)->parent) {
        struct fid *from =
            path_fid_find(request->fs, inode_dentry(inode)->parent, &request->caller);
        if (from) {
            add_walk_by_name(request, inode, steps_hold_fid(request, from));
            return steps_send(request, finish_walk);
        }
    }
    return inode == request->fs->cache.root ? attach(request) : -ESTALE;
}

int fid_lookup(struct request *request, struct inode *inode, struct fid **fid)
{
    int status = check_online(request);

    if (status == READY)
        status = check_made(request, inode);
    if (status == READY && !request_is_pipelined(request) && !request->kind->reopens)
        status = check_pipeline(request, inode->pipelined.permissions);
    if (status != READY)
        return status;
    *fid = path_fid_find(request->fs, inode, &request->caller);
    if (!*fid)
        return walk_towards(request, inode);
    steps_hold_fid(request, *fid);
    return READY;
}

int fid_lookup_name(struct request *request, struct inode *directory, const char *name,
                    struct fid **fid)
{
    struct fid *from = NULL;
    int status = check_name(request, directory, name);

    if (status == READY)
        status = fid_lookup(request, directory, &from);
    if (status == READY)
        *fid = add_walk(request, directory, from, name);
    return status;
}

int fid_lookup_by_name(struct request *request, struct inode *inode, struct fid **fid)
{
    struct fid *from = NULL;

    if (!inode_dentry(inode))
        return -ESTALE;
    int status = check_made(request, inode);
    if (status == READY)
        status = fid_lookup(request, inode_dentry(inode)->parent, &from);
    if (status == READY)
        *fid = add_walk_by_name(request, inode, from);
    return status;
}

static int finish_verifying(struct request *request, int error)
{
    return fid_lookup_confirm(request, newest_fid(request), error);
}

static int start_verifying(struct request *request)
{
    struct fid *fid;
    int status = fid_lookup_by_name(request, request->inode, &fid);

    return status == READY ? steps_send(request, finish_verifying) : status;
}

void fid_lookup_verify_dentry(struct fs *fs, struct inode *inode, const struct caller *caller)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_verifying};
    struct request *request = request_new_internal(fs, &kind, inode);

    if (!request)
        return;
    request->caller = (struct caller){.uid = geteuid(), .gid = getegid()};
    int error = caller ? caller_copy(&request->caller, caller) : 0;
    if (error)
        request_refuse(request, error);
    else
        request_start_soon(request);
}
