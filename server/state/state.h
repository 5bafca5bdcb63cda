/* The format in which one server process passes its state to another, perhaps of another release.
 *
 * A state is a record, and a table of descriptors. A record is a row of fields in any order:
 *
 *   key[1] number      key = 2 * field; the number in LEB128
 *   key[1] size[4] bytes   key = 2 * field + 1; the size is little-endian
 *
 * Bytes may hold text, a record, or a list, whose items are records under field 0. A descriptor is
 * its place in the table, counted from 1.
 *
 * Each module numbers its own fields, from 1 to 31, in an enum, and never reuses a number. A reader
 * skips fields that it does not know, and reads an absent one as 0 or empty. So to add a field, add
 * it to the enum, put it and get it, with 0 for how things were before. Only a change that cannot
 * be made like that raises STATE_VERSION, and the reader must then still take the older versions.
 *
 * A mistake or a lack of memory sets `error`, so callers need not check each call. A state belongs
 * to one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    STATE_VERSION = 1,
    STATE_FIELDS = 32,
};

/* Starts zeroed. */
struct state {
    uint8_t *data;
    size_t size, capacity;
    int *fds; /* -1 where one has been taken */
    size_t fd_count, fd_capacity;
    bool owns_fds; /* as after state_receive; a writer only borrows them */
    int error;     /* the first: 0 or a negative errno */
};

void state_fail(struct state *state, int error);
/* Frees it, and closes the descriptors that it owns. */
void state_destroy(struct state *state);

/* Writing. */

void state_put(struct state *state, unsigned field, uint64_t number);
void state_put_bytes(struct state *state, unsigned field, const void *bytes, size_t size);
/* An array, as a list of the places and values of those that are not 0. */
void state_put_numbers(struct state *state, unsigned field, const uint64_t *numbers, size_t count);
/* These two leave the field out for NULL and for a negative descriptor. */
void state_put_text(struct state *state, unsigned field, const char *text);
void state_put_fd(struct state *state, unsigned field, int fd);

/* What is put between these two is the field's bytes: a record, a list, or those of state_extend.
 * state_begin_item is for the items of a list. Both return the `start` for state_end. */
size_t state_begin(struct state *state, unsigned field);
size_t state_begin_item(struct state *state);
void state_end(struct state *state, size_t start);
/* Room for that many bytes at the end, to be filled in at once; or NULL. */
uint8_t *state_extend(struct state *state, size_t size);
void state_append(struct state *state, const void *bytes, size_t size);

/* Reading. All that is returned borrows from the state. */

struct state_bytes {
    const uint8_t *data; /* NULL if the field is absent */
    size_t size;
};

struct record {
    struct state *state;

    /* Private. */
    uint32_t has_number, has_bytes; /* a bit for each field */
    struct {
        uint64_t number; /* or the size */
        const uint8_t *data;
    } fields[STATE_FIELDS];
};

struct record_list {
    struct state *state;
    struct state_bytes rest;
};

/* Opens the outermost record. */
void record_open_state(struct record *record, struct state *state);
/* Returns false, and an empty record, if the field is absent. */
bool record_open(struct record *record, const struct record *parent, unsigned field);
struct record_list record_list(const struct record *record, unsigned field);
/* Returns false at the end, and once the state has an error. */
bool record_next(struct record_list *list, struct record *item);

static inline uint64_t record_get(const struct record *record, unsigned field)
{
    return record->has_number & UINT32_C(1) << field ? record->fields[field].number : 0;
}

struct state_bytes record_get_bytes(const struct record *record, unsigned field);
/* For a field of just that size. If it is absent, `bytes` stays as it is. */
void record_copy(const struct record *record, unsigned field, void *bytes, size_t size);
/* Adds those of state_put_numbers to an array. Any beyond its end are left out. */
void record_add_numbers(const struct record *record, unsigned field, uint64_t *numbers,
                        size_t count);
/* Terminated. NULL if the field is absent. */
const char *record_get_text(const struct record *record, unsigned field);
/* Copies text, which must fit. An absent field gives the empty text. */
void record_copy_text(const struct record *record, unsigned field, char *text, size_t size);
/* These two return -1 if the field is absent. One that is taken becomes the caller's. */
int record_get_fd(const struct record *record, unsigned field);
int record_take_fd(const struct record *record, unsigned field);

/* Where a thing that several others point at has been written. `round` tells one state from the
 * next, so that this never needs clearing. Starts zeroed. */
struct state_place {
    uint32_t round, place;
};

/* The things that a list's items have become, so that later fields can name them by their place,
 * counted from 1. Starts zeroed; free `each` afterwards. */
struct state_index {
    void **each;
    size_t count, capacity;
};

/* Returns false if out of memory. */
bool state_index_add(struct state_index *index, struct state *state, void *thing);
/* The thing that a field names, or NULL if the field is absent or wrong. */
void *record_get_indexed(const struct record *record, unsigned field,
                         const struct state_index *index);
