#include "client/fs/ops/open_answer.h"

#include "client/fs/events/watch.h"
#include "client/fs/services/last_byte.h"
#include "client/fs/services/lazy_open.h"
#include "client/fs/services/readahead.h"

#include <errno.h>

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

/* `first` is the start of the file, or NULL. */
static int answer_open(struct opening *opening, const struct p9_payload *first)
{
    struct request *request = &opening->request;
    struct fs *fs = request->fs;
    struct inode *inode = request->inode;
    const struct caller *opener = opening->fid ? &request->caller : steps_caller(request);
    struct handle *handle = handle_new(fs, opener, inode, opening->fid, opening->flags);

    if (!handle)
        return -ENOMEM;
    handle->flags = opening_wire_flags(opening);
    handle->iounit = opening->iounit;
    handle->traits = opening->traits;
    /* If the file changes again, the page cache may yet make up zeros as far as the old size. */
    bool would_read_zeros = cache_size_may_be_long(inode);
    /* A guest's retry need not have looked the file up: it may have come through a bind mount. */
    bool would_stop_early = fs->kernel.is_guest && cache_size_may_be_short(inode);
    if ((would_read_zeros || would_stop_early) && fs->kernel.can_map_direct)
        handle->is_direct = true;
    if (first)
        readahead_keep_start(fs, handle, *first, opening->first_data);
    /* For a direct_io handle, the kernel may not drop the pages by itself. But a notice that came
     * during the first read would make it ignore where that ends. */
    if (handle->is_direct && !opening->keep_cache && !opening->has_dropped_pages)
        cache_drop_data(&fs->cache, inode);
    if (!opening->fid)
        lazy_open_later(fs, handle);
    /* FLUSH would have nothing to do but to release locks, which RELEASE then does. */
    bool no_flush = fs_pipelines(fs) && !handle_is_writable(handle) && LIST_EMPTY(&inode->locks);
    struct answer answer = {ANSWER_OPEN, .open = {handle, handle->is_direct, opening->keep_cache,
                                                  .no_flush = no_flush}};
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
                            const struct p9_payload *first)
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

int open_answer_with(struct opening *opening, const struct p9_attributes *found,
                     const struct p9_payload *first, struct ticket ticket)
{
    struct request *request = &opening->request;
    struct fs *fs = request->fs;
    struct inode *inode = request->inode;

    if (!cache_has_data(&fs->cache, inode, ticket, ticket.time) || !TAILQ_EMPTY(&inode->writes) ||
        cache_is_ahead(inode))
        first = NULL;
    bool unchanged = cache_revalidate(&fs->cache, inode, found, ticket);
    if ((opening->flags & O_ACCMODE) != O_WRONLY)
        cache_note_reader(inode, request->caller.uid);
    opening->keep_cache = unchanged || fs->settings->cache == CACHE_LOOSE;
    bool size_is_wrong = cache_size_may_be_wrong(inode);
    if (fs->kernel.is_guest)
        return revalidate_guest(opening, size_is_wrong, first);
    bool is_stored = first && store_pages(request, *first);
    if (is_stored) {
        opening->keep_cache = true;
        return answer_open(opening, NULL);
    }
    if (size_is_wrong && (opening->flags & O_ACCMODE) != O_WRONLY)
        return resize(opening);
    return answer_open(opening, first);
}

int open_answer_alone(struct opening *opening)
{
    struct request *request = &opening->request;

    opening->keep_cache = cache_pages_are_current(request->inode, request->arrival.time) ||
                          request->fs->settings->cache == CACHE_LOOSE;
    return request->fs->kernel.is_guest ? revalidate_guest(opening, false, NULL)
                                        : answer_open(opening, NULL);
}
