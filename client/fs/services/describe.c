#include "client/fs/services/describe.h"

#include "client/fs/core/path_fid.h"
#include "client/fs/services/directory_watch.h"
#include "proto/convert.h"

#include <errno.h>

/* Programs size their buffers by st_blksize, and each of their calls is a trip through here. */
#define PREFERRED_IO_SIZE (128 * KIB)

/* The kernel ends the inotify watches of a directory that has no links. So it must not learn of a
 * removal before the events of all that was in there have been raised. */
static bool is_removed_too_early(const struct fs *fs, const struct inode *inode)
{
    return inode->attributes.nlink == 0 && inode_is_directory(inode) && fs_raises_events(fs) &&
           (inode_dentry(inode) || inode->departure || !LIST_EMPTY(&inode->views));
}

struct attributes_answer describe_attributes(const struct fs *fs, const struct inode *inode,
                                             uint64_t expires)
{
    const struct p9_attributes *attributes = &inode->attributes;
    struct stat status = {
        .st_ino = attributes->qid.path,
        .st_mode = attributes->mode,
        .st_nlink = (nlink_t)attributes->nlink,
        .st_uid = owner_map_shown_uid(&fs->owners, fs->settings, attributes->uid),
        .st_gid = owner_map_shown_gid(&fs->owners, fs->settings, attributes->gid),
        .st_rdev = attributes->rdev,
        .st_size = (off_t)attributes->size,
        .st_blksize = S_ISREG(attributes->mode) ? PREFERRED_IO_SIZE : 4 * KIB,
        .st_blocks = (blkcnt_t)attributes->blocks,
        .st_atim = p9_time_to_host(attributes->atime),
        .st_mtim = p9_time_to_host(attributes->mtime),
        .st_ctim = p9_time_to_host(attributes->ctime),
    };
    /* diod calls the field valid, and leaves it 0. */
    bool has_birth_time = attributes->valid & P9_GETATTR_BTIME && attributes->btime.seconds != 0;

    if (is_removed_too_early(fs, inode)) {
        status.st_nlink = 1;
        expires = 0;
    }
    return (struct attributes_answer){status, has_birth_time, p9_time_to_host(attributes->btime),
                                      expires};
}

void answer_attributes_until(struct request *request, enum answer_kind kind, uint64_t expires)
{
    struct answer answer = {kind, .attributes =
                                      describe_attributes(request->fs, request->inode, expires)};

    request_answer(request, &answer);
}

int answer_attributes(struct request *request, enum answer_kind kind)
{
    struct cache *cache = &request->fs->cache;

    if (!request->token)
        return DONE;
    if (request->kind->changes)
        answer_attributes_until(request, kind, cache_tell_new_attributes(cache, request->inode));
    else
        answer_attributes_until(request, kind,
                                cache_tell_attributes(cache, request->inode, request->arrival));
    return DONE;
}

int answer_for_lost_file(struct request *request, enum answer_kind kind)
{
    struct inode *inode = request->inode;

    if (!fs_has_dialect(request->fs))
        path_fid_drop_all(request->fs, inode);
    if (LIST_EMPTY(&inode->handles) || inode_is_directory(inode) || inode_dentry(inode))
        return -ESTALE;
    cache_note_change(&request->fs->cache, inode);
    return answer_attributes(request, kind);
}

struct entry_answer describe_entry(const struct fs *fs, const struct cache_entry *entry)
{
    return (struct entry_answer){entry->inode, entry->name_expires,
                                 describe_attributes(fs, entry->inode, entry->attributes_expire)};
}

void answer_entry(struct request *request, const struct cache_entry *entry, struct fid *fid)
{
    struct fs *fs = request->fs;

    open_retry_note_lookup(&fs->open_retries, request->caller.pid, request->arrival.time,
                           entry->inode);
    if (fid)
        path_fid_offer(fs, entry->inode, &request->caller, fid);
    struct answer answer = {ANSWER_ENTRY, .entry = describe_entry(fs, entry)};
    /* A new directory can then be used only after a lookup, which waits for the watch. */
    directory_watch_soon(request, entry->inode);
    if (directory_watch_is_missing(fs, entry->inode))
        answer.entry.expires = 0;
    if (!request_answer(request, &answer))
        inode_forget(&fs->cache, entry->inode, 1);
}
