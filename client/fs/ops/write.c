/* WRITE.
 *
 * A deferred write (write-behind) is sent at once like any other, but the kernel is told of success
 * before the reply, while the bytes in flight stay within the window. Shells ignore errors from
 * close, so a write that is at all likely to fail is not deferred. */
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/late_error.h"
#include "client/fs/services/lock_stamp.h"
#include "client/fs/services/lost_lock.h"
#include "client/fs/services/recovery.h"

#include <errno.h>

#define BACK_OFF (5 * SECOND) /* for which nothing is deferred after a write has failed */

struct writing {
    struct request request;
    uint64_t offset;
    size_t size;
    /* The data is either in the call's pages, or at `data` in `buffer`. Both are held. */
    struct scatter_position pages;
    const char *data;
    struct buffer *buffer;
    bool appends, from_mapping, may_defer;
    size_t charge; /* against the window; nonzero once it is deferred */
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
    uint64_t refused_at = request->fs->write_refused_at;

    return request->handle->traits.is_nearly_full ||
           (refused_at && request->arrival.time < refused_at + BACK_OFF) ||
           lost_lock_forbids(request);
}

static void defer_if_room(struct writing *writing)
{
    struct request *request = &writing->request;
    struct fs *fs = request->fs;
    struct scatter *pages = writing->pages.scatter;
    size_t charge = MAX(pages ? pages->size : writing->size, WINDOW_LEAST_CHARGE);

    if (!writing->may_defer || !request->token || request->interrupted || fs->stopping ||
        !fid_is_current(request->handle->fid) || is_likely_to_fail(request) ||
        fs->deferred_bytes + charge > rpc_window(fs_session(fs)->rpc, WINDOW_WRITES))
        return;
    if (pages && !scatter_detach(pages, &fs->buffers))
        return;
    writing->charge = charge;
    fs->deferred_bytes += charge;
    request->deferred_sequence = fs_ticket(fs).sequence;
    TAILQ_INSERT_TAIL(&fs->deferred_writes, request, deferred_link);
    cache_note_growth(request->inode, writing->offset + writing->size);
    acknowledge(writing, writing->size);
}

static int check_overlapping_writes(struct writing *writing)
{
    struct request *request = &writing->request;

    for (struct request *other = TAILQ_FIRST(&request->inode->writes); other != request;
         other = TAILQ_NEXT(other, write_link)) {
        const struct writing *earlier = as_writing(other);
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
           !request->fs->kernel.can_map_direct && fs_caches(request->fs);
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
    cache_note_write(&request->fs->cache, request->inode);
    cache_drop_data(&request->fs->cache, request->inode);
    return request_await_notices(request, false, finish_dropping_pages);
}

static int finish_write(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    size_t moved = request->io.moved;

    if (moved > 0) {
        request->inode->unsynced = request->handle->unflushed = true;
        cache_note_growth(request->inode, writing->offset + moved);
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

static int start_write(struct request *request)
{
    struct writing *writing = (struct writing *)request;
    struct fid *fid = NULL;

    if (writing->appends && request->in_doubt) {
        log_limited(&request->fs->log_limit, "an append to %s is in doubt: the connection ended",
                    inode_label(request->inode));
        return -EIO;
    }
    int status = check_overlapping_writes(writing);
    if (status == READY)
        status = check_open_fid(request, request->handle, &fid);
    if (status == READY && !writing->from_mapping)
        status = check_setid_cleared(request, fid);
    if (status != READY)
        return status;
    bool is_tappend = writing->appends && fs_has_dialect(request->fs);
    request->io = (struct split_io){.type = is_tappend ? P9_TAPPEND : P9_TWRITE,
                                    .fid = fid->number,
                                    .iounit = request->handle->iounit,
                                    .offset = writing->offset,
                                    .data = unconst(writing->data),
                                    .pages = writing->pages,
                                    .length = writing->size,
                                    .in_order = writing->appends};
    return steps_send_io(request, finish_write);
}

static void note_lost_write(struct request *request)
{
    lock_stamp_note_write(request, SAMPLE_IN_DOUBT);
}

static void end_write(struct request *request, int error)
{
    struct writing *writing = (struct writing *)request;
    struct fs *fs = request->fs;
    struct request *other;

    buffer_release(writing->buffer);
    scatter_release(writing->pages.scatter);
    if (request->write_role != NOT_A_WRITE)
        request_leave_writes(request);
    cache_note_write(&fs->cache, request->inode);
    /* No program is waiting for the result of a deferred write, or of a mapping's pages. */
    if (error && (writing->charge || writing->from_mapping))
        late_error_record(fs, request->inode, error);
    if (!writing->charge)
        return;
    fs->deferred_bytes -= writing->charge;
    TAILQ_REMOVE(&fs->deferred_writes, request, deferred_link);
    if (error) {
        request->handle->write_error = error;
        return;
    }
    TAILQ_FOREACH (other, &request->inode->writes, write_link) {
        if (as_writing(other))
            defer_if_room(as_writing(other));
    }
}

/* The error, if any, that a write gets without being tried. */
static int take_refusal(const struct fs *fs, struct handle *handle,
                        const struct write_arguments *write)
{
    int error = handle->write_error;

    if (error && !write->from_mapping) {
        handle->write_error = 0;
        return error;
    }
    /* Under the dialect only an append-only file has that flag: see open.c. */
    bool is_append_only = handle->flags & P9_OPEN_APPEND && fs_has_dialect(fs);
    return is_append_only && (write->from_mapping || !(write->flags & O_APPEND)) ? -EPERM : 0;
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
    writing->data = write->data;
    writing->pages = call->pages;
    if (call->pages.scatter)
        scatter_hold(call->pages.scatter);
    else
        writing->buffer = fs->frontend->ops->keep_data(fs->frontend, &writing->data, write->size);
    writing->size = write->size;
    writing->offset = write->offset;
    writing->from_mapping = write->from_mapping;
    writing->appends =
        !write->from_mapping && (write->flags & O_APPEND || handle->flags & P9_OPEN_APPEND);
    /* Whoever set off the writeback of these pages need not be who dirtied them. */
    if (write->from_mapping)
        request->caller.pid = 0;
    writing->may_defer = !writing->appends && !write->from_mapping &&
                         !(write->flags & (O_DIRECT | O_DSYNC)) && fs_caches(fs) &&
                         !leaves_stale_pages(writing);
    if (!handle->is_direct || write->from_mapping)
        cache_tell_pages(request->inode);
    request_enter_writes(request);
    cache_note_write(&fs->cache, request->inode);
    if (!writing->pages.scatter && !writing->buffer) {
        request_refuse(request, -ENOMEM);
        return;
    }
    defer_if_room(writing);
    request_start(request);
}
