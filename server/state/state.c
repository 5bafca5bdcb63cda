#include "server/state/state.h"

#include "common/base.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    KEY_HAS_BYTES = 1,
    LONGEST_NUMBER = 10, /* 64 bits, seven to a byte */
    SIZE_BYTES = 4,
};

enum numbers_field {
    NUMBERS_PLACE = 1,
    NUMBERS_VALUE = 2,
};

void state_fail(struct state *state, int error)
{
    if (!state->error)
        state->error = error;
}

void state_destroy(struct state *state)
{
    for (size_t i = 0; state->owns_fds && i < state->fd_count; i++) {
        if (state->fds[i] >= 0)
            close(state->fds[i]);
    }
    free(state->fds);
    free(state->data);
    *state = (struct state){0};
}

/* Returns the array with room for `needed` elements, or NULL and leaves it as it was. */
static void *grow(struct state *state, void *array, size_t *capacity, size_t needed, size_t each)
{
    if (array && needed <= *capacity)
        return array;
    size_t larger = MAX(2 * needed, 256);
    void *grown = reallocarray(array, larger, each);
    if (grown)
        *capacity = larger;
    else
        state_fail(state, -ENOMEM);
    return grown;
}

uint8_t *state_extend(struct state *state, size_t size)
{
    uint8_t *data = grow(state, state->data, &state->capacity, state->size + size, 1);

    if (!data)
        return NULL;
    state->data = data;
    state->size += size;
    return data + state->size - size;
}

void state_append(struct state *state, const void *bytes, size_t size)
{
    uint8_t *room = state_extend(state, size);

    if (room && size > 0)
        memcpy(room, bytes, size);
}

void state_put(struct state *state, unsigned field, uint64_t number)
{
    uint8_t *at = number ? state_extend(state, 1 + LONGEST_NUMBER) : NULL;

    assert(field < STATE_FIELDS);
    if (!at)
        return;
    *at++ = (uint8_t)(2 * field);
    for (; number >= 0x80; number >>= 7)
        *at++ = (uint8_t)(number | 0x80);
    *at++ = (uint8_t)number;
    state->size = (size_t)(at - state->data);
}

size_t state_begin(struct state *state, unsigned field)
{
    uint8_t *room = state_extend(state, 1 + SIZE_BYTES);

    assert(field < STATE_FIELDS);
    if (room)
        *room = (uint8_t)(2 * field + KEY_HAS_BYTES);
    return state->size;
}

size_t state_begin_item(struct state *state)
{
    return state_begin(state, 0);
}

void state_end(struct state *state, size_t start)
{
    uint32_t size = htole32((uint32_t)(state->size - start));

    if (state->size - start > UINT32_MAX)
        state_fail(state, -EFBIG);
    if (!state->error)
        memcpy(state->data + start - SIZE_BYTES, &size, SIZE_BYTES);
}

void state_put_bytes(struct state *state, unsigned field, const void *bytes, size_t size)
{
    size_t start = state_begin(state, field);

    state_append(state, bytes, size);
    state_end(state, start);
}

void state_put_numbers(struct state *state, unsigned field, const uint64_t *numbers, size_t count)
{
    size_t list = state_begin(state, field);

    for (size_t i = 0; i < count; i++) {
        if (numbers[i] == 0)
            continue;
        size_t item = state_begin_item(state);
        state_put(state, NUMBERS_PLACE, i);
        state_put(state, NUMBERS_VALUE, numbers[i]);
        state_end(state, item);
    }
    state_end(state, list);
}

void state_put_text(struct state *state, unsigned field, const char *text)
{
    if (text)
        state_put_bytes(state, field, text, strlen(text) + 1);
}

void state_put_fd(struct state *state, unsigned field, int fd)
{
    if (fd < 0)
        return;
    int *fds = grow(state, state->fds, &state->fd_capacity, state->fd_count + 1, sizeof *fds);
    if (!fds)
        return;
    state->fds = fds;
    fds[state->fd_count++] = fd;
    state_put(state, field, state->fd_count);
}

/* These return where the next field starts, or NULL if this one does not end by `end`. */

static const uint8_t *read_number(const uint8_t *at, const uint8_t *end, uint64_t *number)
{
    *number = 0;
    for (unsigned shift = 0; at < end && shift < 64; shift += 7) {
        *number |= (uint64_t)(*at & 0x7f) << shift;
        if (*at++ < 0x80)
            return at;
    }
    return NULL;
}

static const uint8_t *read_bytes(const uint8_t *at, const uint8_t *end, uint64_t *size)
{
    uint32_t little;

    if (end - at < SIZE_BYTES)
        return NULL;
    memcpy(&little, at, SIZE_BYTES);
    at += SIZE_BYTES;
    *size = le32toh(little);
    return *size <= (size_t)(end - at) ? at + *size : NULL;
}

static void parse(struct record *record, struct state *state, struct state_bytes bytes)
{
    record->state = state;
    record->has_number = record->has_bytes = 0;
    if (bytes.size == 0)
        return;
    for (const uint8_t *at = bytes.data, *end = at + bytes.size; at < end;) {
        unsigned field = *at / 2;
        bool has_bytes = *at & KEY_HAS_BYTES;
        uint64_t number;
        at = has_bytes ? read_bytes(at + 1, end, &number) : read_number(at + 1, end, &number);
        if (!at) {
            state_fail(state, -EBADMSG);
            return;
        }
        if (field >= STATE_FIELDS)
            continue;
        uint32_t bit = UINT32_C(1) << field;
        if ((record->has_number | record->has_bytes) & bit) {
            state_fail(state, -EBADMSG);
            return;
        }
        *(has_bytes ? &record->has_bytes : &record->has_number) |= bit;
        record->fields[field].number = number;
        record->fields[field].data = has_bytes ? at - number : NULL;
    }
}

void record_open_state(struct record *record, struct state *state)
{
    parse(record, state, (struct state_bytes){state->data, state->size});
}

struct state_bytes record_get_bytes(const struct record *record, unsigned field)
{
    if (!(record->has_bytes & UINT32_C(1) << field))
        return (struct state_bytes){0};
    return (struct state_bytes){record->fields[field].data, (size_t)record->fields[field].number};
}

bool record_open(struct record *record, const struct record *parent, unsigned field)
{
    struct state_bytes bytes = record_get_bytes(parent, field);

    parse(record, parent->state, bytes);
    return bytes.data;
}

struct record_list record_list(const struct record *record, unsigned field)
{
    return (struct record_list){record->state, record_get_bytes(record, field)};
}

bool record_next(struct record_list *list, struct record *item)
{
    uint64_t size;

    if (list->rest.size == 0 || list->state->error)
        return false;
    const uint8_t *start = list->rest.data;
    const uint8_t *end = start + list->rest.size;
    const uint8_t *next = *start == KEY_HAS_BYTES ? read_bytes(start + 1, end, &size) : NULL;
    if (!next) {
        state_fail(list->state, -EBADMSG);
        return false;
    }
    list->rest = (struct state_bytes){next, (size_t)(end - next)};
    parse(item, list->state, (struct state_bytes){next - size, (size_t)size});
    return !list->state->error;
}

void record_copy(const struct record *record, unsigned field, void *bytes, size_t size)
{
    struct state_bytes found = record_get_bytes(record, field);

    if (found.data && found.size == size)
        memcpy(bytes, found.data, size);
    else if (found.data)
        state_fail(record->state, -EBADMSG);
}

void record_add_numbers(const struct record *record, unsigned field, uint64_t *numbers,
                        size_t count)
{
    struct record_list list = record_list(record, field);
    struct record item;

    while (record_next(&list, &item)) {
        if (record_get(&item, NUMBERS_PLACE) < count)
            numbers[record_get(&item, NUMBERS_PLACE)] += record_get(&item, NUMBERS_VALUE);
    }
}

const char *record_get_text(const struct record *record, unsigned field)
{
    struct state_bytes found = record_get_bytes(record, field);

    if (!found.data || (found.size > 0 && found.data[found.size - 1] == '\0'))
        return (const char *)found.data;
    state_fail(record->state, -EBADMSG);
    return NULL;
}

void record_copy_text(const struct record *record, unsigned field, char *text, size_t size)
{
    const char *found = record_get_text(record, field);

    *text = '\0';
    if (found && strlen(found) < size)
        memcpy(text, found, strlen(found) + 1);
    else if (found)
        state_fail(record->state, -EBADMSG);
}

int record_get_fd(const struct record *record, unsigned field)
{
    struct state *state = record->state;
    uint64_t place = record_get(record, field);

    if (place == 0)
        return -1;
    if (place <= state->fd_count && state->fds[place - 1] >= 0)
        return state->fds[place - 1];
    state_fail(state, -EBADMSG);
    return -1;
}

int record_take_fd(const struct record *record, unsigned field)
{
    int fd = record_get_fd(record, field);

    assert(record->state->owns_fds);
    if (fd >= 0)
        record->state->fds[record_get(record, field) - 1] = -1;
    return fd;
}

bool state_index_add(struct state_index *index, struct state *state, void *thing)
{
    void **each = grow(state, index->each, &index->capacity, index->count + 1, sizeof *each);

    if (!each)
        return false;
    index->each = each;
    each[index->count++] = thing;
    return true;
}

void *record_get_indexed(const struct record *record, unsigned field,
                         const struct state_index *index)
{
    uint64_t place = record_get(record, field);

    if (place > index->count)
        state_fail(record->state, -EBADMSG);
    return place > 0 && place <= index->count ? index->each[place - 1] : NULL;
}
