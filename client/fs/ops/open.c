#include "client/fs/cache/cache.h"
#include "client/fs/cache/kernel_size.h"
#include "client/fs/core/handle.h"
#include "client/fs/core/reply.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/fid_lookup.h"

#include <errno.h>

#define FIRST_DATA (128 * KIB)

struct opening {
    struct request request;
    struct fuse_file_info file;
    struct fid *fid;
    bool is_retry;
    bool is_append_only; /* or so it seems, since the server refused the open without O_APPEND */
    uint32_t first_data; /* how much the chain reads */
    uint32_t iounit;
    struct filesystem_traits traits;
};

static uint32_t wire_flags(const struct opening *opening)
{
    return handle_wire_flags(opening->request.mount, opening->file.flags) |
           (opening->is_append_only ? P9_OPEN_APPEND : 0);
}

static bool is_readable(const struct opening *opening)
{
    return (opening->file.flags & O_ACCMODE) != O_WRONLY;
}

/* Puts a whole small file straight into the page cache, which saves the kernel asking for it. That
 * locks pages, so it is done only when no read can be holding one. */
static bool store_pages(struct request *request, struct p9_payload data)
{
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(data.count);

    vector.buf[0].mem = unconst(data.data);
    if (data.count != inode->attributes.size || !LIST_EMPTY(&inode->handles) ||
        kernel_size_may_be_long(inode) ||
        fuse_lowlevel_notify_store(mount->device.session, inode_id(mount, inode), 0, &vector, 0))
        return false;
    inode->has_pages = true;
    kernel_size_note_write(inode, data.count);
    return true;
}

/* `first` is the reply with the start of the file, or NULL. */
static void answer_open(struct opening *opening, const struct p9_message *first)
{
    struct request *request = &opening->request;
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    struct handle *handle =
        handle_new(mount, &request->caller, inode, opening->fid, &opening->file);

    if (!handle) {
        request_end(request, -ENOMEM);
        return;
    }
    handle->flags = wire_flags(opening);
    handle->iounit = opening->iounit;
    handle->traits = opening->traits;
    /* If the file changes again, the page cache may yet make up zeros as far as the old size. */
    if (kernel_size_may_be_long(inode) && mount->device.can_map_direct)
        opening->file.direct_io = handle->bypasses_pages = true;
    if (first)
        readahead_keep_start(mount, handle, first->payload, opening->first_data);
    /* The kernel may drop nothing for a handle that bypasses its pages. */
    if (handle->bypasses_pages && !opening->file.keep_cache)
        cache_drop_data(mount, inode);
    if (reply_open(request, &opening->file) != 0)
        handle_release(mount, handle);
    request_end(request, 0);
}

static void finish_notices(struct request *request, int error)
{
    (void)error;
    answer_open((struct opening *)request, NULL);
}

static void finish_resizing(struct request *request, int error)
{
    if (error == -EINTR) {
        request_end(request, error);
        return;
    }
    if (kernel_size_may_be_long(request->inode))
        cache_drop_data(request->mount, request->inode);
    kernel_size_extend(request);
    request_await_pages(request, finish_notices);
}

static void resize(struct opening *opening)
{
    struct request *request = &opening->request;

    chain_reset(&request->chain);
    /* The report of the truncation must not come during the first read. */
    if (kernel_size_may_be_long(request->inode) && watch_has_barrier(request->mount))
        chain_add(&request->chain, P9_TBARRIER, P9_NOFID);
    if (kernel_size_may_be_short(request->inode))
        kernel_size_add_step(request, opening->fid);
    if (request->chain.count > 0)
        request_send(request, finish_resizing);
    else
        finish_resizing(request, 0);
}

/* Close-to-open: whatever the kernel has of the file is brought up to what the open found. */
static void revalidate(struct opening *opening)
{
    struct request *request = &opening->request;
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    const struct p9_message *first = request_reply(request, P9_TREAD);

    if (inode->data_changed_at > request->asked || !TAILQ_EMPTY(&inode->writes))
        first = NULL;
    bool unchanged =
        cache_revalidate(mount, inode, request_attributes(request, opening->fid), request->asked);
    opening->file.keep_cache = unchanged || mount->options->cache == CACHE_LOOSE;
    bool size_is_wrong = kernel_size_may_be_long(inode) || kernel_size_may_be_short(inode);
    if (size_is_wrong)
        kernel_size_invalidate(mount, inode);
    if (first && store_pages(request, first->payload)) {
        opening->file.keep_cache = true;
        answer_open(opening, NULL);
    } else if (is_readable(opening) && size_is_wrong) {
        resize(opening);
    } else {
        answer_open(opening, first);
    }
}

static int confirm(const struct opening *opening, struct request *request, int error)
{
    const struct p9_attributes *attributes = request_attributes(request, opening->fid);

    if (request->walking)
        return fid_lookup_confirm(request, opening->fid, error);
    return attributes && !inode_is(request->inode, attributes) ? -ESTALE : 0;
}

static void finish_open(struct request *request, int error)
{
    struct opening *opening = (struct opening *)request;
    const struct p9_message *opened = request_reply(request, P9_TLOPEN);
    int confirmed = confirm(opening, request, error);

    /* The dialect appends write by write, and so leaves O_APPEND out unless the file insists. */
    if (!confirmed && !opened && error == -EPERM && opening->file.flags & O_APPEND &&
        mount_has_dialect(request->mount) && !opening->is_append_only) {
        opening->is_append_only = true;
        request_start(request);
    } else if (confirmed || !opened) {
        request_end(request, confirmed ? confirmed : error);
    } else {
        opening->iounit = opened->opened.iounit;
        opening->traits = handle_traits_of(request, request->inode);
        revalidate(opening);
    }
}

/* The first try goes by name, since a file that was put in this one's place just now must be the
 * one read. The VFS retries an open once after ESTALE. The retry opens by fid, so it cannot fail
 * the same way if the name has changed again, and it reaches a removed file that /proc leads to. */
static struct fid *add_walk(struct opening *opening)
{
    struct request *request = &opening->request;

    if (!opening->is_retry && TAILQ_EMPTY(&request->inode->names)) {
        request_end(request, -ESTALE);
        return NULL;
    }
    if (!opening->is_retry)
        return fid_lookup_by_name(request, request->inode);
    struct fid *fid = fid_lookup(request, request->inode);
    if (fid && (fid = request_step_walk(request, fid, NULL)))
        request_step_getattr(request, fid);
    return fid;
}

static uint32_t first_data_of(const struct opening *opening)
{
    const struct mount *mount = opening->request.mount;
    const struct inode *inode = opening->request.inode;
    bool cached = inode->has_pages && (inode->pages.expires > opening->request.arrived ||
                                       mount->options->cache == CACHE_LOOSE);

    if (cached || !mount_has_dialect(mount) || mount->options->cache == CACHE_NONE ||
        opening->file.flags & (O_ACCMODE | O_DIRECT) || inode->attributes.size == 0)
        return 0;
    /* A page more than the size shows where the file ends. */
    uint64_t wanted = MIN(inode->attributes.size + 4 * KIB, FIRST_DATA);
    return (uint32_t)(MIN(wanted, chain_data_room(&mount->reconnector.session)) / (4 * KIB) *
                      (4 * KIB));
}

static void start_open(struct request *request)
{
    struct opening *opening = (struct opening *)request;

    if (!request_follows_writes(request, request->inode))
        return;
    struct fid *fid = add_walk(opening);
    if (!fid)
        return;
    opening->fid = fid;
    opening->first_data = first_data_of(opening);
    request_step(request, P9_TLOPEN, fid)->open_flags = wire_flags(opening);
    handle_step_statfs(request, fid, opening->file.flags);
    if (opening->first_data)
        request_step(request, P9_TREAD, fid)->io.count = opening->first_data;
    request_send(request, finish_open);
}

void op_open(fuse_req_t kernel, fuse_ino_t id, struct fuse_file_info *file)
{
    static const struct request_kind kind = {.size = sizeof(struct opening), .start = start_open};
    struct opening *opening = request_new(kernel, &kind, id);

    if (!opening)
        return;
    struct request *request = &opening->request;
    opening->is_retry = retry_take(request);
    request->is_first_open = !opening->is_retry;
    opening->file = *file;
    request_start(request);
}
