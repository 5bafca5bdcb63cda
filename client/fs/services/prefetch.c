#include "client/fs/services/prefetch.h"

#include "client/fs/services/listing.h"

#define SCOUT_SIZE (32 * KIB)

enum {
    /* Of a directory's children, and of its siblings: this bounds the waste for each listing. */
    SCOUTS_AT_ONCE = 8,
    HORIZON = MOUNT_LISTERS, /* in names */
};

/* Most of them end here, and the rest open the directory again. */
static void finish_scout(struct request *request, int error)
{
    struct handle *handle = request->handle;

    listing_keep((struct listing_request *)request, error);
    fid_release(handle->fid);
    handle->fid = NULL;
    request_end(request, 0);
}

static void start_scout(struct request *request)
{
    listing_fetch((struct listing_request *)request, SCOUT_SIZE, finish_scout);
}

static void end_scout(struct request *request, int error)
{
    (void)error;
    request->handle->listing.prefetching = false;
    request_wake(&request->inode->waiters);
}

static void send_scout(struct request *cause, struct inode *directory)
{
    static const struct request_kind kind = {
        .size = sizeof(struct listing_request), .start = start_scout, .ended = end_scout};
    struct handle *handle = handle_for_listing(cause->mount, directory);
    struct listing_request *scout =
        handle ? request_new_internal(cause->mount, &kind, directory) : NULL;

    if (!scout)
        return;
    scout->plus = true;
    scout->request.handle = handle_hold(handle);
    handle->listing.prefetching = true;
    if (caller_copy(&scout->request.caller, request_caller(cause)) == 0)
        request_start_soon(&scout->request);
    else
        request_end(&scout->request, 0);
}

/* Without a watch, what is fetched early would have expired by the time it is wanted. */
static bool is_worth_it(const struct request *cause, const struct dentry *name)
{
    const struct inode *inode = name->inode;

    return inode && inode_is_directory(inode) && inode->lookups > 0 && !inode->lister &&
           inode->listing_expires < cause->arrived && inode->watch != WATCH_REFUSED &&
           name->directory->watch != WATCH_REFUSED;
}

/* Goes round to the names before `first` as well, since a program may sort them. */
static void scout_from(struct request *cause, const struct dentry *first)
{
    const struct dentry *name = first;
    unsigned sent = 0;

    for (unsigned seen = 0; name && seen < HORIZON && sent < SCOUTS_AT_ONCE; seen++) {
        if (is_worth_it(cause, name)) {
            send_scout(cause, name->inode);
            sent++;
        }
        const struct dentry *next = TAILQ_NEXT(name, sibling);
        name = next ? next : TAILQ_FIRST(&name->directory->children);
        if (name == first)
            break;
    }
}

void prefetch_around(struct request *request)
{
    struct inode *directory = request->inode;
    const struct dentry *name = TAILQ_FIRST(&directory->names);

    directory->listed_by = request->caller.pid;
    if (!name || name->directory->listed_by != request->caller.pid ||
        request->handle != directory->lister)
        return;
    scout_from(request, TAILQ_FIRST(&directory->children));
    scout_from(request, name);
}
