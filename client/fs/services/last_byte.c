#include "client/fs/services/last_byte.h"

void last_byte_add_step(struct request *request, const struct fid *fid)
{
    steps_add(request, P9_TREAD, fid)->io = (struct p9_io){request->inode->attributes.size - 1, 1};
}

void last_byte_store(struct request *request)
{
    struct frontend *frontend = request->fs->frontend;
    struct inode *inode = request->inode;
    const struct p9_message *reply = steps_reply(request, P9_TREAD);

    if (!reply || reply->payload.count != 1)
        return;
    uint64_t offset = request->chain.steps[request->chain.count - 1].io.offset;
    /* The file may have been cut since, or the byte written. */
    if (offset >= inode->attributes.size || cache_written_since(inode, request->ticket))
        return;
    cache_tell_pages(inode);
    cache_flush_pages(&request->fs->cache, inode); /* the old last page has zeros after its end */
    frontend->ops->store_byte(frontend, inode, offset, *(const char *)reply->payload.data);
    cache_tell_write(inode, offset + 1);
}
