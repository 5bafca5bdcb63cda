/* OPEN. Every open goes to the server, which is what gives close-to-open consistency. */
#include "client/fs/events/answers.h"
#include "client/fs/events/bystanders.h"
#include "client/fs/events/watch.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/last_byte.h"
#include "client/fs/services/readahead.h"

#include <errno.h>

#define FIRST_DATA (128 * KIB) /* the most that is read along with the open */
#define PAGE (4 * KIB)

struct opening {
    struct request request;
    int flags;
    struct fid *fid;
    bool is_retry;
    bool is_append_only; /* or so it seems, since the server refused the open without O_APPEND */
    uint32_t first_data; /* how much the chain reads */
    uint32_t iounit;
    struct host_traits traits;
    bool keep_cache;
    bool has_dropped_pages; /* and waited for that */
    bool is_settling;       /* it counts among its inode's settling_opens */
};

static uint32_t wire_flags(const struct opening *opening)
{
    return handle_wire_flags(opening->request.fs, opening->flags) |
           (opening->is_append_only ? P9_OPEN_APPEND : 0);
}

/* Puts a whole small file straight into the page cache, which saves the kernel asking for it. That
 * locks pages, so it is done only when no read can be holding one. */
static bool store_pages(struct request *request, struct p9_payload data)
{
    struct frontend *frontend = request->fs->frontend;
    struct inode *inode = request->inode;

    if (data.count != inode->attributes.size || !LIST_EMPTY(&inode->handles) ||
        cache_size_may_be_long(inode))
        return false;
    if (frontend->ops->store_file(frontend, inode, data.data, data.count) != 0)
        return false;
    cache_tell_pages(inode);
    cache_tell_write(inode, data.count);
    return true;
}

/* `first` is the reply with the start of the file, or NULL. */
static int answer_open(struct opening *opening, const struct p9_message *first)
{
    struct request *request = &opening->request;
    struct fs *fs = request->fs;
    struct inode *inode = request->inode;
    struct handle *handle = handle_new(fs, &request->caller, inode, opening->fid, opening->flags);

    if (!handle)
        return -ENOMEM;
    handle->flags = wire_flags(opening);
    handle->iounit = opening->iounit;
    handle->traits = opening->traits;
    /* If the file changes again, the page cache may yet make up zeros as far as the old size. */
    bool would_read_zeros = cache_size_may_be_long(inode);
    /* A guest's retry need not have looked the file up: it may have come through a bind mount. */
    bool would_stop_early = fs->kernel.is_guest && cache_size_may_be_short(inode);
    if ((would_read_zeros || would_stop_early) && fs->kernel.can_map_direct)
        handle->is_direct = true;
    if (first)
        readahead_keep_start(fs, handle, first->payload, opening->first_data);
    /* For a direct_io handle, the kernel may not drop the pages by itself. But a notice that came
     * during the first read would make it ignore where that ends. */
    if (handle->is_direct && !opening->keep_cache && !opening->has_dropped_pages)
        cache_drop_data(&fs->cache, inode);
    struct answer answer = {ANSWER_OPEN, .open = {handle, handle->is_direct, opening->keep_cache}};
    if (!request_answer(request, &answer)) {
        readahead_drop(handle);
        handle_release(fs, handle);
    }
    return DONE;
}

static int finish_notices(struct request *request, int error)
{
    (void)error;
    return answer_open((struct opening *)request, NULL);
}

static int finish_resizing(struct request *request, int error)
{
    struct opening *opening = (struct opening *)request;

    if (error == -EINTR)
        return error;
    opening->has_dropped_pages = cache_size_may_be_long(request->inode);
    if (opening->has_dropped_pages)
        cache_drop_data(&request->fs->cache, request->inode);
    last_byte_store(request);
    return request_await_notices(request, false, finish_notices);
}

/* Corrects the kernel's i_size as far as that can be done: see cache/kernel_size.c. */
static int resize(struct opening *opening)
{
    struct request *request = &opening->request;

    steps_clear(request);
    /* The report of a truncation must not come during the first read. */
    if (cache_size_may_be_long(request->inode) && watcher_has_barrier(request->fs))
        steps_add(request, P9_TBARRIER, NULL);
    if (cache_size_may_be_short(request->inode))
        last_byte_add_step(request, opening->fid);
    if (request->chain.count == 0)
        return finish_resizing(request, 0);
    return steps_send(request, finish_resizing);
}

/* A guest cannot be told that its attributes are out of date, and would read up to the old size.
 * But after ESTALE it looks the file up again. It retries only once, so the retry must not fail. */
static int revalidate_guest(struct opening *opening, bool size_is_wrong,
                            const struct p9_message *first)
{
    struct fs *fs = opening->request.fs;

    if (!opening->is_retry && fs->settings->cache != CACHE_LOOSE &&
        (size_is_wrong ||
         fs->frontend->ops->trusts_other_attributes(fs->frontend, opening->request.inode))) {
        /* Or the retry would take the guest's old pages for checked. */
        if (!opening->keep_cache)
            cache_drop_data(&fs->cache, opening->request.inode);
        return -ESTALE;
    }
    return answer_open(opening, first);
}

/* Brings whatever the kernel has of the file up to what the open found. */
static int revalidate(struct opening *opening)
{
    struct request *request = &opening->request;
    struct fs *fs = request->fs;
    struct inode *inode = request->inode;
    const struct p9_message *first = steps_reply(request, P9_TREAD);

    if (!cache_has_data(&fs->cache, inode, request->ticket, request->ticket.time) ||
        !TAILQ_EMPTY(&inode->writes))
        first = NULL;
    bool unchanged = cache_revalidate(&fs->cache, inode, steps_attributes(request, opening->fid),
                                      request->ticket);
    opening->keep_cache = unchanged || fs->settings->cache == CACHE_LOOSE;
    bool size_is_wrong = cache_size_may_be_long(inode) || cache_size_may_be_short(inode);
    if (fs->kernel.is_guest)
        return revalidate_guest(opening, size_is_wrong, first);
    bool is_stored = first && store_pages(request, first->payload);
    if (is_stored) {
        opening->keep_cache = true;
        return answer_open(opening, NULL);
    }
    if (size_is_wrong && (opening->flags & O_ACCMODE) != O_WRONLY)
        return resize(opening);
    return answer_open(opening, first);
}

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

static int finish_open(struct request *request, int error)
{
    struct opening *opening = (struct opening *)request;
    const struct p9_message *opened = steps_reply(request, P9_TLOPEN);
    int confirmed = confirm(opening, error);

    if (confirmed)
        return confirmed;
    if (opened) {
        int status = check_file_not_replaying(request);
        if (status != READY)
            return status;
        request->inode->settling_opens += !opening->is_settling;
        opening->is_settling = true;
        opening->iounit = opened->opened.iounit;
        opening->traits =
            handle_traits_of(request->fs, request->inode, steps_reply(request, P9_TSTATFS));
        return revalidate(opening);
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
    /* A page more than the size shows where the file ends. */
    uint64_t wanted = MIN(inode->attributes.size + PAGE, FIRST_DATA);
    return (uint32_t)(MIN(wanted, chain_data_room(fs_session(fs))) / PAGE * PAGE);
}

static int start_open(struct request *request)
{
    struct opening *opening = (struct opening *)request;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = add_walk(opening);
    if (status != READY)
        return status;
    opening->first_data = first_data_of(opening);
    steps_add(request, P9_TLOPEN, opening->fid)->open_flags = wire_flags(opening);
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
