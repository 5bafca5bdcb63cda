#include "client/fs/cache/kernel_size.h"

void kernel_size_note_exactly(struct inode *inode, uint64_t size)
{
    inode->kernel_size = (struct size_bounds){size, size, clock_now()};
}

/* The kernel discards attributes if the inode was invalidated or updated since it asked. */
static bool may_be_discarded(struct mount *mount, const struct inode *inode, uint64_t asked)
{
    return inode->lookups > 0 &&
           (MAX(inode->changed_at, inode->kernel_size.told_at) >= asked ||
            notifier_touches_pages(&mount->notifier, inode_id(mount, inode), asked));
}

void kernel_size_note_attributes(struct mount *mount, struct inode *inode, uint64_t asked)
{
    struct size_bounds *bounds = &inode->kernel_size;
    uint64_t size = inode->attributes.size;

    if (may_be_discarded(mount, inode, asked))
        *bounds =
            (struct size_bounds){MIN(bounds->least, size), MAX(bounds->most, size), clock_now()};
    else
        kernel_size_note_exactly(inode, size);
}

void kernel_size_invalidate(struct mount *mount, struct inode *inode)
{
    notifier_drop_attributes(&mount->notifier, inode_id(mount, inode));
    inode->kernel_size.told_at = clock_now();
}

void kernel_size_note_write(struct inode *inode, uint64_t end)
{
    struct size_bounds *bounds = &inode->kernel_size;

    bounds->least = MAX(bounds->least, end);
    bounds->most = MAX(bounds->most, end);
}

void kernel_size_note_end(struct inode *inode, uint64_t end)
{
    inode->kernel_size.least = MIN(inode->kernel_size.least, end);
    inode->kernel_size.told_at = clock_now();
}

bool kernel_size_may_be_short(const struct inode *inode)
{
    return inode->kernel_size.least < inode->attributes.size;
}

bool kernel_size_may_be_long(const struct inode *inode)
{
    return inode->kernel_size.most > inode->attributes.size;
}

void kernel_size_add_step(struct request *request, const struct fid *fid)
{
    request_step(request, P9_TREAD, fid)->io =
        (struct p9_io){request->inode->attributes.size - 1, 1};
}

void kernel_size_extend(struct request *request)
{
    struct mount *mount = request->mount;
    struct inode *inode = request->inode;
    const struct p9_message *reply = request_reply(request, P9_TREAD);

    if (!reply || reply->payload.count != 1)
        return;
    uint64_t offset = request->chain.steps[request->chain.count - 1].io.offset;
    /* The file may have been cut since, or the byte written. */
    if (offset >= inode->attributes.size || inode->written_at > request->asked)
        return;
    /* The old last page has zeros after the old end. */
    notifier_drop_pages(&mount->notifier, inode_id(mount, inode));
    notifier_store_byte(&mount->notifier, inode_id(mount, inode), offset,
                        *(const char *)reply->payload.data);
    inode->has_pages = true;
    kernel_size_note_write(inode, offset + 1);
}
