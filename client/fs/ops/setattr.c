/* SETATTR. */
#include "client/fs/core/pipeline.h"
#include "client/fs/events/answers.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lazy_open.h"
#include "client/fs/services/lost_lock.h"
#include "client/fs/services/recovery.h"

#define PERMISSIONS (P9_SETATTR_MODE | P9_SETATTR_UID | P9_SETATTR_GID)
#define FOR_OWNER_ONLY (PERMISSIONS | P9_SETATTR_ATIME_SET | P9_SETATTR_MTIME_SET)

struct setting {
    struct request request;
    struct fid *fid;
    struct p9_tsetattr change;
    struct permit_key key;
    bool has_key; /* the attributes that it was made from were vouched for */
    bool is_deferred;
    struct last_name last_name;
};

static int finish_setattr(struct request *request, int error)
{
    struct setting *setting = (struct setting *)request;
    const struct p9_attributes *attributes = steps_attributes(request, setting->fid);
    struct inode *inode = request->inode;
    struct fs *fs = request->fs;
    bool was_pipelined = request_is_pipelined(request);

    if (setting->change.valid & P9_SETATTR_SIZE) {
        cache_note_truncation(&fs->cache, inode);
        inode->unsynced = true;
        if (!error && setting->change.size == 0)
            late_error_forget(fs, inode);
    }
    pipeline_leave(request);
    if (!error && !setting->is_deferred && cache_is_ahead(inode))
        cache_predict_setattr(&fs->cache, inode, &setting->change);
    cache_note_result(&fs->cache, inode, attributes,
                      was_pipelined ? cache_renew(&fs->cache, inode, request->ticket)
                                    : request->ticket);
    if (error || setting->is_deferred)
        return error;
    if (setting->has_key)
        permit_grant(&fs->permits, (struct permit){.key = setting->key});
    return inode_confirm(&fs->cache, inode, attributes)
               ? answer_attributes(request, ANSWER_ATTRIBUTES)
               : answer_for_lost_file(request, ANSWER_ATTRIBUTES);
}

/* Only a caller that waits is refused. Any other would go on to write over the old data. */
static int check_late_errors(struct request *request)
{
    struct fs *fs = request->fs;

    if (request->pipelined.role != SHORTENS_FILE || !request->token || request->in_doubt)
        return READY;
    int error = late_error_protecting(fs, request->inode, request->arrival.time);
    if (!error)
        return READY;
    log_limited(&fs->log_limit, "refused to truncate %s, as a write to another file was lost: %s",
                inode_label(request->inode), strerror(-error));
    return late_error_tell(fs, error);
}

/* A deferred write would undo a new size or time. A recovery may be about to put an old mode back:
 * see recovery.c. */
static int start_setattr(struct request *request)
{
    struct setting *setting = (struct setting *)request;
    int status = check_writes(request, request->inode);

    if (status == READY && setting->change.valid & PERMISSIONS)
        status = check_handles_opened(request, request->inode);
    if (status == READY)
        status = check_not_recovering(request);
    if (status == READY)
        status = request->handle ? check_open_fid(request, request->handle, &setting->fid)
                                 : fid_lookup(request, request->inode, &setting->fid);
    if (status == READY)
        status = check_turn(request);
    if (status == READY)
        status = check_late_errors(request);
    if (status != READY)
        return status;
    if (setting->change.valid)
        steps_add(request, P9_TSETATTR, setting->fid)->setattr = setting->change;
    steps_add_getattr(request, setting->fid);
    return steps_send_change(request, finish_setattr);
}

static void end_setattr(struct request *request, int error)
{
    struct setting *setting = (struct setting *)request;

    pipeline_leave(request);
    if (error && setting->is_deferred)
        late_error_record_change(request->fs, "setting attributes of", request->inode,
                                 &setting->last_name, error);
    inode_release(&request->fs->cache, setting->last_name.parent);
}

static struct permit_key key_of(const struct setting *setting)
{
    const struct request *request = &setting->request;
    const struct p9_tsetattr *change = &setting->change;
    struct permit_key key =
        permit_key_of(&request->caller, request->inode, MAY_SETATTR, change->valid);

    if (change->valid & FOR_OWNER_ONLY)
        key.mode &= S_IFMT;
    key.new_uid = change->valid & P9_SETATTR_UID ? change->uid : 0;
    key.new_gid = change->valid & P9_SETATTR_GID ? change->gid : 0;
    return key;
}

/* What the server does to a file's setuid and setgid bits cannot be predicted. */
static bool is_sure_to_succeed(const struct setting *setting, enum pipeline_role role)
{
    const struct request *request = &setting->request;
    const struct p9_attributes *known = &request->inode->attributes;
    const struct p9_tsetattr *change = &setting->change;
    uint32_t modes = known->mode | (change->valid & P9_SETATTR_MODE ? change->mode : 0);

    if (!setting->has_key || (S_ISREG(known->mode) && modes & (S_ISUID | S_ISGID)))
        return false;
    if (!(change->valid & P9_SETATTR_SIZE))
        return permit_find(&request->fs->permits, &setting->key);
    if (role == SHORTENS_FILE && pipeline_last_on_others(request->fs, request->inode))
        return false;
    return request->handle && handle_is_usable(request->handle) && change->size <= known->size &&
           !(change->valid & FOR_OWNER_ONLY) && !(request->handle->flags & P9_OPEN_APPEND);
}

static enum pipeline_role role_of(const struct inode *inode, const struct p9_tsetattr *change)
{
    if (change->valid & P9_SETATTR_SIZE)
        return change->size < inode->attributes.size ? SHORTENS_FILE : OVERWRITES_FILE;
    if (change->valid & P9_SETATTR_MODE &&
        !(change->mode & (inode_is_directory(inode) ? S_IXUSR : S_IRUSR)))
        return HIDES_CONTENT;
    return change->valid & PERMISSIONS ? SETS_PERMISSIONS : SETS_TIMES;
}

static void enter_pipeline(struct setting *setting)
{
    struct request *request = &setting->request;
    struct fs *fs = request->fs;
    enum pipeline_role role = role_of(request->inode, &setting->change);

    setting->key = key_of(setting);
    setting->has_key = cache_is_vouched(request->inode, request->arrival.time);
    setting->is_deferred = pipeline_may_defer(fs, request->arrival.time) &&
                           is_sure_to_succeed(setting, role) && !lost_lock_forbids(request);
    pipeline_enter(request, role, NULL, NULL);
    if (!setting->is_deferred)
        return;
    steps_caller(request);
    late_error_hold_name(fs, request->inode, &setting->last_name);
    cache_predict_setattr(&fs->cache, request->inode, &setting->change);
    answer_attributes_until(request, ANSWER_ATTRIBUTES,
                            cache_tell_new_attributes(&fs->cache, request->inode));
}

void op_setattr(const struct call *call, struct inode *inode, struct handle *handle,
                const struct p9_tsetattr *change)
{
    static const struct request_kind kind = {.size = sizeof(struct setting),
                                             .start = start_setattr,
                                             .ended = end_setattr,
                                             .changes = true};
    const struct fs_settings *settings = call->fs->settings;

    if (replay_takes_setattr(call, inode))
        return;
    struct setting *setting = request_new(call, &kind, inode);
    if (!setting)
        return;
    if (handle && !inode_is_directory(inode))
        setting->request.handle = handle_hold(handle);
    setting->change = *change;
    setting->change.uid = owner_map_uid(&call->fs->owners, change->uid);
    setting->change.gid = owner_map_gid(&call->fs->owners, change->gid);
    /* To give a file to the owner that uid= and gid= show for it changes nothing. */
    if (change->uid == settings->uid)
        setting->change.valid &= ~(uint32_t)P9_SETATTR_UID;
    if (change->gid == settings->gid)
        setting->change.valid &= ~(uint32_t)P9_SETATTR_GID;
    if (fs_pipelines(call->fs))
        enter_pipeline(setting);
    request_start(&setting->request);
}
