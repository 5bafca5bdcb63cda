/* OPEN. With cache=auto every open goes to the server, which is what gives close-to-open
 * consistency. With cache=fast and cache=loose, one whose outcome is known gets a lazy handle: see
 * lazy_open.h. */
#include "client/fs/core/pipeline.h"
#include "client/fs/events/answers.h"
#include "client/fs/events/bystanders.h"
#include "client/fs/ops/open_answer.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/small_files.h"

#include <errno.h>

/* -ESTALE if the chain has reached another file than the inode's, the walk's error if it has
 * reached none, and else 0. */
static int confirm(struct opening *opening, int error)
{
    struct request *request = &opening->request;
    const struct p9_attributes *attributes = steps_attributes(request, opening->fid);

    if (request->walking)
        return fid_lookup_confirm(request, opening->fid, error);
    return attributes && !inode_is(request->inode, attributes) ? -ESTALE : 0;
}

/* A check that comes before the open is answered. */
static int check_settling(struct opening *opening)
{
    int status = check_file_not_replaying(&opening->request);

    if (status != READY)
        return status;
    opening->request.inode->settling_opens += !opening->is_settling;
    opening->is_settling = true;
    return READY;
}

static struct permit_key key_of(const struct opening *opening)
{
    const struct request *request = &opening->request;

    return permit_key_of(&request->caller, request->inode, MAY_OPEN, opening->flags & O_ACCMODE);
}

static int take_opened(struct opening *opening, const struct p9_message *opened)
{
    struct request *request = &opening->request;
    struct fs *fs = request->fs;
    const struct p9_message *read = steps_reply(request, P9_TREAD);
    const struct p9_message *statfs = steps_reply(request, P9_TSTATFS);

    opening->iounit = opened->opened.iounit;
    opening->traits = handle_traits_of(fs, request->inode, statfs);
    int status = open_answer_with(opening, steps_attributes(request, opening->fid),
                                  read ? &read->payload : NULL, request->ticket);
    if (statfs && !opening->is_append_only &&
        cache_is_vouched(request->inode, request->ticket.time)) {
        permit_grant(&fs->permits, (struct permit){.key = key_of(opening)});
        permit_withdraw_unless_safe(&fs->permits, opening->traits);
    }
    return status;
}

static int finish_open(struct request *request, int error)
{
    struct opening *opening = (struct opening *)request;
    const struct p9_message *opened = steps_reply(request, P9_TLOPEN);
    int confirmed = confirm(opening, error);

    if (confirmed)
        return confirmed;
    if (opened) {
        int status = check_settling(opening);
        return status == READY ? take_opened(opening, opened) : status;
    }
    /* The dialect appends write by write, and so leaves O_APPEND out unless the file insists. */
    if (error == -EPERM && opening->flags & O_APPEND && fs_has_dialect(request->fs) &&
        !opening->is_append_only) {
        opening->is_append_only = true;
        return RESTART;
    }
    return error;
}

/* A check that adds the steps which lead to `fid`.
 *
 * The first try goes by name, since a file that was put in this one's place just now must be the
 * one read. The VFS retries an open once after ESTALE. The retry opens by fid, so it cannot fail
 * the same way if the name has changed again, and it reaches a removed file that /proc leads to. */
static int add_walk(struct opening *opening)
{
    struct request *request = &opening->request;
    struct fid *path = NULL;

    if (!opening->is_retry)
        return fid_lookup_by_name(request, request->inode, &opening->fid);
    int status = fid_lookup(request, request->inode, &path);
    if (status != READY)
        return status;
    opening->fid = steps_add_walk(request, path, NULL);
    steps_add_getattr(request, opening->fid);
    return READY;
}

static uint32_t first_data_of(const struct opening *opening)
{
    struct fs *fs = opening->request.fs;
    const struct inode *inode = opening->request.inode;

    if (cache_has_pages(&fs->cache, inode, opening->request.arrival.time) || !fs_has_dialect(fs) ||
        !fs_caches(fs) || opening->flags & (O_ACCMODE | O_DIRECT) || inode->attributes.size == 0)
        return 0;
    return small_files_first_read(fs, inode);
}

/* What every lazy handle needs. The server's own open must not overtake a chmod. */
static bool may_be_lazy(const struct opening *opening)
{
    const struct request *request = &opening->request;
    const struct inode *inode = request->inode;
    const struct fs *fs = request->fs;

    return cache_is_vouched(inode, request->arrival.time) && inode->existence == INODE_EXISTS &&
           inode_dentry(inode) && LIST_EMPTY(&inode->locks) && !cache_size_may_be_wrong(inode) &&
           !opening->is_retry && !(opening->flags & (O_DIRECT | O_NOATIME)) &&
           fs->reconnector.state == RECONNECTOR_UP &&
           !pipeline_is_pending(fs, inode->pipelined.permissions) &&
           !pipeline_is_pending(fs, inode_dentry(inode)->parent->pipelined.permissions);
}

/* A program that the host is running would give ETXTBSY. */
static bool may_write_lazily(const struct opening *opening)
{
    const struct request *request = &opening->request;
    struct permit_key key = key_of(opening);

    return fs_pipelines(request->fs) && pipeline_may_defer(request->fs, request->arrival.time) &&
           !(request->inode->attributes.mode & (S_IXUSR | S_IXGRP | S_IXOTH)) &&
           permit_find(&request->fs->permits, &key);
}

static int answer_lazily(struct opening *opening)
{
    int status = check_settling(opening);

    return status == READY ? open_answer_alone(opening) : status;
}

static bool is_usable(const struct request *request, const struct small_file *file)
{
    const struct inode *inode = request->inode;

    return file->user == request->caller.uid && !cache_changed_since(inode, file->ticket) &&
           file->attributes.size == inode->attributes.size &&
           cache_has_data(&request->fs->cache, inode, file->ticket, request->arrival.time);
}

/* Returns a status, or RESTART if the server must be asked. */
static int open_fetched(struct opening *opening)
{
    struct request *request = &opening->request;
    struct small_file *file = request->inode->fetched;

    if (!opening->was_noted)
        small_files_note_open(request);
    opening->was_noted = true;
    if (!file)
        return RESTART;
    if (file->is_in_flight)
        return request_wait(request, &request->inode->waiters);
    if (!is_usable(request, file)) {
        small_files_drop(request->fs, file, false);
        return RESTART;
    }
    int status = check_settling(opening);
    if (status != READY)
        return status;
    opening->first_data = file->asked_for;
    status = open_answer_with(opening, &file->attributes, &file->data, file->ticket);
    small_files_drop(request->fs, file, true);
    return status;
}

/* Likewise. */
static int open_alone(struct opening *opening)
{
    struct request *request = &opening->request;

    if (!may_be_lazy(opening))
        return RESTART;
    if (opening->flags & O_ACCMODE)
        return may_write_lazily(opening) ? answer_lazily(opening) : RESTART;
    if (cache_is_ahead(request->inode))
        return RESTART;
    if (cache_may_reread(request->inode, request->caller.uid, request->arrival.time))
        return answer_lazily(opening);
    return open_fetched(opening);
}

static int start_open(struct request *request)
{
    struct opening *opening = (struct opening *)request;

    opening->fid = NULL;
    opening->traits = (struct host_traits){0};
    /* The kernel may have come by the name of a deferred rename that failed. No notice can take
     * that back while fsync(2) has the directory locked, but after ESTALE the kernel asks again. */
    if (request->inode->late_error && fs_pipelines(request->fs) && !opening->is_retry)
        return -ESTALE;
    int status = open_alone(opening);
    if (status != RESTART)
        return status;
    status = check_writes(request, request->inode);
    if (status == READY)
        status = add_walk(opening);
    if (status != READY)
        return status;
    opening->first_data = first_data_of(opening);
    steps_add(request, P9_TLOPEN, opening->fid)->open_flags = opening_wire_flags(opening);
    steps_add_statfs_for_open(request, opening->fid, opening->flags);
    if (opening->first_data)
        steps_add(request, P9_TREAD, opening->fid)->io.count = opening->first_data;
    return steps_send(request, finish_open);
}

static void end_open(struct request *request, int error)
{
    (void)error;
    if (((struct opening *)request)->is_settling)
        replay_end_settling(request->fs, request->inode);
}

void op_open(const struct call *call, struct inode *inode, int flags)
{
    static const struct request_kind kind = {
        .size = sizeof(struct opening), .start = start_open, .ended = end_open};

    if (replay_takes_open(call))
        return;
    struct opening *opening = request_new(call, &kind, inode);
    if (!opening)
        return;
    struct request *request = &opening->request;
    opening->is_retry =
        open_retry_take(&call->fs->open_retries, call->pid, request->arrival.time, inode);
    request->is_first_open = !opening->is_retry;
    opening->flags = flags;
    request_start(request);
}
