/* Chooses the blocks of a worker's passes: file, direction, offset and length. It does no I/O.
 *
 * A pass moves as many bytes in each file as its range has. If job_tiles holds, that is each byte
 * once. Otherwise the offsets are drawn one by one, or skip, or are kept apart for reads and
 * writes, and then blocks may overlap.
 *
 * A struct pass belongs to one thread, and borrows its job. */
#pragma once

#include "client/verify/access/order.h"
#include "client/verify/config/job.h"

/* How far one direction has come in one file. */
struct pass_cursor {
    uint64_t position; /* in the order; with a skip, an offset; with a stride, the bytes so far */
    uint64_t key;
};

struct pass_file {
    uint64_t length;
    bool wraps; /* a skip past its end goes on from its start */

    /* Private. */
    uint64_t bytes_left;
    uint64_t draws;
    struct pass_cursor cursors[DIRECTIONS];
};

struct pass_block {
    size_t file;
    enum direction direction;
    uint64_t offset, length; /* within the file's range */
};

struct pass {
    struct pass_file *files; /* the caller sets their public fields after pass_init */
    size_t file_count;

    /* Private. */
    const struct job *job;
    uint64_t seed;
    bool draws_offsets, parts_directions;
    struct order_row rows[DIRECTIONS];
    size_t *unfinished; /* the files that have bytes left, in order */
    size_t unfinished_count, turn;
    uint64_t file_key, file_draws;
};

/* Returns 0 or -ENOMEM. Call pass_free either way. */
int pass_init(struct pass *pass, const struct job *job, uint64_t seed, size_t file_count);
void pass_free(struct pass *pass);

/* Passes are numbered from 0. */
void pass_begin(struct pass *pass, uint64_t number);
/* False at the end of the pass. A mixed job takes the other direction in place of `held`, unless
 * that is DIRECTIONS. */
bool pass_next(struct pass *pass, enum direction held, struct pass_block *block);
