#include "client/fs/services/small_files.h"

#include "client/fs/services/fid_lookup.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define PAGE (4 * KIB)
#define LARGEST_READ (128 * KIB)
#define LEAST_CHARGE (16 * KIB) /* which bounds the number of files too */
#define LEAST_BUDGET LARGEST_READ
#define FIRST_BUDGET MIB
#define MOST_BUDGET (16 * MIB)
#define LIFETIME (10 * SECOND)
#define LONGEST_PAUSE (2 * SECOND) /* between the opens of one run */

enum {
    HITS_TO_SPREAD = 4,
    HITS_PER_TOP_UP = 16,
    DENTRIES_TO_SEARCH = 256,
};

struct fetch {
    struct request request;
    struct fid *fid;
};

uint32_t small_files_first_read(struct fs *fs, const struct inode *inode)
{
    uint64_t wanted = MIN(inode->attributes.size + PAGE, LARGEST_READ);

    return (uint32_t)(MIN(wanted, chain_data_room(fs_session(fs))) / PAGE * PAGE);
}

static size_t charge_of(uint32_t asked_for)
{
    return MAX(asked_for, LEAST_CHARGE);
}

void small_files_drop(struct fs *fs, struct small_file *file, bool was_used)
{
    size_t charge = charge_of(file->asked_for);
    size_t budget = fs->small_files.budget;

    if (was_used) {
        fs->small_files.hits++;
        fs->small_files.budget = MIN(budget + charge, MOST_BUDGET);
    } else {
        fs->small_files.unused_bytes += file->data.count;
        fs->small_files.budget = MAX(budget - MIN(budget, 2 * charge), LEAST_BUDGET);
    }
    fs->small_files.bytes -= charge;
    TAILQ_REMOVE(&fs->small_files.files, file, link);
    file->inode->fetched = NULL;
    inode_release(&fs->cache, file->inode);
    free(unconst(file->data.data));
    free(file);
}

static void set_timer(struct fs *fs)
{
    struct timeval delay = clock_timeval(LIFETIME / 4);

    if (!TAILQ_EMPTY(&fs->small_files.files) && !evtimer_pending(fs->small_files.timer, NULL))
        evtimer_add(fs->small_files.timer, &delay);
}

static void drop_older_than(struct fs *fs, uint64_t time)
{
    for (struct small_file *next, *file = TAILQ_FIRST(&fs->small_files.files); file; file = next) {
        next = TAILQ_NEXT(file, link);
        if (!file->is_in_flight && file->ticket.time < time)
            small_files_drop(fs, file, false);
    }
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    drop_older_than(context, clock_now() - LIFETIME);
    set_timer(context);
}

int small_files_open(struct fs *fs)
{
    fs->small_files.budget = FIRST_BUDGET;
    fs->small_files.timer = evtimer_new(fs->base, on_timer, fs);
    return fs->small_files.timer ? 0 : -ENOMEM;
}

void small_files_close(struct fs *fs)
{
    drop_older_than(fs, UINT64_MAX);
    if (fs->small_files.fetched_bytes > 0)
        log_line("fetched ahead %" PRIu64 " bytes of small files, of which %" PRIu64 " went unused",
                 fs->small_files.fetched_bytes, fs->small_files.unused_bytes);
}

static int finish_fetch(struct request *request, int error)
{
    const struct fid *fid = ((struct fetch *)request)->fid;
    struct small_file *file = request->inode->fetched;
    int confirmed = fid_lookup_confirm(request, fid, error);

    if (confirmed || error)
        return confirmed ? confirmed : error;
    struct p9_payload data = steps_reply(request, P9_TREAD)->payload;
    void *copy = malloc(MAX(data.count, 1));
    if (!copy)
        return -ENOMEM;
    file->data = (struct p9_payload){memcpy(copy, data.data, data.count), data.count};
    file->attributes = *steps_attributes(request, fid);
    file->ticket = request->ticket;
    request->fs->small_files.fetched_bytes += data.count;
    return DONE;
}

static int start_fetch(struct request *request)
{
    struct fetch *fetch = (struct fetch *)request;

    if (request->in_doubt || cache_is_ahead(request->inode))
        return -EAGAIN;
    int status = fid_lookup_by_name(request, request->inode, &fetch->fid);
    if (status != READY)
        return status;
    steps_add(request, P9_TLOPEN, fetch->fid)->open_flags = P9_OPEN_READ;
    steps_add(request, P9_TREAD, fetch->fid)->io.count = request->inode->fetched->asked_for;
    return steps_send(request, finish_fetch);
}

static void end_fetch(struct request *request, int error)
{
    struct small_file *file = request->inode->fetched;

    file->is_in_flight = false;
    if (error)
        small_files_drop(request->fs, file, false);
    request_wake(&request->inode->waiters);
}

static bool is_worth_it(const struct request *cause, const struct inode *inode)
{
    uint64_t now = cause->arrival.time;

    return inode && inode != cause->inode && S_ISREG(inode->attributes.mode) && !inode->fetched &&
           inode->attributes.size < LARGEST_READ && LIST_EMPTY(&inode->handles) &&
           cache_is_vouched(inode, now) && !cache_is_ahead(inode) &&
           !cache_may_reread(inode, cause->caller.uid, now);
}

/* Returns false if there is no room for more. */
static bool fetch_file(struct request *cause, struct inode *inode)
{
    static const struct request_kind kind = {
        .size = sizeof(struct fetch), .start = start_fetch, .ended = end_fetch};
    struct fs *fs = cause->fs;
    uint32_t asked_for = small_files_first_read(fs, inode);
    /* On a narrow link the budget must not hold up the requests that programs wait for. */
    size_t budget = MIN(fs->small_files.budget, rpc_window(fs_session(fs)->rpc, WINDOW_READS));

    if (asked_for <= inode->attributes.size)
        return true;
    struct small_file *file = fs->small_files.bytes < budget ? malloc(sizeof *file) : NULL;
    struct request *request = file ? request_new_internal(fs, &kind, inode) : NULL;
    if (!request) {
        free(file);
        return false;
    }
    *file = (struct small_file){.inode = inode_hold(inode),
                                .user = cause->caller.uid,
                                .asked_for = asked_for,
                                .is_in_flight = true};
    inode->fetched = file;
    fs->small_files.bytes += charge_of(asked_for);
    TAILQ_INSERT_TAIL(&fs->small_files.files, file, link);
    set_timer(fs);
    if (caller_copy(&request->caller, steps_caller(cause)) == 0)
        request_start_soon(request);
    else
        request_refuse(request, -ENOMEM);
    return true;
}

/* Wraps round to the siblings before `first` as well, since a program may sort them. Counts each
 * dentry against `*searches`, and makes that 0 when the budget is spent. */
static void fetch_from(struct request *cause, const struct dentry *first, unsigned *searches)
{
    for (const struct dentry *dentry = first; dentry && *searches > 0;) {
        --*searches;
        if (is_worth_it(cause, dentry->inode) && !fetch_file(cause, dentry->inode))
            *searches = 0;
        dentry = dentry_next_sibling(dentry, first);
    }
}

/* Only those directories have files to fetch that were listed before, as by a shell's pattern. */
static void fetch_beside(struct request *cause, const struct inode *directory, unsigned *searches)
{
    const struct dentry *own = inode_dentry(directory);

    for (const struct dentry *dentry = own; dentry && *searches > 0;) {
        --*searches;
        if (dentry != own && dentry->inode)
            fetch_from(cause, TAILQ_FIRST(&dentry->inode->children), searches);
        dentry = dentry_next_sibling(dentry, own);
    }
}

static bool is_spreading(const struct request *request)
{
    const struct fs *fs = request->fs;

    return fs->small_files.hits >= HITS_TO_SPREAD &&
           request->arrival.time < fs->small_files.last_open + LONGEST_PAUSE;
}

void small_files_note_open(struct request *request)
{
    struct fs *fs = request->fs;
    const struct dentry *dentry = inode_dentry(request->inode);
    unsigned searches = DENTRIES_TO_SEARCH;
    bool follows = request->arrival.time < fs->small_files.last_open + LONGEST_PAUSE;
    bool is_in_same_directory = follows && dentry->parent->key == fs->small_files.last_directory;
    bool is_due = request->inode->fetched ? fs->small_files.hits % HITS_PER_TOP_UP == HITS_TO_SPREAD
                                          : is_in_same_directory || is_spreading(request);

    if (!follows)
        fs->small_files.hits = 0;
    fs->small_files.last_open = request->arrival.time;
    fs->small_files.last_directory = dentry->parent->key;
    fs->small_files.last_reader = request->caller.pid;
    if (!is_due)
        return;
    fetch_from(request, dentry, &searches);
    if (is_spreading(request))
        fetch_beside(request, dentry->parent, &searches);
}

void small_files_note_listing(struct request *request)
{
    unsigned searches = DENTRIES_TO_SEARCH;

    if (is_spreading(request) && request->caller.pid == request->fs->small_files.last_reader &&
        request->fs->reconnector.state == RECONNECTOR_UP)
        fetch_from(request, TAILQ_FIRST(&request->inode->children), &searches);
}
