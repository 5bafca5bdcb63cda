#include "client/fs/ops/names/deferred_make.h"

#include "client/fs/core/path_fid.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/events/view.h"
#include "client/fs/ops/names/new_name.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"
#include "proto/convert.h"

#include <errno.h>
#include <stdlib.h>
#include <strings.h>

enum {
    LONGEST_LINK_TARGET = 1023, /* that every common file system takes */
};

/* The request's `target` is the new inode, and its `handle` that of a regular file. */
struct deferred_making {
    struct new_name new_name;
    uint64_t watch_epoch; /* of the connection for which the cache has adopted the watch */
};

static int succeed(struct new_name *new_name, const struct p9_attributes *found)
{
    struct request *request = &new_name->request;
    struct fs *fs = request->fs;
    struct inode *inode = request->target;
    struct ticket ticket = new_name_leave_pipeline(new_name);

    cache_note_made(&fs->cache, inode, found);
    cache_fill_attributes(&fs->cache, inode, found,
                          cache_renew(&fs->cache, inode, request->ticket));
    view_note_own_change(fs->replay, request->inode, new_name->name);
    cache_note_entries(&fs->cache, request->inode,
                       steps_attributes(request, new_name->directory_fid), ticket);
    return DONE;
}

static int finish_making(struct request *request, int error)
{
    struct new_name *new_name = (struct new_name *)request;
    const struct p9_attributes *found = steps_attributes(request, new_name->fid);
    const struct p9_message *statfs = steps_reply(request, P9_TSTATFS);
    struct fs *fs = request->fs;

    if (!found || (found->mode ^ new_name->mode) & S_IFMT || found->size > INT64_MAX)
        return error ? error : -EIO;
    if (statfs) {
        request->handle->traits = handle_traits_of(fs, request->target, statfs);
        permit_withdraw_unless_safe(&fs->permits, request->handle->traits);
    }
    if (new_name->watch_cookie && !new_name_is_watched(new_name))
        cache_lose_watch(&fs->cache, request->target);
    if (S_ISDIR(found->mode) && !new_name_is_empty(new_name))
        cache_note_touched(&fs->cache, request->target);
    return succeed(new_name, found);
}

/* Later entries get a fid that exists only if the file does. */
static void add_create_steps(struct new_name *new_name)
{
    struct request *request = &new_name->request;
    struct handle *handle = request->handle;
    struct fid *opened = steps_add_walk(request, new_name->directory_fid, NULL);
    struct p9_message *step = steps_add(request, P9_TLCREATE, opened);

    step->create = new_name_describe(new_name);
    step->create.flags = handle->flags | P9_OPEN_CREATE | P9_OPEN_EXCLUSIVE;
    new_name->fid = steps_add_walk(request, opened, NULL);
    steps_add_getattr(request, new_name->fid);
    steps_add_directory_refresh(request, new_name->directory_fid);
    steps_add_statfs_for_open(request, opened, O_WRONLY);
    if (request->lacks_a_fid)
        return;
    fid_release(handle->fid);
    handle->fid = fid_hold(opened);
}

static void add_steps(struct deferred_making *making)
{
    struct new_name *new_name = &making->new_name;
    struct request *request = &new_name->request;
    const char *link_target = request->target->link_target;

    if (request->handle) {
        add_create_steps(new_name);
        return;
    }
    struct p9_message *step =
        steps_add(request, link_target ? P9_TSYMLINK : P9_TMKDIR, new_name->directory_fid);
    step->create = new_name_describe(new_name);
    step->create.target = p9_string_of(link_target ? link_target : "");
    new_name->fid = steps_add_walk(request, new_name->directory_fid, new_name->name);
    if (link_target) {
        steps_add_getattr(request, new_name->fid);
        steps_add_directory_refresh(request, new_name->directory_fid);
        return;
    }
    if (making->watch_epoch != request->fs->reconnector.epoch)
        new_name->watch_cookie = 0;
    new_name_add_directory_steps(new_name);
}

/* The later changes to a file may have been carried out too, and altered all but its start: see
 * pipeline.h. An empty one, like any directory, does no harm if it was another's. */
static bool is_ours(const struct request *request, const struct p9_attributes *found)
{
    const struct inode *inode = request->target;
    const struct p9_message *link = steps_reply(request, P9_TREADLINK);
    const struct p9_message *read = steps_reply(request, P9_TREAD);
    const struct request *write = TAILQ_FIRST(&inode->writes);

    if ((found->mode ^ inode->attributes.mode) & S_IFMT)
        return false;
    if (inode->link_target)
        return link && p9_string_is(link->target, inode->link_target);
    if (S_ISDIR(found->mode) || (found->size == 0 && found->nlink == 1))
        return true;
    return found->nlink == 1 && write && write->in_doubt && write->write_role == A_WRITE && read &&
           split_io_starts_with(&write->io, read->payload);
}

static int finish_resolving_doubt(struct request *request, int error)
{
    struct new_name *new_name = (struct new_name *)request;
    const struct p9_attributes *found = steps_attributes(request, new_name->fid);

    if (!found && error == -ENOENT) {
        request->in_doubt = false;
        return RESTART;
    }
    if (!found || !is_ours(request, found))
        return found ? -EEXIST : error;
    path_fid_offer(request->fs, request->target, &request->caller, new_name->fid);
    return succeed(new_name, found);
}

static int resolve_doubt(struct new_name *new_name)
{
    struct request *request = &new_name->request;

    new_name->fid = steps_add_walk(request, new_name->directory_fid, new_name->name);
    steps_add_getattr(request, new_name->fid);
    if (request->target->link_target) {
        steps_add(request, P9_TREADLINK, new_name->fid);
    } else if (request->handle) {
        const struct fid *reader = steps_add_walk(request, new_name->fid, NULL);
        steps_add(request, P9_TLOPEN, reader)->open_flags = P9_OPEN_READ;
        steps_add(request, P9_TREAD, reader)->io.count = SPLIT_IO_SAMPLE;
    }
    return steps_send(request, finish_resolving_doubt);
}

static int start_making(struct request *request)
{
    struct new_name *new_name = (struct new_name *)request;
    int status = new_name_check(new_name);

    if (status != READY)
        return status;
    if (request->in_doubt)
        return resolve_doubt(new_name);
    add_steps((struct deferred_making *)request);
    if (!request->lacks_a_fid)
        path_fid_offer(request->fs, request->target, &request->caller, new_name->fid);
    request_wake(&request->target->waiters);
    return steps_send_change(request, finish_making);
}

/* Below a directory that was never made, the failure of that stands for all. */
static void fail(struct new_name *new_name, int error)
{
    struct request *request = &new_name->request;
    struct fs *fs = request->fs;
    struct inode *inode = request->target;
    struct cache_name name = {request->inode, new_name->name, inode};

    if (request->inode->existence == INODE_EXISTS)
        late_error_record_name(fs, "making", name, error);
    else if (request->handle)
        request->handle->sync_error = -EIO;
    cache_note_never_made(&fs->cache, inode);
    cache_drop_name(&fs->cache, name.parent, name.name);
    path_fid_drop_all(fs, inode);
    if (request->handle) {
        request->handle->write_error = request->handle->sync_error;
        fid_release(request->handle->fid);
        request->handle->fid = NULL;
    }
}

static void end_making(struct request *request, int error)
{
    pipeline_leave(request);
    if (!request->target)
        return;
    if (error)
        fail((struct new_name *)request, error);
    request_wake(&request->target->waiters);
}

/* Such a name is meant to exclude others, even in a directory that nobody has touched so far. */
static bool is_lock_name(const char *name)
{
    static const char *const endings[] = {"lock", "lck"};
    size_t length = strlen(name);

    for (size_t i = 0; i < ARRAY_LENGTH(endings); i++) {
        size_t size = strlen(endings[i]);
        if (length >= size && strcasecmp(name + length - size, endings[i]) == 0)
            return true;
    }
    return false;
}

static const struct permit *find_permit(const struct call *call, struct inode *parent,
                                        const char *name, struct new_file file)
{
    const struct fs *fs = call->fs;
    const struct caller caller = {.uid = call->uid, .gid = call->gid};
    struct permit_key key = permit_key_of(&caller, parent, MAY_MAKE, file.mode & S_IFMT);
    uint64_t now = clock_now();

    if (!fs_pipelines(fs) || !pipeline_may_defer(fs, now) || !LIST_EMPTY(&fs->lost_locks) ||
        !pipeline_owns_directory(fs, parent, now) || !cache_is_vouched(parent, now))
        return NULL;
    if (file.flags & (O_DIRECT | O_DSYNC) || is_lock_name(name) ||
        strlen(name) > fs->root_statfs.f_namemax ||
        (file.link_target && strlen(file.link_target) > LONGEST_LINK_TARGET))
        return NULL;
    /* After a lost connection, is_ours has to read the file. */
    if (S_ISREG(file.mode) && !(file.mode & ~call->umask & S_IRUSR))
        return NULL;
    if (!cache_lacks_name(&fs->cache, parent, name, now) || pipeline_last_on_name(fs, parent, name))
        return NULL;
    return permit_find(&fs->permits, &key);
}

static struct p9_attributes predict(const struct new_name *new_name, const struct permit *permit,
                                    struct new_file file)
{
    const struct p9_attributes *parent = &new_name->request.inode->attributes;
    mode_t mode = file.link_target ? file.mode | ACCESSPERMS : file.mode & ~new_name->umask;

    return (struct p9_attributes){.valid = P9_GETATTR_BASIC | P9_GETATTR_GEN,
                                  .mode = S_ISDIR(mode) ? mode | (parent->mode & S_ISGID) : mode,
                                  .uid = permit->made_uid,
                                  .gid = permit->made_gid,
                                  .nlink = S_ISDIR(mode) ? 2 : 1,
                                  .size = file.link_target ? strlen(file.link_target) : 0,
                                  .gen = parent->gen};
}

/* Gives the new inode what its type needs. Returns false without memory. */
static bool furnish(struct deferred_making *making, struct inode *inode, struct new_file file)
{
    struct request *request = &making->new_name.request;
    struct fs *fs = request->fs;

    if (file.link_target) {
        inode->link_target = strdup(file.link_target);
        return inode->link_target;
    }
    if (S_ISREG(file.mode)) {
        request->handle = handle_new(fs, &request->caller, inode, NULL, file.flags);
        cache_fill_no_capability(inode);
        inode->creator = request->caller.pid;
        inode->creator_will_ask = fs->settings->kernel_checks;
        return request->handle;
    }
    uint64_t cookie = making->new_name.watch_cookie = cache_new_watch_alias(&fs->cache);
    making->watch_epoch = fs->reconnector.epoch;
    if (cookie && !cache_adopt_watch(&fs->cache, inode, cookie, fs_ticket(fs)))
        return false;
    cache_note_empty(&fs->cache, inode, fs_ticket(fs));
    return true;
}

/* If the kernel does not take it, the file is made all the same, as for a caller that was killed.
 */
static void answer(struct request *request, const struct cache_entry *entry)
{
    struct fs *fs = request->fs;
    struct handle *handle = request->handle;
    struct answer answer = {ANSWER_ENTRY, .entry = describe_entry(fs, entry)};

    if (handle)
        answer = (struct answer){
            ANSWER_CREATE,
            .create = {answer.entry, {handle_hold(handle), .direct_io = handle->is_direct}}};
    entry->inode->watcher_uid = request->caller.uid;
    entry->inode->watcher_gid = request->caller.gid;
    if (request_answer(request, &answer))
        return;
    handle_release(fs, handle);
    inode_forget(&fs->cache, entry->inode, 1);
    cache_expire_name(&fs->cache, request->inode, request->pipelined.name);
}

bool deferred_make(const struct call *call, struct inode *parent, const char *name,
                   struct new_file file)
{
    static const struct request_kind kind = {.size = sizeof(struct deferred_making),
                                             .start = start_making,
                                             .ended = end_making,
                                             .changes = true,
                                             .only_once = true};
    const struct permit *permit = find_permit(call, parent, name, file);
    struct cache *cache = &call->fs->cache;
    struct cache_entry entry;

    if (!permit)
        return false;
    struct deferred_making *making = new_name_request(call, &kind, parent, name, file.mode);
    if (!making)
        return true;
    struct request *request = &making->new_name.request;
    struct p9_attributes predicted = predict(&making->new_name, permit, file);
    steps_caller(request);
    int error =
        cache_note_to_be_made(cache, parent, name, &predicted, request->arrival.time, &entry);
    if (!error && !furnish(making, entry.inode, file)) {
        cache_note_never_made(cache, entry.inode);
        inode_forget(cache, entry.inode, 1);
        error = -ENOMEM;
    }
    if (error) {
        request_refuse(request, error);
        return true;
    }
    request->target = inode_hold(entry.inode);
    pipeline_enter(request, MAKES_NAME, making->new_name.name, NULL);
    answer(request, &entry);
    request_start(request);
    return true;
}
