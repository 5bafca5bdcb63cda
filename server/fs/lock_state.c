#include "server/fs/lock_state.h"

#include "common/base.h"
#include "server/fs/locked_file.h"

#include <errno.h>
#include <stdlib.h>

#define MUTEX_TIMEOUT (50 * MILLISECOND)

enum handle_field {
    HANDLE_OWNERS = 1,
    HANDLE_SPARE = 2,
};

/* An owner with ranges through several handles is under each, but only once with its descriptor. */
enum owner_field {
    OWNER_PROC_ID = 1,
    OWNER_CLIENT_ID = 2,
    OWNER_FD = 3,
    OWNER_FLOCK_TYPE = 4,
    OWNER_IS_LENT = 5,
    OWNER_RANGES = 6,
};

enum range_field {
    RANGE_FIRST = 1,
    RANGE_LENGTH = 2, /* 0 for all the rest */
    RANGE_TYPE = 3,
};

static int take_mutex(struct locked_file *file)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t nanoseconds = (uint64_t)now.tv_nsec + MUTEX_TIMEOUT;
    struct timespec deadline = {now.tv_sec + (time_t)(nanoseconds / SECOND),
                                (long)(nanoseconds % SECOND)};
    return pthread_mutex_timedlock(&file->mutex, &deadline) == 0 ? 0 : -EBUSY;
}

static bool has_range_through(const struct owner *owner, const struct lock_handle *handle)
{
    const struct range *range;

    LIST_FOREACH (range, &owner->ranges, link) {
        if (range->taken_through == handle)
            return true;
    }
    return false;
}

static void write_owner(struct state *state, const struct owner *owner,
                        const struct lock_handle *handle)
{
    const struct range *range;
    size_t item = state_begin_item(state);

    state_put(state, OWNER_PROC_ID, owner->proc_id);
    state_put_bytes(state, OWNER_CLIENT_ID, owner->client_id, owner->client_id_length);
    if (LIST_FIRST(&owner->ranges)->taken_through == handle)
        state_put_fd(state, OWNER_FD, owner->fd);
    state_put(state, OWNER_FLOCK_TYPE, owner->flock_type);
    state_put(state, OWNER_IS_LENT, owner->lender == handle);
    size_t list = state_begin(state, OWNER_RANGES);
    LIST_FOREACH (range, &owner->ranges, link) {
        if (range->taken_through != handle)
            continue;
        size_t start = state_begin_item(state);
        state_put(state, RANGE_FIRST, range->span.first);
        state_put(state, RANGE_LENGTH, p9_range_length(range->span));
        state_put(state, RANGE_TYPE, range->type);
        state_end(state, start);
    }
    state_end(state, list);
    state_end(state, item);
}

int lock_save(struct state *state, unsigned field, struct lock_handle *handle)
{
    struct locked_file *file = handle->file;
    const struct owner *owner;

    if (!file)
        return 0;
    if (take_mutex(file) != 0)
        return -EBUSY;
    size_t start = state_begin(state, field);
    size_t list = state_begin(state, HANDLE_OWNERS);
    LIST_FOREACH (owner, &file->owners, link) {
        if (owner->quota == handle->quota && has_range_through(owner, handle))
            write_owner(state, owner, handle);
    }
    state_end(state, list);
    if (handle->has_spare)
        state_put_fd(state, HANDLE_SPARE, handle->spare_fd);
    state_end(state, start);
    pthread_mutex_unlock(&file->mutex);
    return 0;
}

static int read_ranges(const struct record *saved, struct owner *owner, struct lock_handle *handle)
{
    struct record_list list = record_list(saved, OWNER_RANGES);
    struct range *last = NULL;
    struct record item;

    while (record_next(&list, &item)) {
        uint64_t first = record_get(&item, RANGE_FIRST);
        uint64_t type = record_get(&item, RANGE_TYPE);
        if (first > P9_RANGE_END || type > P9_LOCK_WRITE)
            return -EBADMSG;
        struct range *range = malloc(sizeof *range);
        if (!range)
            return -ENOMEM;
        *range = (struct range){.span = p9_range_of(first, record_get(&item, RANGE_LENGTH)),
                                .type = (uint8_t)type,
                                .taken_through = handle};
        if (last)
            LIST_INSERT_AFTER(last, range, link);
        else
            LIST_INSERT_HEAD(&owner->ranges, range, link);
        last = range;
        handle->quota->ranges++;
    }
    return last ? 0 : -EBADMSG;
}

static int read_owner(const struct record *saved, struct lock_handle *handle)
{
    struct state_bytes client_id = record_get_bytes(saved, OWNER_CLIENT_ID);
    struct p9_lock name = {.proc_id = (uint32_t)record_get(saved, OWNER_PROC_ID),
                           .client_id = {(const char *)client_id.data, (uint16_t)client_id.size}};

    if (!client_id.data || client_id.size > LOCK_CLIENT_ID_MAX ||
        record_get(saved, OWNER_FLOCK_TYPE) > P9_LOCK_UNLOCK)
        return -EBADMSG;
    struct owner *owner = locked_file_find_owner(handle->file, handle->quota, &name);
    if (!owner) {
        owner = locked_file_add_owner(handle->file, handle->quota, &name);
        if (!owner)
            return -ENOMEM;
        handle->quota->descriptors++;
    }
    if (owner->fd < 0)
        owner->fd = record_take_fd(saved, OWNER_FD);
    owner->flock_type = (uint8_t)record_get(saved, OWNER_FLOCK_TYPE);
    if (record_get(saved, OWNER_IS_LENT))
        owner->lender = handle;
    return read_ranges(saved, owner, handle);
}

int lock_restore(const struct record *parent, unsigned field, struct lock_handle *handle)
{
    struct record saved;
    struct record item;
    int error = 0;

    if (!record_open(&saved, parent, field))
        return 0;
    struct locked_file *file = lock_find_file(handle);
    if (!file)
        return -ENOMEM;
    if (take_mutex(file) != 0)
        return -EBUSY;
    struct record_list owners = record_list(&saved, HANDLE_OWNERS);
    while (!error && record_next(&owners, &item))
        error = read_owner(&item, handle);
    handle->spare_fd = record_take_fd(&saved, HANDLE_SPARE);
    handle->has_spare = handle->spare_fd >= 0;
    handle->quota->spares += handle->has_spare;
    pthread_mutex_unlock(&file->mutex);
    return error;
}
