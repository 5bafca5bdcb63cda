#include "client/fs/services/fid_lookup.h"

#include "client/fs/cache/cache.h"
#include "client/fs/core/handle.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Directories keep their fids, since their watches go with them. */
    MOST_WALKED_FILES = 2048,
};

/* An unopened fid of an inode. */
struct path {
    struct path *next;
    struct fid *fid;
    uint32_t user;
    uint64_t directory_moves;
};

/* Without chains to name the caller, each user needs fids from an attach of its own. */
static uint32_t user_of(const struct mount *mount, const struct caller *caller)
{
    return mount->options->shared && !mount_has_dialect(mount) ? caller->uid : P9_NONUNAME;
}

static bool is_usable(const struct mount *mount, const struct inode *inode, const struct path *path)
{
    return fid_is_current(path->fid) &&
           (path->directory_moves == mount->directory_moves || inode == mount->root);
}

static struct path *find_path(const struct request *request, const struct inode *inode)
{
    uint32_t user = user_of(request->mount, &request->caller);
    struct path *path = inode->paths;

    while (path && path->user != user)
        path = path->next;
    return path;
}

static struct fid *open_fid(const struct request *request, const struct inode *inode)
{
    const struct mount *mount = request->mount;
    const struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link) {
        if (fid_is_current(handle->fid) &&
            user_of(mount, &handle->opener) == user_of(mount, &request->caller))
            return handle->fid;
    }
    return NULL;
}

/* An open fid never loses its file, but only ninepind is sure to take one for everything. */
static struct fid *known_fid(const struct request *request, const struct inode *inode)
{
    const struct mount *mount = request->mount;
    const struct path *path = find_path(request, inode);
    struct fid *fid = NULL;

    if (!inode_is_directory(inode) && (mount_has_dialect(mount) || TAILQ_EMPTY(&inode->names)))
        fid = open_fid(request, inode);
    return fid ? fid : path && is_usable(mount, inode, path) ? path->fid : NULL;
}

void fid_lookup_drop(struct mount *mount, struct inode *inode)
{
    if (inode->paths && !inode_is_directory(inode)) {
        TAILQ_REMOVE(&mount->walked_files, inode, walked_link);
        mount->walked_count--;
    }
    while (inode->paths) {
        struct path *path = inode->paths;
        inode->paths = path->next;
        fid_release(path->fid);
        free(path);
    }
}

static struct path *add_path(struct request *request, struct inode *inode)
{
    struct mount *mount = request->mount;
    struct path *path = malloc(sizeof *path);

    if (!path)
        return NULL;
    if (!inode->paths && !inode_is_directory(inode)) {
        if (mount->walked_count == MOST_WALKED_FILES)
            fid_lookup_drop(mount, TAILQ_FIRST(&mount->walked_files));
        TAILQ_INSERT_TAIL(&mount->walked_files, inode, walked_link);
        mount->walked_count++;
    }
    *path = (struct path){.next = inode->paths, .user = user_of(mount, &request->caller)};
    return inode->paths = path;
}

void fid_lookup_adopt(struct request *request, struct inode *inode, struct fid *fid)
{
    struct mount *mount = request->mount;
    struct path *path = find_path(request, inode);

    /* A directory's watch would end with the fid that it has. */
    if (path && mount_has_dialect(mount) && inode_is_directory(inode) &&
        is_usable(mount, inode, path))
        return;
    if (!path && !(path = add_path(request, inode)))
        return;
    fid_release(path->fid);
    path->fid = fid_hold(fid);
    path->directory_moves = mount->directory_moves;
}

void fid_lookup_note_stale(struct request *request, uint32_t number)
{
    struct inode *inodes[] = {request->inode, request->other, request->source,
                              request->walking_from};

    for (size_t i = 0; i < ARRAY_LENGTH(inodes); i++) {
        const struct path *path = inodes[i] ? find_path(request, inodes[i]) : NULL;
        if (path && path->fid->number == number) {
            fid_lookup_drop(request->mount, inodes[i]);
            cache_distrust(request->mount, inodes[i]);
            inodes[i]->watch = WATCH_NONE;
        }
    }
}

static struct fid *add_walk(struct request *request, struct inode *directory, struct fid *from,
                            const char *name)
{
    watch_add_step(request, directory, from);
    struct fid *fid = request_step_walk(request, from, name);
    if (fid)
        request_step_getattr(request, fid);
    return fid;
}

/* The name may be removed while the chain is in flight, so the request gets a copy. */
static struct fid *add_walk_by_name(struct request *request, struct inode *inode, struct fid *from)
{
    const struct dentry *name = TAILQ_FIRST(&inode->names);

    request->walking = inode_hold(inode);
    request->walking_from = inode_hold(name->directory);
    memcpy(request->text, name->text, strlen(name->text) + 1);
    return add_walk(request, name->directory, from, request->text);
}

int fid_lookup_confirm(struct request *request, const struct fid *fid, int error)
{
    const struct p9_attributes *attributes = request_attributes(request, fid);

    if (attributes && inode_is(request->walking, attributes))
        return 0;
    if (!attributes && error != -ENOENT && error != -ENOTDIR)
        return error;
    struct dentry *name = dentry_find(request->mount, request->walking_from, request->text);
    if (name && name->inode == request->walking)
        cache_drop_name(request->mount, name);
    return -ESTALE;
}

static struct fid *newest_fid(const struct request *request)
{
    return request->fids[request->fid_count - 1];
}

static void finish_walk(struct request *request, int error)
{
    struct fid *fid = newest_fid(request);
    bool walk_was_stale = error == -ESTALE;

    error = fid_lookup_confirm(request, fid, error);
    if (!error)
        fid_lookup_adopt(request, request->walking, fid);
    /* If that was the wrong name there may be another. */
    if (!error || (error == -ESTALE && !walk_was_stale))
        request_start(request);
    else
        request_end(request, error);
}

static void finish_attach(struct request *request, int error)
{
    struct mount *mount = request->mount;
    struct fid *fid = newest_fid(request);
    const struct p9_attributes *attributes = request_attributes(request, fid);

    if (!attributes || !S_ISDIR(attributes->mode)) {
        request_end(request, error ? error : -EIO);
        return;
    }
    /* The root is whatever the server exports under our aname now. */
    if (!inode_is(mount->root, attributes))
        inode_become(mount, mount->root, attributes);
    fid_lookup_adopt(request, mount->root, fid);
    request_start(request);
}

static void attach(struct request *request)
{
    uint32_t user = user_of(request->mount, &request->caller);
    struct fid *fid = request_new_fid(request);

    if (!fid)
        return;
    request_step(request, P9_TATTACH, fid)->attach = (struct p9_tattach){
        P9_NOFID, p9_string_of(""), p9_string_of(request->mount->options->session.aname),
        user == P9_NONUNAME ? geteuid() : user};
    request_step_getattr(request, fid);
    request_send(request, finish_attach);
}

struct fid *fid_lookup(struct request *request, struct inode *inode)
{
    if (!request_is_online(request))
        return NULL;
    struct fid *fid = known_fid(request, inode);
    if (fid)
        return request_hold_fid(request, fid);

    /* Each start gets one level further down. */
    request->preparing = true;
    for (struct dentry *name; (name = TAILQ_FIRST(&inode->names)); inode = name->directory) {
        if ((fid = known_fid(request, name->directory))) {
            if (add_walk_by_name(request, inode, request_hold_fid(request, fid)))
                request_send(request, finish_walk);
            return NULL;
        }
    }
    if (inode == request->mount->root)
        attach(request);
    else
        request_end(request, -ESTALE);
    return NULL;
}

struct fid *fid_lookup_name(struct request *request, struct inode *directory, const char *name)
{
    struct fid *from = fid_lookup(request, directory);

    return from ? add_walk(request, directory, from, name) : NULL;
}

struct fid *fid_lookup_by_name(struct request *request, struct inode *inode)
{
    struct fid *from = fid_lookup(request, TAILQ_FIRST(&inode->names)->directory);

    return from ? add_walk_by_name(request, inode, from) : NULL;
}

static void finish_check(struct request *request, int error)
{
    request_end(request, fid_lookup_confirm(request, newest_fid(request), error));
}

static void start_check(struct request *request)
{
    if (TAILQ_EMPTY(&request->inode->names))
        request_end(request, 0);
    else if (fid_lookup_by_name(request, request->inode))
        request_send(request, finish_check);
}

void fid_lookup_check_name(struct mount *mount, struct inode *inode)
{
    static const struct request_kind kind = {.size = sizeof(struct request), .start = start_check};
    struct request *request = request_new_internal(mount, &kind, inode);

    if (!request)
        return;
    request->caller = (struct caller){.uid = geteuid(), .gid = getegid()};
    request_start_soon(request);
}
