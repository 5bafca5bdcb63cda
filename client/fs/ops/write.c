/* WRITE.
 *
 * A deferred write (write-behind) is sent at once like any other, but the kernel is told of success
 * before the reply, while the bytes in flight stay within the window. Shells ignore errors from
 * close, so a write that is at all likely to fail is not deferred.
 *
 * A small write may go in a chain with a Tgetattr, since an fstat often follows. */
#include "client/fs/core/pipeline.h"
#include "client/fs/ops/append_doubt.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lock_stamp.h"
#include "client/fs/services/lost_lock.h"
#include "client/fs/services/recovery.h"

#include <errno.h>

#define LARGEST_IN_CHAIN (32 * KIB)

struct writing {
    struct request request;
    uint64_t offset;
    size_t size;
    /* The data is either in the call's pages, or at `data` in `buffer`. Both are held. */
    struct scatter_position pages;
    const char *data;
    struct buffer *buffer;
    bool appends, from_mapping, may_defer;
    struct last_name last_name;
    size_t charge;           /* against the window; nonzero once it is deferred */
    uint64_t floor;          /* where it starts, or for an append the file's size before it */
    uint64_t last_overwrite; /* the file's mark in the pipeline, as this write found it */

    bool knows_floor;   /* so an append can be found again after a loss: see append_doubt.h */
    bool goes_in_chain; /* then the data is in `buffer` */
    size_t done;        /* by earlier chains */
    struct fid *fid;
};

static int start_write(struct request *request);

/* NULL for the other requests that count among an inode's writes. */
static struct writing *as_writing(struct request *request)
{
    return request->kind->start == start_write ? (struct writing *)request : NULL;
}

static void acknowledge(struct writing *writing, size_t count)
{
    if (request_answer(&writing->request, &(struct answer){ANSWER_WRITTEN, .size = count}))
        cache_tell_write(writing->request.inode, writing->offset + count);
}

static bool is_likely_to_fail(const struct request *request)
{
    return request->handle->traits.is_nearly_full || !handle_is_usable(request->handle) ||
           !pipeline_may_defer(request->fs, request->arrival.time) || lost_lock_forbids(request);
}

static void defer_if_room(struct writing *writing)
{
    struct request *request = &writing->request;
    struct fs *fs = request->fs;
    struct scatter *pages = writing->pages.scatter;
    size_t charge = MAX(pages ? pages->size : writing->size, WINDOW_LEAST_CHARGE);

    if (!writing->may_defer || !request->token || request->interrupted ||
        is_likely_to_fail(request) ||
        fs->deferred_bytes + charge > rpc_window(fs_session(fs)->rpc, WINDOW_WRITES))
        return;
    if (pages && !scatter_detach(pages, &fs->buffers))
        return;
    writing->charge = charge;
    late_error_hold_name(fs, request->inode, &writing->last_name);
    fs->deferred_bytes += charge;
    request->deferred_sequence = fs_ticket(fs).sequence;
    TAILQ_INSERT_TAIL(&fs->deferred_writes, request, deferred_link);
    cache_note_growth(request->inode, writing->floor + writing->size);
    acknowledge(writing, writing->size);
}

static int check_overlapping_writes(struct writing *writing)
{
    struct request *request = &writing->request;

    /* A Tordered runs alone. */
    if (writing->goes_in_chain && request_is_pipelined(request))
        return READY;
    for (struct request *other = TAILQ_FIRST(&request->inode->writes); other != request;
         other = TAILQ_NEXT(other, write_link)) {
        const struct writing *earlier = as_writing(other);
        if (earlier && earlier->goes_in_chain && request_is_pipelined(other))
            continue;
        if (!earlier || earlier->appends || writing->appends ||
            (earlier->offset < writing->offset + writing->size &&
             writing->offset < earlier->offset + earlier->size))
            return request_wait(request, &request->inode->waiters);
    }
    return READY;
}

/* Before Linux 6.6 the kernel keeps its cached pages over a direct_io write. Once it had raised
 * i_size, a reader would take the zeros at the end of the last page for what was appended. */
static bool leaves_stale_pages(const struct writing *writing)
{
    const struct request *request = &writing->request;

    return request->handle->is_direct && !writing->from_mapping &&
           !request->fs->kernel.can_map_direct && fs_caches(request->fs) &&
           (!request_is_pipelined(request) || cache_may_have_pages(request->inode));
}

static int finish_dropping_pages(struct request *request, int error)
{
    acknowledge((struct writing *)request, request->io.moved);
    return error;
}

/* A read that waits for this write holds a page's lock, so the write must stand aside first. */
static int drop_stale_pages(struct request *request)
{
    request->has_taken_effect = true;
    request_leave_writes(request);
    pipeline_leave(request);
    cache_note_write(&request->fs->cache, request->inode);
    cache_drop_data(&request->fs->cache, request->inode);
    return request_await_notices(request, false, finish_dropping_pages);
}

/* The kernel's offset for an append is only the size that it last heard of. */
static uint64_t start_of(const struct writing *writing)
{
    const struct request *request = &writing->request;
    bool is_at_floor = writing->appends && !writing->goes_in_chain &&
                       request_is_pipelined(request) &&
                       cache_is_vouched(request->inode, request->arrival.time);

    return is_at_floor ? writing->floor : writing->offset;
}

static int finish_write(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    size_t moved = request->io.moved;

    if (moved > 0) {
        request->inode->unsynced = request->handle->unflushed = true;
        if (!writing->charge)
            cache_note_growth(request->inode, start_of(writing) + moved);
        lock_stamp_note_write(request, SAMPLE_ACKNOWLEDGED);
    }
    if (error && error != -EINTR)
        request->fs->write_refused_at = clock_now();
    if (moved > 0 && leaves_stale_pages(writing))
        return drop_stale_pages(request);
    /* The kernel does not continue a short write of a mapping's pages. */
    if (moved > 0 && (!error || !writing->from_mapping))
        acknowledge(writing, moved);
    return error;
}

/* The file had that size after this append, which the next cannot have come before, unless it
 * follows a truncation. */
static void raise_next_floor(struct request *request, uint64_t size)
{
    struct request *next = TAILQ_NEXT(request, write_link);

    if (next && as_writing(next) && as_writing(next)->appends &&
        as_writing(next)->last_overwrite < request->pipelined.sequence)
        as_writing(next)->floor = size;
}

/* For a write in a chain, of which `count` more bytes are in the file. */
static int advance(struct writing *writing, size_t count, int error)
{
    writing->done += count;
    if (!error && writing->done < writing->size)
        return RESTART;
    writing->request.io.moved = writing->done;
    return finish_write(&writing->request, error);
}

static int finish_chain(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    const struct p9_message *written = steps_reply(request, request->io.type);
    const struct p9_attributes *after = steps_attributes(request, writing->fid);

    if (!written || written->count == 0)
        return advance(writing, 0, error ? error : -EIO);
    request->in_doubt = false;
    if (writing->appends && after) {
        writing->floor = after->size;
        raise_next_floor(request, after->size);
    }
    return advance(writing, written->count, 0);
}

static struct p9_payload rest_of(const struct writing *writing)
{
    return (struct p9_payload){writing->data + writing->done,
                               (uint32_t)(writing->size - writing->done)};
}

static int send_chain(struct writing *writing)
{
    struct request *request = &writing->request;
    struct p9_message *step = steps_add(request, request->io.type, writing->fid);

    step->io.offset = writing->offset + writing->done;
    step->payload = rest_of(writing);
    step->payload.count = MIN(step->payload.count, chain_data_room(fs_session(request->fs)));
    steps_add_getattr(request, writing->fid);
    return steps_send_change(request, finish_chain);
}

static int refuse_append_in_doubt(struct request *request)
{
    log_limited(&request->fs->log_limit, "an append to %s is in doubt: the connection ended",
                inode_label(request->inode));
    return -EIO;
}

/* A creation in doubt knows its file by the first write, which must therefore outlast it. */
static int give_up_append(struct request *request)
{
    int status = check_pipeline(request, request->inode->pipelined.creation);

    return status == READY ? refuse_append_in_doubt(request) : status;
}

static int finish_resolving_doubt(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    struct append_finding finding = append_doubt_judge(request, writing->floor, rest_of(writing));

    (void)error;
    if (finding.verdict == APPEND_UNKNOWN)
        return refuse_append_in_doubt(request);
    request->in_doubt = false;
    if (finding.verdict == APPEND_NONE_DONE) {
        for (struct request *later = request; later; later = TAILQ_NEXT(later, write_link))
            later->in_doubt &= later->pipelined.role != APPENDS_TO_FILE;
    }
    if (finding.verdict != APPEND_DONE)
        return RESTART;
    writing->floor = finding.end;
    raise_next_floor(request, finding.end);
    return advance(writing, finding.count, 0);
}

static int start_write(struct request *request)
{
    struct writing *writing = (struct writing *)request;
    bool is_append_in_doubt = writing->appends && request->in_doubt;

    if (is_append_in_doubt && !writing->knows_floor)
        return give_up_append(request);
    int status = check_overlapping_writes(writing);
    if (status == READY)
        status = check_open_fid(request, request->handle, &writing->fid);
    if (status == READY)
        status = check_turn(request);
    if (status == READY && !writing->from_mapping)
        status = check_setid_cleared(request, writing->fid);
    if (status != READY)
        return status;
    bool is_tappend = writing->appends && fs_has_dialect(request->fs);
    request->io = (struct split_io){.type = is_tappend ? P9_TAPPEND : P9_TWRITE,
                                    .fid = writing->fid->number,
                                    .iounit = request->handle->iounit,
                                    .offset = writing->offset,
                                    .data = unconst(writing->data),
                                    .pages = writing->pages,
                                    .length = writing->size,
                                    .in_order = writing->appends};
    if (is_append_in_doubt) {
        append_doubt_add_steps(request, writing->fid, writing->floor);
        return steps_send(request, finish_resolving_doubt);
    }
    return writing->goes_in_chain ? send_chain(writing) : steps_send_io(request, finish_write);
}

static void note_lost_write(struct request *request)
{
    lock_stamp_note_write(request, SAMPLE_IN_DOUBT);
}

/* Outside the pipeline, another change of ours may have come between the write and its Tgetattr. */
static void note_end(struct writing *writing, int error)
{
    struct request *request = &writing->request;
    struct cache *cache = &request->fs->cache;
    struct inode *inode = request->inode;
    const struct p9_attributes *after = error ? NULL : steps_attributes(request, writing->fid);
    bool is_newest = request_is_pipelined(request) || !cache_changed_since(inode, request->ticket);

    if (request->write_role != NOT_A_WRITE)
        request_leave_writes(request);
    pipeline_leave(request);
    cache_note_write(cache, inode);
    /* The file may have grown, so its known size is no floor for the next append. */
    if (error && request->in_doubt && fs_is_relaxed(request->fs))
        cache_drop_attributes(cache, inode);
    if (after && is_newest && inode_is(inode, after))
        cache_fill_attributes(cache, inode, after, cache_renew(cache, inode, request->ticket));
}

static void end_write(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    struct fs *fs = request->fs;
    struct request *other;

    buffer_release(writing->buffer);
    scatter_release(writing->pages.scatter);
    note_end(writing, error);
    /* No program is waiting for the result of a deferred write, or of a mapping's pages. */
    if (error && (writing->charge || writing->from_mapping))
        late_error_record_change(fs, "a write to", request->inode, &writing->last_name, error);
    inode_release(&fs->cache, writing->last_name.parent);
    if (!writing->charge)
        return;
    fs->deferred_bytes -= writing->charge;
    TAILQ_REMOVE(&fs->deferred_writes, request, deferred_link);
    if (error) {
        request->handle->write_error = error;
        return;
    }
    /* Those that wait for room are the latest. */
    TAILQ_FOREACH_REVERSE (other, &request->inode->writes, request_queue, write_link) {
        if (as_writing(other) && as_writing(other)->charge)
            break;
        if (as_writing(other))
            defer_if_room(as_writing(other));
    }
}

/* The error, if any, that a write gets without being tried. */
static int take_refusal(struct fs *fs, struct handle *handle, const struct write_arguments *write)
{
    int error = handle->write_error;

    if (error && !write->from_mapping) {
        handle->write_error = 0;
        return late_error_tell(fs, error);
    }
    /* Under the dialect only an append-only file has that flag: see open.c. */
    bool is_append_only = handle->flags & P9_OPEN_APPEND && fs_has_dialect(fs);
    return is_append_only && (write->from_mapping || !(write->flags & O_APPEND)) ? -EPERM : 0;
}

/* With cache=auto, only the write that may be all of a small file is worth the copy. */
static bool suits_a_chain(const struct writing *writing)
{
    const struct request *request = &writing->request;
    const struct fs *fs = request->fs;
    bool is_first = request->inode->attributes.size == 0 && TAILQ_EMPTY(&request->inode->writes) &&
                    !writing->appends && fs_has_dialect(fs) &&
                    cache_mode_is_coherent(fs->settings->cache);

    return writing->size > 0 && writing->size <= LARGEST_IN_CHAIN &&
           (fs_pipelines(fs) || is_first) &&
           writing->size <= chain_data_room(&fs->reconnector.session);
}

static bool keep_data(struct writing *writing, const struct call *call, const char *data)
{
    struct fs *fs = call->fs;

    if (!call->pages.scatter) {
        writing->data = data;
        writing->buffer = fs->frontend->ops->keep_data(fs->frontend, &writing->data, writing->size);
        return writing->buffer;
    }
    if (!writing->goes_in_chain) {
        writing->pages = call->pages;
        return scatter_hold(call->pages.scatter);
    }
    writing->buffer = buffer_get(&fs->buffers, writing->size);
    if (!writing->buffer)
        return false;
    scatter_read(call->pages, writing->buffer->data, writing->size);
    writing->data = (const char *)writing->buffer->data;
    return true;
}

static enum pipeline_role role_of(const struct writing *writing)
{
    if (writing->appends)
        return APPENDS_TO_FILE;
    return writing->offset == writing->request.inode->attributes.size ? EXTENDS_FILE
                                                                      : OVERWRITES_FILE;
}

static bool may_defer(const struct writing *writing, int flags)
{
    return !writing->from_mapping && !(flags & (O_DIRECT | O_DSYNC)) &&
           fs_caches(writing->request.fs) && !leaves_stale_pages(writing) &&
           (!writing->appends || writing->knows_floor);
}

void op_write(const struct call *call, struct handle *handle, const struct write_arguments *write)
{
    static const struct request_kind kind = {.size = sizeof(struct writing),
                                             .start = start_write,
                                             .ended = end_write,
                                             .lost = note_lost_write,
                                             .changes = true,
                                             .only_once = true,
                                             .by_handle = true};
    struct fs *fs = call->fs;
    int error = take_refusal(fs, handle, write);

    if (error) {
        call_fail(call, error);
        return;
    }
    struct writing *writing = request_new_on_handle(call, &kind, handle);
    if (!writing)
        return;
    struct request *request = &writing->request;
    writing->size = write->size;
    writing->offset = write->offset;
    writing->from_mapping = write->from_mapping;
    writing->appends =
        !write->from_mapping && (write->flags & O_APPEND || handle->flags & P9_OPEN_APPEND);
    /* Whoever set off the writeback of these pages need not be who dirtied them. */
    if (write->from_mapping)
        request->caller.pid = 0;
    writing->floor = writing->appends ? request->inode->attributes.size : write->offset;
    writing->last_overwrite = request->inode->pipelined.overwrite;
    writing->goes_in_chain = suits_a_chain(writing);
    bool has_data = keep_data(writing, call, write->data);
    if (fs_pipelines(fs))
        pipeline_enter(request, role_of(writing), NULL, NULL);
    writing->knows_floor = request_is_pipelined(request) && writing->goes_in_chain &&
                           request->inode->attributes.mode & S_IRUSR &&
                           cache_is_vouched(request->inode, request->arrival.time);
    writing->may_defer = may_defer(writing, write->flags);
    if (!handle->is_direct || write->from_mapping)
        cache_tell_pages(request->inode);
    request_enter_writes(request);
    cache_note_write(&fs->cache, request->inode);
    if (!has_data) {
        request_refuse(request, -ENOMEM);
        return;
    }
    defer_if_room(writing);
    request_start(request);
}
