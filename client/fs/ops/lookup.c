#include "client/fs/cache/cache.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>

struct lookup {
    struct request request;
    struct fid *fid;
    char name[P9_NAME_MAX + 1];
};

static void answer_absent(struct lookup *lookup)
{
    struct request *request = &lookup->request;
    struct mount *mount = request->mount;
    uint64_t expires = cache_entry_expiry(mount, request->inode, request->asked);
    struct fuse_entry_param entry = {.entry_timeout = cache_timeout(expires)};

    cache_note_successor(mount, request->inode, lookup->name, NULL);
    if (entry.entry_timeout == 0)
        dentry_remove(mount, dentry_find(mount, request->inode, lookup->name));
    else if (dentry_set(mount, request->inode, lookup->name, NULL) == 0)
        reply_entry(request, &entry);
    request_end(request, -ENOENT);
}

static void finish_lookup(struct request *request, int error)
{
    struct lookup *lookup = (struct lookup *)request;

    if (error)
        retry_note_lookup(request, NULL);
    if (!error)
        cache_answer_entry(request, lookup->name, lookup->fid);
    else if (error == -ENOENT)
        answer_absent(lookup);
    else
        request_end(request, error);
}

static void start_lookup(struct request *request)
{
    struct lookup *lookup = (struct lookup *)request;

    if ((lookup->fid = fid_lookup_name(request, request->inode, lookup->name)))
        request_send(request, finish_lookup);
}

void op_lookup(fuse_req_t kernel, fuse_ino_t parent, const char *name)
{
    static const struct request_kind kind = {.size = sizeof(struct lookup), .start = start_lookup};
    struct lookup *lookup = request_new(kernel, &kind, parent);

    if (lookup && request_keep_name(&lookup->request, lookup->name, name))
        request_start(&lookup->request);
}

void op_forget(fuse_req_t kernel, fuse_ino_t id, uint64_t lookups)
{
    struct mount *mount = fuse_req_userdata(kernel);
    struct inode *inode = inode_of(mount, id);

    handle_end_listing(mount, inode);
    inode_forget(mount, inode, lookups);
    fuse_reply_none(kernel);
}

static void finish_readlink(struct request *request, int error)
{
    char text[PATH_MAX];

    if (!error) {
        struct p9_string target = request_reply(request, P9_TREADLINK)->target;
        if (target.length == 0 || target.length >= sizeof text ||
            memchr(target.data, '\0', target.length)) {
            error = -EIO;
        } else {
            memcpy(text, target.data, target.length);
            text[target.length] = '\0';
            if (request->mount->device.keeps_targets && !request->inode->target)
                request->inode->target = strdup(text);
            reply_target(request, text);
        }
    }
    request_end(request, error);
}

static void start_readlink(struct request *request)
{
    if (request->inode->target) {
        reply_target(request, request->inode->target);
        request_end(request, 0);
        return;
    }
    const struct fid *fid = fid_lookup(request, request->inode);
    if (fid) {
        request_step(request, P9_TREADLINK, fid);
        request_send(request, finish_readlink);
    }
}

void op_readlink(fuse_req_t kernel, fuse_ino_t id)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_readlink};
    struct request *request = request_new(kernel, &kind, id);

    if (request)
        request_start(request);
}
