#include "client/fs/core/path_fid.h"

#include "client/fs/core/handle.h"

#include <stdlib.h>

enum {
    MAX_FILES = 2048,
    MOST_GUEST_USERS = 256, /* for each inode: a guest can name any number of users */
};

struct path_fid {
    struct path_fid *next;
    struct fid *fid;
    uint32_t user;
    uint64_t directory_moves;
};

/* Without Tchain to name the caller, each user needs fids from an attach of its own. */
uint32_t path_fid_user(const struct fs *fs, const struct caller *caller)
{
    return fs->settings->shared && !fs_has_dialect(fs) ? caller->uid : P9_NONUNAME;
}

/* Another server's fid may be no more than a path, which any directory's rename can break. */
static bool is_usable(const struct fs *fs, const struct inode *inode, const struct path_fid *path)
{
    return fid_is_current(path->fid) &&
           (path->directory_moves == fs->path_fids.directory_moves || inode == fs->cache.root);
}

static struct path_fid *find_for_user(const struct inode *inode, uint32_t user)
{
    struct path_fid *path = inode->path_fids;

    while (path && path->user != user)
        path = path->next;
    return path;
}

static struct fid *find_open_fid(const struct fs *fs, const struct inode *inode, uint32_t user)
{
    const struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link) {
        if (fid_is_current(handle->fid) && path_fid_user(fs, &handle->opener) == user)
            return handle->fid;
    }
    return NULL;
}

struct fid *path_fid_find(const struct fs *fs, const struct inode *inode,
                          const struct caller *caller)
{
    uint32_t user = path_fid_user(fs, caller);

    /* An open fid never loses its file, but only ninepind is sure to take one for everything. That
     * of a Tlcreate that fails is still the directory's. */
    if (!inode_is_directory(inode) && inode->existence == INODE_EXISTS &&
        (fs_has_dialect(fs) || !inode_dentry(inode))) {
        struct fid *fid = find_open_fid(fs, inode, user);
        if (fid)
            return fid;
    }
    const struct path_fid *path = find_for_user(inode, user);
    return path && is_usable(fs, inode, path) ? path->fid : NULL;
}

void path_fid_drop_all(struct fs *fs, struct inode *inode)
{
    if (inode->path_fids && !inode_is_directory(inode)) {
        TAILQ_REMOVE(&fs->path_fids.files, inode, path_fid_link);
        fs->path_fids.file_count--;
    }
    while (inode->path_fids) {
        struct path_fid *path = inode->path_fids;
        inode->path_fids = path->next;
        fid_release(path->fid);
        free(path);
    }
}

static void drop_oldest_if_too_many(struct inode *inode)
{
    struct path_fid **link = &inode->path_fids;

    for (unsigned kept = 0; *link && kept < MOST_GUEST_USERS; kept++)
        link = &(*link)->next;
    if (!*link)
        return;
    fid_release((*link)->fid);
    free(*link);
    *link = NULL;
}

static struct path_fid *add(struct fs *fs, struct inode *inode, uint32_t user)
{
    struct path_fid *path = malloc(sizeof *path);

    if (!path)
        return NULL;
    if (!inode->path_fids && !inode_is_directory(inode)) {
        if (fs->path_fids.file_count == MAX_FILES)
            path_fid_drop_all(fs, TAILQ_FIRST(&fs->path_fids.files));
        TAILQ_INSERT_TAIL(&fs->path_fids.files, inode, path_fid_link);
        fs->path_fids.file_count++;
    }
    *path = (struct path_fid){.next = inode->path_fids, .user = user};
    inode->path_fids = path;
    if (fs->kernel.is_guest)
        drop_oldest_if_too_many(inode);
    return path;
}

void path_fid_offer(struct fs *fs, struct inode *inode, const struct caller *caller,
                    struct fid *fid)
{
    uint32_t user = path_fid_user(fs, caller);
    struct path_fid *path = find_for_user(inode, user);

    /* A directory's watch would end with the fid that it has. */
    if (path && fs_has_dialect(fs) && inode_is_directory(inode) && is_usable(fs, inode, path))
        return;
    if (!path)
        path = add(fs, inode, user);
    if (!path)
        return;
    fid_release(path->fid);
    path->fid = fid_hold(fid);
    path->directory_moves = fs->path_fids.directory_moves;
}

void path_fid_note_stale(struct fs *fs, struct inode *inode, uint32_t number)
{
    const struct path_fid *path = inode->path_fids;

    while (path && !(fid_is_current(path->fid) && path->fid->number == number))
        path = path->next;
    if (path) {
        path_fid_drop_all(fs, inode);
        cache_lose_watch(&fs->cache, inode);
    }
}
