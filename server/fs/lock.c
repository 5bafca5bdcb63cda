#include "server/fs/lock.h"

#include "common/base.h"
#include "server/fs/host_lock.h"
#include "server/fs/locked_file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

enum {
    MAX_SPARES = 16, /* of one session */
};

static struct locked_file *add_file(struct table *files, const uint64_t key[2])
{
    struct locked_file *file = calloc(1, sizeof *file);

    if (!file)
        return NULL;
    memcpy(file->key, key, sizeof file->key);
    pthread_mutex_init(&file->mutex, NULL);
    if (table_add(files, &file->entry, file->key, sizeof file->key) != 0) {
        free(file);
        return NULL;
    }
    return file;
}

struct locked_file *lock_find_file(struct lock_handle *handle)
{
    struct lock_table *table = handle->table;
    const uint64_t key[2] = {handle->id.device, handle->id.inode};

    pthread_mutex_lock(&table->mutex);
    if (!handle->file) {
        struct table_entry *entry = table_find(&table->files, key, sizeof key);
        handle->file =
            entry ? CONTAINER_OF(entry, struct locked_file, entry) : add_file(&table->files, key);
        if (handle->file)
            handle->file->handles++;
    }
    struct locked_file *file = handle->file;
    pthread_mutex_unlock(&table->mutex);
    return file;
}

/* Returns the handle's file with its mutex held, or NULL if out of memory. */
static struct locked_file *lock_file_of(struct lock_handle *handle)
{
    struct locked_file *file = lock_find_file(handle);

    if (file)
        pthread_mutex_lock(&file->mutex);
    return file;
}

static int span_of(const struct p9_lock *lock, struct p9_range *span)
{
    if (lock->start > P9_RANGE_END || lock->type > P9_LOCK_UNLOCK ||
        lock->client_id.length > LOCK_CLIENT_ID_MAX)
        return -EINVAL;
    *span = p9_range_of(lock->start, lock->length);
    return 0;
}

static int mirror_flock(struct owner *owner, uint8_t type)
{
    if (type == owner->flock_type)
        return 0;
    int error = host_lock_flock(owner->fd, type);
    /* flock(2) gives up the old lock before it tries for the new. */
    if (!error)
        owner->flock_type = type;
    else if (host_lock_flock(owner->fd, owner->flock_type) != 0)
        owner->flock_type = P9_LOCK_UNLOCK;
    return error;
}

/* Makes the flock agree with the owner's ranges, after they have changed or failed to. */
static void sync_flock(struct owner *owner)
{
    const struct range *only = LIST_FIRST(&owner->ranges);

    if (owner->flock_type == P9_LOCK_UNLOCK)
        return;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that LIST_REMOVE updates the head
    mirror_flock(owner, only && p9_range_is_whole_file(only->span) ? only->type : P9_LOCK_UNLOCK);
}

/* close(2) alone would leave the locks in place where host_lock_open() has had to duplicate a fid's
 * descriptor. */
static void unlock_and_close(const struct owner *owner, int fd)
{
    const struct range *range;

    LIST_FOREACH (range, &owner->ranges, link) {
        host_lock_set(fd, P9_LOCK_UNLOCK, range->span);
    }
    if (owner->flock_type != P9_LOCK_UNLOCK)
        host_lock_flock(fd, P9_LOCK_UNLOCK);
    close(fd);
}

/* Moves the owner's locks, all of which the host has as read locks, to a description that can take
 * write locks. The two overlap meanwhile, so nobody gets in between. */
static int make_writable(struct owner *owner, int fd, int proc)
{
    const struct range *range;
    int writable = host_lock_open(fd, proc, true, P9_LOCK_WRITE);
    int error = MIN(writable, 0);

    if (error)
        return error;
    /* Nothing to gain if the file cannot be opened for writing. And an exclusive flock(2) cannot be
     * held on two descriptions at once, so it cannot be moved without a gap. */
    if (hostfs_access_mode(writable) != O_RDWR || owner->flock_type == P9_LOCK_WRITE) {
        close(writable);
        return 0;
    }
    LIST_FOREACH (range, &owner->ranges, link) {
        if (!error)
            error = host_lock_set(writable, P9_LOCK_READ, range->span);
    }
    if (!error && owner->flock_type != P9_LOCK_UNLOCK)
        error = host_lock_flock(writable, owner->flock_type);
    unlock_and_close(owner, error ? writable : owner->fd);
    if (!error) {
        owner->fd = writable;
        owner->lender = NULL;
    }
    return error;
}

static int take_spare(struct lock_handle *handle)
{
    handle->has_spare = false;
    handle->quota->spares--;
    return handle->spare_fd;
}

static int add_owner(struct locked_file *file, struct lock_handle *handle, int fd, int proc,
                     bool may_write, const struct p9_lock *lock, struct owner **added)
{
    struct lock_quota *quota = handle->quota;
    bool reuses = handle->has_spare && may_write;
    /* A writable description makes execve(2) fail, so only a writable handle keeps one. */
    bool may_keep = may_write && handle->is_writable;

    if (quota->descriptors >= quota->max_descriptors)
        return -ENOLCK;
    struct owner *owner = locked_file_add_owner(file, quota, lock);
    if (!owner)
        return -ENOMEM;
    int own = reuses ? take_spare(handle) : host_lock_open(fd, proc, may_write, lock->type);
    if (own < 0) {
        LIST_REMOVE(owner, link);
        free(owner);
        return own;
    }
    owner->fd = own;
    owner->lender = may_keep ? handle : NULL;
    quota->descriptors++;
    *added = owner;
    return 0;
}

static void free_owner_if_empty(struct owner *owner)
{
    struct lock_handle *lender = owner->lender;

    if (!LIST_EMPTY(&owner->ranges))
        return;
    LIST_REMOVE(owner, link);
    if (lender && !lender->has_spare && owner->flock_type == P9_LOCK_UNLOCK &&
        owner->quota->spares < MAX_SPARES) {
        lender->has_spare = true;
        lender->spare_fd = owner->fd;
        owner->quota->spares++;
    } else {
        close(owner->fd);
    }
    owner->quota->descriptors--;
    free(owner);
}

static const struct range *find_conflict(const struct locked_file *file,
                                         const struct owner *requester, uint8_t type,
                                         struct p9_range span, const struct owner **holder)
{
    const struct range *range;

    LIST_FOREACH (*holder, &file->owners, link) {
        if (*holder == requester)
            continue;
        LIST_FOREACH (range, &(*holder)->ranges, link) {
            if (p9_range_overlaps(range->span, span) &&
                (type == P9_LOCK_WRITE || range->type == P9_LOCK_WRITE))
                return range;
        }
    }
    return NULL;
}

/* Takes `*range` and leaves NULL there. */
static void insert_range(struct owner *owner, struct range **range, struct range value)
{
    assert(*range);
    **range = value;
    LIST_INSERT_HEAD(&owner->ranges, *range, link);
    *range = NULL;
    owner->quota->ranges++;
}

static void remove_range(struct owner *owner, struct range *range)
{
    LIST_REMOVE(range, link);
    free(range);
    owner->quota->ranges--;
}

/* Makes `wanted` the owner's state over its span. That needs at most two new ranges, and must not
 * fail once the host has agreed, so they come from `spare`. */
static void record(struct owner *owner, struct range wanted, struct range *spare[2])
{
    const struct p9_range cut = wanted.span;

    for (struct range *range = LIST_FIRST(&owner->ranges), *next; range; range = next) {
        bool alike = range->type == wanted.type && range->taken_through == wanted.taken_through;
        struct p9_range merged = cut;
        struct p9_range rest[2];
        unsigned pieces = 0;

        next = LIST_NEXT(range, link);
        if (alike && p9_range_merge(&merged, range->span))
            p9_range_merge(&wanted.span, merged);
        else
            pieces = p9_range_subtract(range->span, cut, rest);
        if (pieces == 2) {
            range->span = rest[1];
            insert_range(owner, &spare[0], *range);
        }
        if (pieces > 0)
            range->span = rest[0];
        else
            remove_range(owner, range);
    }
    if (wanted.type != P9_LOCK_UNLOCK)
        insert_range(owner, &spare[1], wanted);
}

static bool would_split(const struct owner *owner, struct p9_range cut)
{
    const struct range *range;
    struct p9_range rest[2];

    LIST_FOREACH (range, &owner->ranges, link) {
        if (p9_range_subtract(range->span, cut, rest) == 2)
            return true;
    }
    return false;
}

static int change(struct owner *owner, struct range wanted)
{
    struct range *spare[2] = {malloc(sizeof **spare), malloc(sizeof **spare)};
    struct lock_quota *quota = owner->quota;
    int error = spare[0] && spare[1] ? 0 : -ENOMEM;

    if (quota->ranges >= quota->max_ranges &&
        (wanted.type != P9_LOCK_UNLOCK || would_split(owner, wanted.span)))
        error = -ENOLCK;
    if (!error && wanted.taken_through->may_mean_flock && p9_range_is_whole_file(wanted.span))
        error = mirror_flock(owner, wanted.type);
    if (!error)
        error = host_lock_set(owner->fd, wanted.type, wanted.span);
    if (!error)
        record(owner, wanted, spare);
    sync_flock(owner);
    free(spare[0]);
    free(spare[1]);
    free_owner_if_empty(owner);
    return error;
}

int lock_set(struct lock_handle *handle, int fd, int proc, bool may_write,
             const struct p9_lock *lock)
{
    struct range wanted = {.type = lock->type, .taken_through = handle};
    const struct owner *holder;
    int error = span_of(lock, &wanted.span);
    if (error)
        return error;
    struct locked_file *file = lock_file_of(handle);
    if (!file)
        return -ENOMEM;
    struct owner *owner = locked_file_find_owner(file, handle->quota, lock);
    if (lock->type != P9_LOCK_UNLOCK) {
        if (find_conflict(file, owner, lock->type, wanted.span, &holder))
            error = -EAGAIN;
        else if (!owner)
            error = add_owner(file, handle, fd, proc, may_write, lock, &owner);
        else if (lock->type == P9_LOCK_WRITE && may_write &&
                 hostfs_access_mode(owner->fd) == O_RDONLY)
            error = make_writable(owner, fd, proc);
    }
    if (!error && owner)
        error = change(owner, wanted);
    pthread_mutex_unlock(&file->mutex);
    return error;
}

int lock_test(struct lock_handle *handle, int fd, const struct p9_lock *lock,
              struct p9_lock *answer, char client_id[LOCK_CLIENT_ID_MAX])
{
    /* Linux's 9P client sends Tgetlock with the type "unlock", whatever F_GETLK asked about. */
    uint8_t type = lock->type == P9_LOCK_READ ? P9_LOCK_READ : P9_LOCK_WRITE;
    const struct owner *holder;
    struct p9_range span;
    int error = span_of(lock, &span);
    if (error)
        return error;
    struct locked_file *file = lock_file_of(handle);
    if (!file)
        return -ENOMEM;
    const struct owner *requester = locked_file_find_owner(file, handle->quota, lock);
    const struct range *range = find_conflict(file, requester, type, span, &holder);
    if (range) {
        memcpy(client_id, holder->client_id, holder->client_id_length);
        *answer = (struct p9_lock){.type = range->type,
                                   .start = range->span.first,
                                   .length = p9_range_length(range->span),
                                   .proc_id = holder->proc_id,
                                   .client_id = {client_id, holder->client_id_length}};
    } else {
        *answer = *lock;
        answer->type = P9_LOCK_UNLOCK;
        error = host_lock_test(requester ? requester->fd : fd, type, span, answer);
    }
    pthread_mutex_unlock(&file->mutex);
    return error;
}

static void drop_ranges(struct owner *owner, const struct lock_handle *handle)
{
    if (owner->lender == handle)
        owner->lender = NULL;
    for (struct range *range = LIST_FIRST(&owner->ranges), *next; range; range = next) {
        next = LIST_NEXT(range, link);
        if (range->taken_through == handle) {
            if (!owner->quota->is_foreign)
                host_lock_set(owner->fd, P9_LOCK_UNLOCK, range->span);
            remove_range(owner, range);
        }
    }
    if (!owner->quota->is_foreign)
        sync_flock(owner);
    free_owner_if_empty(owner);
}

void lock_close(struct lock_handle *handle)
{
    struct locked_file *file = handle->file;

    if (!file)
        return;
    pthread_mutex_lock(&file->mutex);
    for (struct owner *owner = LIST_FIRST(&file->owners), *next; owner; owner = next) {
        next = LIST_NEXT(owner, link);
        drop_ranges(owner, handle);
    }
    if (handle->has_spare)
        close(take_spare(handle));
    pthread_mutex_unlock(&file->mutex);

    pthread_mutex_lock(&handle->table->mutex);
    if (--file->handles == 0) {
        table_remove(&handle->table->files, &file->entry);
        free(file);
    }
    pthread_mutex_unlock(&handle->table->mutex);
    handle->file = NULL;
}
