/* UNLINK, RMDIR and RENAME, and which of them return before the server has answered. */
#include "client/fs/core/path_fid.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/core/steps.h"
#include "client/fs/events/answers.h"
#include "client/fs/ops/names/moving.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/lost_lock.h"

#include <errno.h>
#include <stdio.h>

static bool is_being_taken(const struct fs *fs, const struct inode *directory, const char *name)
{
    const struct request *last = pipeline_last_on_name(fs, directory, name);

    return last && !(last->pipelined.role == MAKES_NAME && last->target);
}

static bool is_plain_directory(const struct inode *directory, uint64_t now)
{
    return cache_is_vouched(directory, now) && !(directory->attributes.mode & S_ISVTX);
}

/* rmdir(2) waits, since programs rely on ENOTEMPTY. So does the removal of a mount point. */
static bool may_defer_removal(const struct moving *moving)
{
    const struct request *request = &moving->request;
    const struct fs *fs = request->fs;
    const struct inode *source = request->source;
    struct permit_key key = moving_permit_key(moving);
    uint64_t now = request->arrival.time;

    return pipeline_may_defer(fs, now) && !lost_lock_forbids(request) &&
           is_plain_directory(request->inode, now) &&
           cache_vouched_entry(&fs->cache, request->inode, moving->name, now) == source &&
           !inode_is_directory(source) &&
           source->attributes.gen == request->inode->attributes.gen && LIST_EMPTY(&source->locks) &&
           (request->other || permit_find(&fs->permits, &key));
}

static bool may_make_files_in(const struct request *request, const struct inode *directory)
{
    struct permit_key key = permit_key_of(&request->caller, directory, MAY_MAKE, S_IFREG);

    return pipeline_owns_directory(request->fs, directory, request->arrival.time) &&
           is_plain_directory(directory, request->arrival.time) &&
           permit_find(&request->fs->permits, &key);
}

/* The source needs a fid, since a walk to its old name could overtake the rename. */
static bool may_defer_rename(const struct moving *moving)
{
    const struct request *request = &moving->request;
    const struct fs *fs = request->fs;
    const struct inode *source = request->source;
    const struct inode *target = request->target;

    if (moving->flags || !may_defer_removal(moving) ||
        !may_make_files_in(request, request->inode) ||
        !may_make_files_in(request, request->other) || source->late_error ||
        source->attributes.gen != request->other->attributes.gen ||
        (source->existence == INODE_EXISTS && !path_fid_find(fs, source, &request->caller)))
        return false;
    if (target)
        return target != source && !inode_is_directory(target) && LIST_EMPTY(&target->locks);
    return cache_lacks_name(&fs->cache, request->other, moving->new_name, request->arrival.time);
}

static void begin(struct moving *moving)
{
    struct request *request = &moving->request;
    struct fs *fs = request->fs;

    moving->awaits_names = is_being_taken(fs, request->inode, moving->name) ||
                           (request->other && is_being_taken(fs, request->other, moving->new_name));
    if (!moving->awaits_names)
        moving_find_files(moving);
    bool may_enter = fs_pipelines(fs) && request->source;
    moving->is_deferred =
        may_enter && (request->other ? may_defer_rename(moving) : may_defer_removal(moving));
    /* A rename that waits would gain nothing from the pipeline, where it follows all else. */
    if (may_enter && !request->other)
        pipeline_enter(request, REMOVES_NAME, moving->name, NULL);
    else if (moving->is_deferred)
        pipeline_enter(request, MOVES_NAME, moving->name, moving->new_name);
    else
        pipeline_bypass(request);
    if (moving->is_deferred) {
        /* What the host makes under that name meanwhile must come to no harm. */
        if (request->other && !request->target)
            moving->flags = P9_RENAME_NOREPLACE;
        cache_drop_attributes(&fs->cache, request->source);
        steps_caller(request);
        request_answer(request, &(struct answer){ANSWER_ERROR, .error = 0});
    }
    request_start(request);
}

static void remove_name(const struct call *call, struct inode *parent, const char *name,
                        uint32_t flags)
{
    if (replay_takes_removal(call, parent, name))
        return;
    struct moving *moving = moving_new(call, parent, name, flags);
    if (moving)
        begin(moving);
}

void op_unlink(const struct call *call, struct inode *parent, const char *name)
{
    remove_name(call, parent, name, 0);
}

void op_rmdir(const struct call *call, struct inode *parent, const char *name)
{
    remove_name(call, parent, name, P9_UNLINK_DIRECTORY);
}

void op_rename(const struct call *call, struct inode *parent, const char *name,
               struct inode *new_parent, const char *new_name, unsigned flags)
{
    if (flags & ~(unsigned)P9_RENAME_FLAGS) {
        call_fail(call, -EINVAL);
        return;
    }
    if (replay_takes_rename(call, parent, name, new_parent, new_name) ||
        call_refuses_name(call, new_name))
        return;
    struct moving *moving = moving_new(call, parent, name, flags);
    if (!moving)
        return;
    snprintf(moving->new_name, sizeof moving->new_name, "%s", new_name);
    moving->request.other = inode_hold(new_parent);
    begin(moving);
}
