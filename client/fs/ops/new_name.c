#include "client/fs/ops/new_name.h"

#include "client/fs/events/view.h"

#include <errno.h>
#include <stdio.h>

void *new_name_request(const struct call *call, const struct request_kind *kind,
                       struct inode *parent, const char *name, mode_t mode)
{
    if (call_refuses_name(call, name))
        return NULL;
    struct new_name *new_name = request_new(call, kind, parent);
    if (!new_name)
        return NULL;
    snprintf(new_name->name, sizeof new_name->name, "%s", name);
    new_name->mode = mode;
    new_name->umask = call->umask & ACCESSPERMS;
    return new_name;
}

/* A default ACL beats the umask, and only the server knows at no cost whether there is one. */
static uint32_t wire_mode(const struct new_name *new_name)
{
    const struct fs *fs = new_name->request.fs;
    uint32_t mode = new_name->mode & ALLPERMS;

    if (fs_has_feature(fs, P9_FEATURE_UMASK) && fs->settings->acls)
        return mode | new_name->umask << P9_UMASK_SHIFT;
    return mode & ~new_name->umask;
}

struct p9_tcreate new_name_describe(const struct new_name *new_name)
{
    const struct request *request = &new_name->request;
    const struct p9_attributes *directory = &request->inode->attributes;
    /* Other servers take the gid as it comes, so a setgid directory's must be passed on. */
    bool inherits_group = !fs_has_dialect(request->fs) && directory->mode & S_ISGID;
    uint32_t own_group = owner_map_gid(&request->fs->owners, request->caller.gid);

    return (struct p9_tcreate){.name = p9_string_of(new_name->name),
                               .mode = wire_mode(new_name),
                               .gid = inherits_group ? directory->gid : own_group};
}

/* A directory inherits setgid, and a default ACL may take permissions away. */
bool new_name_has_mode(const struct new_name *new_name, const struct p9_attributes *found)
{
    return ((found->mode ^ new_name->mode) & S_IFMT) == 0 &&
           (found->mode & ~new_name->mode & ACCESSPERMS) == 0;
}

int new_name_note_result(struct new_name *new_name, int error, struct cache_entry *entry)
{
    struct request *request = &new_name->request;
    struct cache *cache = &request->fs->cache;
    const struct p9_attributes *found = steps_attributes(request, new_name->fid);
    bool is_taken = error == -EEXIST || error == -ELOOP || error == -EISDIR;
    struct dentry *dentry = is_taken ? dentry_find(cache, request->inode, new_name->name) : NULL;

    if (found)
        error = cache_note_created(cache, request->inode, new_name->name, found, request->ticket,
                                   entry);
    else if (dentry && !dentry->inode)
        cache_drop_dentry(cache, dentry);
    if (found)
        view_note_own_change(request->fs->replay, request->inode, new_name->name);
    cache_note_entries(cache, request->inode, steps_attributes(request, new_name->directory_fid),
                       request->ticket);
    return error;
}

void new_name_end(struct request *request, int error)
{
    (void)error;
    if (request->abandoned)
        cache_expire_name(&request->fs->cache, request->inode, ((struct new_name *)request)->name);
}
