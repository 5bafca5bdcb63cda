/* MKNOD, MKDIR, SYMLINK and LINK. See new_name.h. */
#include "client/fs/core/pipeline.h"
#include "client/fs/events/answers.h"
#include "client/fs/ops/names/deferred_make.h"
#include "client/fs/ops/names/new_name.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/late_error.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/sysmacros.h>

struct making {
    struct new_name new_name;
    uint8_t type; /* of the message that does it */
    dev_t device;
    char *link_target;
};

static int finish_make(struct request *request, int error)
{
    struct new_name *new_name = (struct new_name *)request;
    struct cache_entry entry;

    if (request->source)
        cache_note_change(&request->fs->cache, request->source);
    error = new_name_note_result(new_name, error, &entry);
    if (!error)
        answer_entry(request, &entry, new_name->fid);
    return error;
}

static bool is_as_asked(const struct making *making, const struct p9_attributes *found)
{
    const struct request *request = &making->new_name.request;
    const struct p9_message *link = steps_reply(request, P9_TREADLINK);
    bool is_device = S_ISCHR(found->mode) || S_ISBLK(found->mode);

    switch (making->type) {
    case P9_TLINK:
        return inode_is(request->source, found);
    case P9_TSYMLINK:
        return link && p9_string_is(link->target, making->link_target);
    case P9_TMKDIR:
        return new_name_has_mode(&making->new_name, found) && found->nlink <= 2;
    default:
        return new_name_has_mode(&making->new_name, found) && found->nlink == 1 &&
               found->size == 0 && (!is_device || found->rdev == making->device);
    }
}

static int finish_resolving_doubt(struct request *request, int error)
{
    struct making *making = (struct making *)request;
    const struct p9_attributes *found = steps_attributes(request, making->new_name.fid);

    if (found && is_as_asked(making, found))
        return finish_make(request, 0);
    cache_note_entries(&request->fs->cache, request->inode, NULL, request->ticket);
    if (error != -ENOENT)
        return -EIO;
    request->in_doubt = false;
    return RESTART;
}

static int resolve_doubt(struct making *making)
{
    struct new_name *new_name = &making->new_name;
    struct request *request = &new_name->request;
    int status = new_name_add_lookup(new_name);

    if (status != READY)
        return status;
    if (making->type == P9_TSYMLINK)
        steps_add(request, P9_TREADLINK, new_name->fid);
    return steps_send(request, finish_resolving_doubt);
}

static struct p9_tcreate describe(const struct making *making)
{
    struct p9_tcreate create = new_name_describe(&making->new_name);

    create.target = p9_string_of(making->link_target ? making->link_target : "");
    if (making->type == P9_TMKNOD)
        create.mode |= making->new_name.mode & S_IFMT;
    create.major = major(making->device);
    create.minor = minor(making->device);
    return create;
}

/* As for a rename: see moving.c. git publishes its objects by link(2). */
static int check_late_error(struct request *request)
{
    struct fs *fs = request->fs;
    int error = request->source->late_error;

    if (!error || !fs_is_relaxed(fs))
        return READY;
    log_limited(&fs->log_limit, "refused to link %s, as a write was lost: %s",
                inode_label(request->source), strerror(-error));
    return late_error_tell(fs, error);
}

static int start_make(struct request *request)
{
    struct making *making = (struct making *)request;
    struct new_name *new_name = &making->new_name;
    struct fid *source = NULL;

    new_name->directory_fid = NULL;
    if (request->in_doubt)
        return resolve_doubt(making);
    int status = check_writes(request, request->source);
    if (status == READY && request->source)
        status = fid_lookup(request, request->source, &source);
    if (status == READY)
        status = new_name_check(new_name);
    if (status == READY && request->source)
        status = check_late_error(request);
    if (status != READY)
        return status;

    steps_add_watch(request, request->inode, new_name->directory_fid);
    struct p9_message *step = steps_add(request, making->type, new_name->directory_fid);
    if (source)
        step->link = (struct p9_tlink){source->number, p9_string_of(new_name->name)};
    else
        step->create = describe(making);
    new_name->fid = steps_add_walk(request, new_name->directory_fid, new_name->name);
    if (making->type == P9_TMKDIR) {
        new_name->watch_cookie = cache_new_watch_alias(&request->fs->cache);
        new_name_add_directory_steps(new_name);
    } else {
        steps_add_getattr(request, new_name->fid);
        steps_add_directory_refresh(request, new_name->directory_fid);
    }
    new_name_add_barrier(new_name);
    return steps_send_change(request, finish_make);
}

static void end_make(struct request *request, int error)
{
    new_name_end(request, error);
    free(((struct making *)request)->link_target);
}

static struct making *new_making(const struct call *call, struct inode *parent, const char *name,
                                 uint8_t type, struct new_file file)
{
    static const struct request_kind kind = {.size = sizeof(struct making),
                                             .start = start_make,
                                             .ended = end_make,
                                             .changes = true,
                                             .only_once = true};

    if (replay_takes_creation(call, parent, name, ANSWER_ENTRY))
        return NULL;
    if ((type == P9_TMKDIR || type == P9_TSYMLINK) && deferred_make(call, parent, name, file))
        return NULL;
    struct making *making = new_name_request(call, &kind, parent, name, file.mode);
    if (making)
        making->type = type;
    return making;
}

void op_mknod(const struct call *call, struct inode *parent, const char *name, mode_t mode,
              dev_t device)
{
    struct making *making =
        new_making(call, parent, name, P9_TMKNOD, (struct new_file){.mode = mode});

    if (!making)
        return;
    making->device = device;
    new_name_start(&making->new_name);
}

void op_mkdir(const struct call *call, struct inode *parent, const char *name, mode_t mode)
{
    struct making *making =
        new_making(call, parent, name, P9_TMKDIR, (struct new_file){.mode = mode | S_IFDIR});

    if (making)
        new_name_start(&making->new_name);
}

void op_symlink(const struct call *call, struct inode *parent, const char *name, const char *target)
{
    struct making *making = new_making(call, parent, name, P9_TSYMLINK,
                                       (struct new_file){S_IFLNK, .link_target = target});

    if (!making)
        return;
    making->link_target = strdup(target);
    if (making->link_target)
        new_name_start(&making->new_name);
    else
        request_refuse(&making->new_name.request, -ENOMEM);
}

void op_link(const struct call *call, struct inode *parent, const char *name, struct inode *source)
{
    struct making *making = new_making(call, parent, name, P9_TLINK, (struct new_file){0});

    if (!making)
        return;
    making->new_name.request.source = inode_hold(source);
    new_name_start(&making->new_name);
}
