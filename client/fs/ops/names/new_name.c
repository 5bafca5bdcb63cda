#include "client/fs/ops/names/new_name.h"

#include "client/fs/core/path_fid.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/events/view.h"
#include "client/fs/events/watch.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/listing.h"
#include "proto/codec.h"

#include <errno.h>
#include <stdio.h>

enum {
    PEEK_SIZE = 1024, /* of a listing: room for the dots and any one name */
};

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

void new_name_start(struct new_name *new_name)
{
    struct request *request = &new_name->request;

    if (fs_pipelines(request->fs))
        pipeline_enter(request, MAKES_NAME, new_name->name, NULL);
    else
        pipeline_bypass(request);
    request_start(request);
}

/* A directory's "writes" are its abandoned changes. */
int new_name_check(struct new_name *new_name)
{
    struct request *request = &new_name->request;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = fid_lookup(request, request->inode, &new_name->directory_fid);
    return status == READY ? check_turn(request) : status;
}

int new_name_add_lookup(struct new_name *new_name)
{
    struct request *request = &new_name->request;
    int status = check_turn(request);

    return status == READY
               ? fid_lookup_name(request, request->inode, new_name->name, &new_name->fid)
               : status;
}

void new_name_add_directory_steps(struct new_name *new_name)
{
    struct request *request = &new_name->request;

    if (new_name->watch_cookie)
        steps_add(request, P9_TWATCH, new_name->fid)->cookie = new_name->watch_cookie;
    steps_add_getattr(request, new_name->fid);
    steps_add_directory_refresh(request, new_name->directory_fid);
    if (!fs_pipelines(request->fs))
        return;
    const struct fid *lister = steps_add_walk(request, new_name->fid, NULL);
    steps_add(request, P9_TLOPEN, lister)->open_flags = P9_OPEN_READ;
    steps_add(request, P9_TREADDIR, lister)->io.count = PEEK_SIZE;
}

bool new_name_is_watched(const struct new_name *new_name)
{
    const struct p9_message *watched = steps_reply_on(&new_name->request, P9_TWATCH, new_name->fid);

    return watched && watched->vouched;
}

bool new_name_is_empty(const struct new_name *new_name)
{
    const struct p9_message *listed = steps_reply(&new_name->request, P9_TREADDIR);
    struct p9_entry entry;

    if (!listed)
        return false;
    for (struct p9_payload rest = listed->payload; rest.count > 0;) {
        if (p9_decode_entry(&entry, false, &rest) != 0 || !listing_is_dots(entry.name))
            return false;
    }
    return true;
}

/* Opens and lookups do not ask the server, so the reports of all that the last holder did must have
 * come before the answer. */
void new_name_add_barrier(struct new_name *new_name)
{
    struct request *request = &new_name->request;

    if (request->fs->settings->cache != CACHE_FAST || !fs_pipelines(request->fs) ||
        !watcher_has_barrier(request->fs))
        return;
    steps_add(request, P9_TBARRIER, NULL);
    if (!new_name->awaits_barrier)
        watcher_hurry(request->fs);
    new_name->awaits_barrier = true;
}

struct permit_key new_name_permit_key(const struct new_name *new_name)
{
    const struct request *request = &new_name->request;

    return permit_key_of(&request->caller, request->inode, MAY_MAKE, new_name->mode & S_IFMT);
}

struct ticket new_name_leave_pipeline(struct new_name *new_name)
{
    struct request *request = &new_name->request;
    bool was_pipelined = request_is_pipelined(request);

    pipeline_leave(request);
    return was_pipelined ? cache_renew(&request->fs->cache, request->inode, request->ticket)
                         : request->ticket;
}

/* Whatever fid or watch the directory has by now, ours may have replaced that watch. */
static void note_new_directory(struct new_name *new_name, struct inode *directory,
                               const struct p9_attributes *found)
{
    struct request *request = &new_name->request;
    struct fs *fs = request->fs;

    if (new_name_is_watched(new_name)) {
        cache_lose_watch(&fs->cache, directory);
        path_fid_drop_all(fs, directory);
        path_fid_offer(fs, directory, &request->caller, new_name->fid);
        if (!path_fid_find(fs, directory, &request->caller) ||
            !cache_adopt_watch(&fs->cache, directory, new_name->watch_cookie, request->ticket))
            return;
        cache_fill_attributes(&fs->cache, directory, found, request->ticket);
    }
    if (new_name_is_empty(new_name))
        cache_note_empty(&fs->cache, directory, request->ticket);
}

static void grant_permit(struct new_name *new_name, const struct p9_attributes *found)
{
    struct request *request = &new_name->request;

    /* An O_CREAT without O_EXCL may have opened another's file. */
    if (fs_pipelines(request->fs) && !request->in_doubt && !request->source &&
        pipeline_owns_directory(request->fs, request->inode, request->ticket.time))
        permit_grant(&request->fs->permits,
                     (struct permit){new_name_permit_key(new_name), found->uid, found->gid});
}

int new_name_note_result(struct new_name *new_name, int error, struct cache_entry *entry)
{
    struct request *request = &new_name->request;
    struct cache *cache = &request->fs->cache;
    const struct p9_attributes *found = steps_attributes(request, new_name->fid);
    bool is_taken = error == -EEXIST || error == -ELOOP || error == -EISDIR;
    struct dentry *dentry = is_taken ? dentry_find(cache, request->inode, new_name->name) : NULL;
    struct ticket ticket = new_name_leave_pipeline(new_name);

    if (found)
        error = cache_note_created(cache, request->inode, new_name->name, found, ticket, entry);
    else if (dentry && !dentry->inode)
        cache_drop_dentry(cache, dentry);
    if (found)
        view_note_own_change(request->fs->replay, request->inode, new_name->name);
    if (found && !error && S_ISDIR(found->mode))
        note_new_directory(new_name, entry->inode, found);
    if (is_taken)
        cache_add_name(cache, request->inode, p9_string_of(new_name->name));
    cache_note_entries(cache, request->inode, steps_attributes(request, new_name->directory_fid),
                       ticket);
    if (found && !error)
        grant_permit(new_name, found);
    return error;
}

void new_name_end(struct request *request, int error)
{
    (void)error;
    pipeline_leave(request);
    if (((struct new_name *)request)->awaits_barrier)
        watcher_relax(request->fs);
    if (request->abandoned)
        cache_expire_name(&request->fs->cache, request->inode, ((struct new_name *)request)->name);
}
