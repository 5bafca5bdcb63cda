/* CREATE and TMPFILE: open(2) with O_CREAT or O_TMPFILE. See new_name.h. */
#include "client/fs/core/pipeline.h"
#include "client/fs/events/answers.h"
#include "client/fs/ops/names/deferred_make.h"
#include "client/fs/ops/names/new_name.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>
#include <linux/xattr.h>

struct creating {
    struct new_name new_name;
    int flags;
    bool name_is_taken; /* since the kernel looked, and that file is to be opened instead */
};

/* Whether the open would as gladly take a file that is there. */
static bool takes_existing(const struct creating *creating)
{
    return !(creating->flags & O_EXCL);
}

/* `opened` is the reply that opened the file. If that is NULL the handle opens it at its first use:
 * see recovery.h. */
static int answer_create(struct creating *creating, const struct cache_entry *entry,
                         const struct p9_message *opened)
{
    struct request *request = &creating->new_name.request;
    struct fs *fs = request->fs;
    struct handle *handle = handle_new(fs, &request->caller, entry->inode,
                                       opened ? creating->new_name.fid : NULL, creating->flags);

    if (handle) {
        handle->iounit = opened ? opened->opened.iounit : 0;
        handle->traits = handle_traits_of(fs, entry->inode, steps_reply(request, P9_TSTATFS));
        if (handle_is_writable(handle))
            permit_withdraw_unless_safe(&fs->permits, handle->traits);
        if (entry->inode->attributes.size == 0 && handle_is_writable(handle))
            cache_fill_no_capability(entry->inode);
        struct answer answer = {
            ANSWER_CREATE,
            .create = {describe_entry(fs, entry), {handle, .direct_io = handle->is_direct}}};
        if (request_answer(request, &answer))
            return DONE;
    }
    handle_release(fs, handle);
    inode_forget(&fs->cache, entry->inode, 1);
    return -ENOMEM;
}

/* For any chain that has made or opened the file, or has tried to. */
static int finish_create(struct request *request, int error)
{
    struct creating *creating = (struct creating *)request;
    const struct p9_attributes *found = steps_attributes(request, creating->new_name.fid);
    const struct p9_message *created = steps_reply(request, P9_TLCREATE);
    struct cache_entry entry;

    if (found && !S_ISREG(found->mode))
        return -ESTALE;
    if (error == -EEXIST && takes_existing(creating)) {
        pipeline_leave(request);
        cache_note_entries(&request->fs->cache, request->inode, NULL, request->ticket);
        creating->name_is_taken = true;
        return RESTART;
    }
    error = new_name_note_result(&creating->new_name, error, &entry);
    if (!error)
        return answer_create(creating, &entry, created ? created : steps_reply(request, P9_TLOPEN));
    /* ESTALE has the kernel look the name up again, and open what it finds. */
    return (error == -ELOOP || error == -EISDIR) && takes_existing(creating) ? -ESTALE : error;
}

/* The kernel's check of a file without an ACL, with fs.protected_regular set. False also where
 * the result depends on groups that only the kernel knows. */
static bool may_open(struct creating *creating, const struct p9_attributes *found)
{
    struct request *request = &creating->new_name.request;
    const struct fs *fs = request->fs;
    uint32_t uid = owner_map_shown_uid(&fs->owners, fs->settings, found->uid);
    uint32_t gid = owner_map_shown_gid(&fs->owners, fs->settings, found->gid);
    int access = creating->flags & O_ACCMODE;
    mode_t needed = (access != O_WRONLY ? S_IROTH : 0) |
                    (access != O_RDONLY || creating->flags & O_TRUNC ? S_IWOTH : 0);

    if (request->caller.uid != uid && request->inode->attributes.mode & S_ISVTX)
        return false;
    if (request->caller.uid == 0)
        return true;
    if (request->caller.uid == uid)
        return (found->mode >> 6 & needed) == needed;
    bool group_may = (found->mode >> 3 & needed) == needed;
    bool others_may = (found->mode & needed) == needed;
    enum membership membership = steps_caller_membership(request, gid);
    if (membership == MAYBE_A_MEMBER)
        return group_may && others_may;
    return membership == A_MEMBER ? group_may : others_may;
}

static int finish_checking_existing(struct request *request, int error)
{
    struct creating *creating = (struct creating *)request;
    const struct fid *fid = creating->new_name.fid;
    const struct p9_attributes *found = steps_attributes(request, fid);
    int flags = creating->flags;

    creating->name_is_taken = false;
    if (!found)
        return error == -ENOENT ? RESTART : error;
    bool acl_may_apply = error != -ENODATA && error != -EOPNOTSUPP && request->caller.uid != 0;
    if (!S_ISREG(found->mode) || acl_may_apply || !may_open(creating, found))
        return -ESTALE; /* for the kernel to decide */
    steps_clear(request);
    steps_add(request, P9_TLOPEN, fid)->open_flags =
        handle_wire_flags(request->fs, flags) | (flags & O_TRUNC ? P9_OPEN_TRUNCATE : 0);
    steps_add_getattr(request, fid);
    steps_add_statfs_for_open(request, fid, flags);
    return steps_send(request, finish_create);
}

/* Another has made the file since the kernel's lookup. Leaving that to the kernel takes an ESTALE,
 * which it retries only once, while the host may make and remove the name any number of times. */
static int open_existing(struct new_name *new_name)
{
    struct request *request = &new_name->request;
    int status = fid_lookup_name(request, request->inode, new_name->name, &new_name->fid);

    if (status != READY)
        return status;
    const struct fid *acl = steps_new_fid(request);
    steps_add(request, P9_TXATTRWALK, new_name->fid)->xattr = (struct p9_txattr){
        .newfid = acl->number, .name = p9_string_of(XATTR_NAME_POSIX_ACL_ACCESS)};
    return steps_send(request, finish_checking_existing);
}

static bool is_as_asked(const struct creating *creating, const struct p9_attributes *found)
{
    const struct request *request = &creating->new_name.request;

    /* The kernel does not check a new file's mode, so the file must be the caller's. */
    if (request->fs->settings->shared && takes_existing(creating) &&
        found->uid != owner_map_uid(&request->fs->owners, request->caller.uid))
        return false;
    return new_name_has_mode(&creating->new_name, found) && found->nlink == 1 && found->size == 0;
}

static int finish_resolving_doubt(struct request *request, int error)
{
    struct creating *creating = (struct creating *)request;
    const struct p9_attributes *found = steps_attributes(request, creating->new_name.fid);
    bool is_ours = found && is_as_asked(creating, found);

    if (is_ours && (!error || error == -EACCES))
        return finish_create(request, 0);
    cache_note_entries(&request->fs->cache, request->inode, NULL, request->ticket);
    if (error == -ENOENT || (found && !is_ours && takes_existing(creating))) {
        request->in_doubt = false;
        return RESTART;
    }
    return is_ours ? -ESTALE : -EIO;
}

static int resolve_doubt(struct creating *creating)
{
    struct new_name *new_name = &creating->new_name;
    struct request *request = &new_name->request;
    int status = new_name_add_lookup(new_name);

    if (status != READY)
        return status;
    steps_add(request, P9_TLOPEN, new_name->fid)->open_flags =
        handle_wire_flags(request->fs, creating->flags);
    return steps_send(request, finish_resolving_doubt);
}

/* The kernel has checked only the directory, so with several users no existing file is opened. */
static uint32_t wire_flags(const struct creating *creating)
{
    const struct fs *fs = creating->new_name.request.fs;
    int flags = creating->flags;

    return handle_wire_flags(fs, flags) | P9_OPEN_CREATE |
           (flags & O_EXCL || fs->settings->shared ? P9_OPEN_EXCLUSIVE : 0) |
           (flags & O_TRUNC ? P9_OPEN_TRUNCATE : 0);
}

/* Tlcreate and Ttmpfile turn a clone of the directory's fid into the open file. */
static void add_creation(struct creating *creating, uint8_t type, uint32_t flags)
{
    struct new_name *new_name = &creating->new_name;
    struct request *request = &new_name->request;

    new_name->fid = steps_add_walk(request, new_name->directory_fid, NULL);
    struct p9_message *step = steps_add(request, type, new_name->fid);
    step->create = new_name_describe(new_name);
    step->create.flags = flags;
    steps_add_getattr(request, new_name->fid);
}

static int start_create(struct request *request)
{
    struct creating *creating = (struct creating *)request;
    struct new_name *new_name = &creating->new_name;

    new_name->directory_fid = NULL;
    if (request->in_doubt)
        return resolve_doubt(creating);
    if (creating->name_is_taken)
        return open_existing(new_name);
    int status = new_name_check(new_name);
    if (status != READY)
        return status;
    steps_add_watch(request, request->inode, new_name->directory_fid);
    add_creation(creating, P9_TLCREATE, wire_flags(creating));
    steps_add_directory_refresh(request, new_name->directory_fid);
    steps_add_statfs_for_open(request, new_name->fid, creating->flags);
    if (creating->flags & O_EXCL)
        new_name_add_barrier(new_name);
    return steps_send_change(request, finish_create);
}

void op_create(const struct call *call, struct inode *parent, const char *name, mode_t mode,
               int flags)
{
    static const struct request_kind kind = {.size = sizeof(struct creating),
                                             .start = start_create,
                                             .ended = new_name_end,
                                             .changes = true,
                                             .only_once = true};

    if (replay_takes_creation(call, parent, name, ANSWER_CREATE) ||
        deferred_make(call, parent, name,
                      (struct new_file){.mode = mode | S_IFREG, .flags = flags}))
        return;
    struct creating *creating = new_name_request(call, &kind, parent, name, mode | S_IFREG);
    if (!creating)
        return;
    struct request *request = &creating->new_name.request;
    creating->flags = flags;
    open_retry_take(&call->fs->open_retries, call->pid, request->arrival.time, parent);
    request->is_first_open = true;
    new_name_start(&creating->new_name);
}

static int finish_tmpfile(struct request *request, int error)
{
    struct creating *creating = (struct creating *)request;
    const struct p9_attributes *found = steps_attributes(request, creating->new_name.fid);
    struct cache_entry entry;

    if (!found)
        return error;
    if (!S_ISREG(found->mode))
        return -EIO;
    error = cache_note_created(&request->fs->cache, request->inode, NULL, found, request->ticket,
                               &entry);
    return error ? error : answer_create(creating, &entry, steps_reply(request, P9_TTMPFILE));
}

/* A file without a name goes with its connection, so this is safe to repeat. */
static int start_tmpfile(struct request *request)
{
    struct creating *creating = (struct creating *)request;
    struct new_name *new_name = &creating->new_name;
    int status = fid_lookup(request, request->inode, &new_name->directory_fid);

    if (status != READY)
        return status;
    if (!fs_has_feature(request->fs, P9_FEATURE_TMPFILE))
        return -EOPNOTSUPP;
    add_creation(creating, P9_TTMPFILE, handle_wire_flags(request->fs, creating->flags));
    steps_add_statfs_for_open(request, new_name->fid, creating->flags);
    return steps_send(request, finish_tmpfile);
}

void op_tmpfile(const struct call *call, struct inode *parent, mode_t mode, int flags)
{
    static const struct request_kind kind = {.size = sizeof(struct creating),
                                             .start = start_tmpfile};
    struct creating *creating = new_name_request(call, &kind, parent, "", mode | S_IFREG);

    if (!creating)
        return;
    creating->flags = flags;
    request_start(&creating->new_name.request);
}
