#include "client/fs/cache/cache.h"

#include "client/fs/cache/kernel_size.h"
#include "client/fs/cache/lease.h"
#include "client/fs/core/reply.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/lock_stamp.h"
#include "proto/convert.h"

#include <errno.h>
#include <sys/sysmacros.h>

#define LOOSE_LIFETIME (3600 * SECOND)
/* For a directory that could be watched but is not yet: asking again starts the watch. */
#define GLANCE_LIFETIME (30 * MILLISECOND)

#define PREFERRED_IO_SIZE (128 * KIB)

static uint64_t lifetime_in(const struct mount *mount, const struct inode *directory,
                            uint64_t asked)
{
    if (mount->options->cache != CACHE_AUTO)
        return mount->options->cache == CACHE_LOOSE ? LOOSE_LIFETIME : 0;
    if (asked < mount->leases_revoked_at && !(directory && lease_is_covered(mount, directory)))
        return 0;
    if (!mount_has_dialect(mount) || (directory && directory->watch == WATCH_REFUSED))
        return CACHE_UNVOUCHED_LIFETIME;
    bool vouched =
        directory && directory->watch == WATCH_VOUCHED && directory->watch_asked <= asked;
    return vouched ? CACHE_VOUCHED_LIFETIME : GLANCE_LIFETIME;
}

uint64_t cache_lifetime(const struct mount *mount, const struct inode *inode, uint64_t asked)
{
    const struct dentry *name = TAILQ_FIRST(&inode->names);

    /* A directory's times change with no word to its parent's watch. */
    if (inode_is_directory(inode))
        return lifetime_in(mount, inode, asked);
    return lifetime_in(mount, name ? name->directory : NULL, asked);
}

uint64_t cache_entry_expiry(const struct mount *mount, const struct inode *directory,
                            uint64_t asked)
{
    return directory->entries_changed_at > asked ? 0 : asked + lifetime_in(mount, directory, asked);
}

double cache_timeout(uint64_t expires)
{
    uint64_t now = clock_now();

    return expires > now ? (double)(expires - now) / (double)SECOND : 0;
}

bool cache_matches(const struct inode *inode, const struct p9_attributes *attributes)
{
    const struct p9_attributes *known = &inode->attributes;

    return known->mode == attributes->mode && known->uid == attributes->uid &&
           known->gid == attributes->gid && known->nlink == attributes->nlink &&
           known->size == attributes->size && p9_time_equals(known->mtime, attributes->mtime) &&
           p9_time_equals(known->ctime, attributes->ctime);
}

void cache_learn(struct mount *mount, struct inode *inode, const struct p9_attributes *attributes,
                 uint64_t asked)
{
    struct p9_attributes *known = &inode->attributes;
    bool behind_writes = !TAILQ_EMPTY(&inode->writes) || inode->written_at > asked;
    /* The kernel would take a size from before our writes for a truncation. */
    uint64_t size = behind_writes ? MAX(known->size, attributes->size) : attributes->size;

    if (known->size != size || !p9_time_equals(known->mtime, attributes->mtime))
        inode->data_changed_at = clock_now();
    if (!p9_time_equals(known->ctime, attributes->ctime))
        inode->ctime_moved_at = MAX(inode->ctime_moved_at, asked);
    /* A listing has no timeout in the kernel, but it has the directory's attributes checked. */
    if (inode_is_directory(inode) && inode->listing_expires < asked)
        cache_drop_data(mount, inode);
    lock_stamp_learn(inode, attributes, asked);
    lease_note(mount, TAILQ_FIRST(&inode->names));
    *known = *attributes;
    known->size = size;
    inode->learned_at = MAX(inode->learned_at, asked);
    inode->written = behind_writes;
    inode->expires = behind_writes || inode->changed_at > asked
                         ? 0
                         : asked + cache_lifetime(mount, inode, asked);
}

struct stat cache_stat(const struct mount *mount, const struct inode *inode)
{
    const struct options *options = mount->options;
    const struct p9_attributes *attributes = &inode->attributes;

    return (struct stat){
        .st_ino = attributes->qid.path,
        .st_mode = attributes->mode,
        .st_nlink = (nlink_t)attributes->nlink,
        .st_uid = options->uid == OPTIONS_NO_ID ? attributes->uid : options->uid,
        .st_gid = options->gid == OPTIONS_NO_ID ? attributes->gid : options->gid,
        .st_rdev = attributes->rdev,
        .st_size = (off_t)attributes->size,
        /* Programs size their buffers by this, and each call of theirs is a trip through here. */
        .st_blksize = S_ISREG(attributes->mode) ? PREFERRED_IO_SIZE : 4 * KIB,
        .st_blocks = (blkcnt_t)attributes->blocks,
        .st_atim = p9_time_to_host(attributes->atime),
        .st_mtim = p9_time_to_host(attributes->mtime),
        .st_ctim = p9_time_to_host(attributes->ctime),
    };
}

void cache_note_successor(struct mount *mount, struct inode *directory, const char *text,
                          const struct inode *successor)
{
    const struct dentry *name = dentry_find(mount, directory, text);

    if (name && name->inode && name->inode != successor)
        cache_drop_attributes(mount, name->inode);
}

int cache_enter(struct mount *mount, struct inode *directory, const char *name,
                const struct p9_attributes *attributes, uint64_t asked,
                struct fuse_entry_param *entry)
{
    struct inode *inode;
    int error = inode_obtain(mount, attributes, &inode);

    if (error)
        return error;
    cache_note_successor(mount, directory, name, inode);
    error = dentry_set(mount, directory, name, inode);
    if (!error) {
        uint64_t expires = cache_entry_expiry(mount, directory, asked);
        /* What a directory's own watch vouches for is at least as good. */
        if (inode->watch != WATCH_VOUCHED || inode->expires < clock_now() ||
            !cache_matches(inode, attributes))
            cache_learn(mount, inode, attributes, asked);
        if (!expires)
            inode->expires = 0;
        kernel_size_note_attributes(mount, inode, asked);
        inode->lookups++;
        *entry = (struct fuse_entry_param){.ino = inode_id(mount, inode),
                                           .attr = cache_stat(mount, inode),
                                           .attr_timeout = cache_timeout(inode->expires),
                                           .entry_timeout = cache_timeout(expires)};
    }
    inode_release(mount, inode);
    return error;
}

void cache_answer_entry(struct request *request, const char *name, struct fid *fid)
{
    struct mount *mount = request->mount;
    struct fuse_entry_param entry;
    int error = cache_enter(mount, request->inode, name, request_attributes(request, fid),
                            request->asked, &entry);

    if (!error) {
        struct inode *inode = inode_of(mount, entry.ino);
        retry_note_lookup(request, inode);
        fid_lookup_adopt(request, inode, fid);
        if (reply_entry(request, &entry) != 0)
            inode_forget(mount, inode, 1);
    }
    request_end(request, error);
}

void cache_note_change(struct mount *mount, struct inode *inode)
{
    inode->expires = 0;
    inode->changed_at = clock_now();
    mount->statfs.expires = 0;
    lock_stamp_refresh(mount, inode);
}

void cache_note_write(struct mount *mount, struct inode *inode)
{
    cache_note_change(mount, inode);
    inode->data_changed_at = inode->written_at = inode->changed_at;
    inode->pages.expires = 0;
    inode->written = true;
    /* The server may clear these bits, and after a write the kernel asks only for size and times.
     */
    if (inode->attributes.mode & (S_ISUID | S_ISGID))
        notifier_drop_attributes(&mount->notifier, inode_id(mount, inode));
}

/* A kernel that checks permissions asks for a directory's attributes after each change in it. */
void cache_step_refresh(struct request *request, const struct fid *fid)
{
    if (mount_has_dialect(request->mount) && request->mount->options->kernel_checks)
        request_step_getattr(request, fid);
}

void cache_note_result(struct request *request, struct inode *inode, const struct fid *fid)
{
    const struct p9_attributes *attributes = request_attributes(request, fid);
    uint64_t expires = 0;

    if (attributes && inode_is(inode, attributes)) {
        cache_learn(request->mount, inode, attributes, request->asked);
        expires = inode->expires;
    }
    cache_note_change(request->mount, inode);
    inode->expires = expires;
}

void cache_note_entries(struct request *request, struct inode *directory, const struct fid *fid)
{
    cache_note_result(request, directory, fid);
    directory->listing_expires = 0;
}

bool cache_revalidate(struct mount *mount, struct inode *inode,
                      const struct p9_attributes *attributes, uint64_t asked)
{
    struct page_stamp *pages = &inode->pages;
    bool unchanged = pages->expires > asked && pages->size == attributes->size &&
                     p9_time_equals(pages->ctime, attributes->ctime);

    if (!cache_matches(inode, attributes))
        kernel_size_invalidate(mount, inode);
    cache_learn(mount, inode, attributes, asked);
    if (unchanged)
        return true;
    bool provable = attributes->valid & P9_GETATTR_SETTLED && mount->options->cache != CACHE_NONE;
    *pages = (struct page_stamp){attributes->ctime, attributes->size,
                                 provable ? asked + CACHE_VOUCHED_LIFETIME : 0};
    inode->data_changed_at = clock_now();
    return false;
}

void cache_drop_attributes(struct mount *mount, struct inode *inode)
{
    cache_note_change(mount, inode);
    notifier_drop_attributes(&mount->notifier, inode_id(mount, inode));
}

void cache_drop_data(struct mount *mount, struct inode *inode)
{
    inode->data_changed_at = clock_now();
    inode->pages.expires = inode->listing_expires = 0;
    if (inode->has_pages)
        notifier_drop_pages(&mount->notifier, inode_id(mount, inode));
    inode->has_pages = false;
}

void cache_drop_name(struct mount *mount, struct dentry *name)
{
    /* The kernel may have filled an absent name since, by a rename that we have yet to answer. */
    notifier_drop_name(&mount->notifier, inode_id(mount, name->directory), name->text,
                       !name->inode && mount->device.can_expire);
    if (name->inode)
        cache_drop_attributes(mount, name->inode);
    dentry_remove(mount, name);
}

void cache_expire_name(struct mount *mount, const struct dentry *name)
{
    const struct inode *inode = name->inode;

    /* Dropping a directory's name would cut off the processes inside it. */
    if (!inode || !inode_is_directory(inode) || mount->device.can_expire)
        notifier_drop_name(&mount->notifier, inode_id(mount, name->directory), name->text,
                           mount->device.can_expire);
}

void cache_expire_text(struct mount *mount, struct inode *directory, const char *text)
{
    notifier_drop_name(&mount->notifier, inode_id(mount, directory), text,
                       mount->device.can_expire);
}

void cache_distrust_file(struct mount *mount, struct inode *inode)
{
    cache_drop_attributes(mount, inode);
    /* The pages of a closed file are checked at its next open. */
    if (!LIST_EMPTY(&inode->handles))
        cache_drop_data(mount, inode);
}

void cache_distrust(struct mount *mount, struct inode *directory)
{
    struct dentry *name;

    if (directory->watch != WATCH_VOUCHED)
        return;
    directory->entries_changed_at = directory->distrusted_at = clock_now();
    cache_drop_attributes(mount, directory);
    cache_drop_data(mount, directory);
    TAILQ_FOREACH (name, &directory->children, sibling) {
        cache_expire_name(mount, name);
        if (name->inode && !inode_is_directory(name->inode))
            cache_distrust_file(mount, name->inode);
    }
}
