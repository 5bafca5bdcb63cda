/* The kernel's copies, kept as fs/fuse in Linux keeps them. */
#include "t/unit/cache_model/model.h"

static struct kernel_inode *find(struct kernel *kernel, const struct inode *inode)
{
    for (int i = 0; i < KERNEL_INODES; i++) {
        if (kernel->inodes[i].inode == inode)
            return &kernel->inodes[i];
    }
    return NULL;
}

struct kernel_inode *kernel_get_inode(struct kernel *kernel, struct inode *inode)
{
    struct kernel_inode *found = find(kernel, inode);

    if (!found) {
        found = find(kernel, NULL);
        REQUIRE(found);
        *found = (struct kernel_inode){.inode = inode, .file = (int)inode->attributes.qid.path};
    }
    found->lookups++;
    return found;
}

void kernel_take_attributes(struct kernel *kernel, struct kernel_inode *inode,
                            const struct p9_attributes *attributes, uint64_t expires,
                            uint64_t asked)
{
    if (asked != 0 && inode->attr_version > asked)
        return;
    /* FUSE_AUTO_INVAL_DATA. It waits for the reads in progress, as a notice does. */
    if (inode->attributes.mtime.seconds != attributes->mtime.seconds) {
        inode->has_pages = false;
        inode->has_notice |= inode->readers > 0;
    }
    inode->attr_version = ++kernel->attr_version;
    inode->attributes = *attributes;
    inode->expires = expires;
}

void kernel_invalidate_attributes(struct kernel *kernel, struct kernel_inode *inode)
{
    inode->attr_version = ++kernel->attr_version;
    inode->expires = 0;
}

void kernel_set_dentry(struct kernel *kernel, int directory, int name, struct kernel_inode *inode,
                       uint64_t expires)
{
    struct kernel_dentry *dentry = &kernel->dentries[directory][name];

    if (!dentry->serial || dentry->inode != inode)
        *dentry = (struct kernel_dentry){++kernel->dentry_serial, inode, 0};
    dentry->expires = expires;
}

bool kernel_take_name_notice(struct kernel *kernel, int directory)
{
    struct name_notice *notices = kernel->notices[directory];

    if (kernel->notice_counts[directory] == 0 || kernel->inodes[directory].lock_holders > 0)
        return false;
    struct kernel_dentry *dentry = &kernel->dentries[directory][notices->name];
    dentry->expires = 0;
    if (!notices->expire_only)
        *dentry = (struct kernel_dentry){0};
    memmove(notices, notices + 1, --kernel->notice_counts[directory] * sizeof *notices);
    return true;
}

bool kernel_take_page_notice(struct kernel_inode *inode)
{
    if (!inode->has_notice || inode->readers > 0)
        return false;
    inode->has_notice = inode->has_pages = false;
    return true;
}

void kernel_evict(struct kernel *kernel, struct cache *cache, struct kernel_inode *inode)
{
    struct kernel_inode evicted = *inode;

    if (!inode->inode || inode->file < DIRECTORIES || inode->users > 0 || inode->is_open)
        return;
    for (int place = 0; place < DIRECTORIES * NAMES; place++) {
        struct kernel_dentry *dentry = &kernel->dentries[place / NAMES][place % NAMES];
        if (dentry->inode == inode)
            *dentry = (struct kernel_dentry){0};
    }
    *inode = (struct kernel_inode){0};
    inode_forget(cache, evicted.inode, evicted.lookups);
}

static void drop_attributes(void *context, struct inode *inode)
{
    struct kernel_inode *found = find(context, inode);

    if (found)
        kernel_invalidate_attributes(context, found);
}

static void drop_pages(void *context, struct inode *inode)
{
    struct kernel_inode *found = find(context, inode);

    if (found)
        found->has_notice = true;
}

static void drop_name(void *context, struct inode *directory, const char *name, bool expire_only)
{
    struct kernel *kernel = context;
    uint64_t number = directory->attributes.qid.path;

    for (int i = 0; i < NAMES; i++) {
        if (strcmp(name, model_names[i]) != 0)
            continue;
        REQUIRE(kernel->notice_counts[number] < BACKLOG);
        kernel->notices[number][kernel->notice_counts[number]++] =
            (struct name_notice){i, expire_only};
    }
}

static bool is_dropping_pages(void *context, struct inode *inode, uint64_t since)
{
    const struct kernel_inode *found = find(context, inode);

    (void)since;
    return found && found->has_notice;
}

static bool is_dropping_names(void *context, struct inode *directory)
{
    const struct kernel *kernel = context;

    return kernel->notice_counts[directory->attributes.qid.path] > 0;
}

/* The walk is left out. Like a lookup by the kernel, it would find out whether the name holds. */
static void verify_dentry(void *context, struct inode *inode)
{
    drop_name(context, inode_dentry(inode)->parent, inode_dentry(inode)->name, true);
}

static void ignore_fill(void *context, struct inode *inode, const struct p9_attributes *attributes,
                        struct ticket ticket)
{
    (void)context, (void)inode, (void)attributes, (void)ticket;
}

static void ignore(void *context, struct inode *inode)
{
    (void)context, (void)inode;
}

static void ignore_name(void *context, const struct dentry *dentry)
{
    (void)context, (void)dentry;
}

static void freeing(void *context, struct inode *inode)
{
    /* The kernel must have forgotten it. */
    REQUIRE(!find(context, inode));
}

const struct cache_hooks kernel_hooks = {.drop_attributes = drop_attributes,
                                         .drop_pages = drop_pages,
                                         .drop_name = drop_name,
                                         .is_dropping_pages = is_dropping_pages,
                                         .is_dropping_names = is_dropping_names,
                                         .verify_dentry = verify_dentry,
                                         .filled = ignore_fill,
                                         .changed = ignore,
                                         .losing_name = ignore_name,
                                         .freeing = freeing};
