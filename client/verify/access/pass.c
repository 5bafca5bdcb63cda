#include "client/verify/access/pass.h"

#include "client/verify/access/distribution.h"
#include "client/verify/base/mix.h"
#include "common/base.h"

#include <stdlib.h>
#include <string.h>

/* Added to a key, so that each choice has random numbers of its own. */
enum {
    FOR_DIRECTION = 1,
    FOR_SIZE,
    FOR_OFFSET,
    FOR_WRITES,
};

int pass_init(struct pass *pass, const struct job *job, uint64_t seed, size_t file_count)
{
    *pass = (struct pass){.files = calloc(file_count, sizeof *pass->files),
                          .file_count = file_count,
                          .job = job,
                          .seed = seed,
                          .draws_offsets = job_draws_offsets(job),
                          .parts_directions = job_parts_directions(job),
                          .unfinished = calloc(file_count, sizeof *pass->unfinished)};
    for (size_t i = 0; i < DIRECTIONS; i++) {
        if (job->blocks[i].split.count > 0)
            order_row_init(&pass->rows[i], &job->blocks[i].split, seed);
    }
    return pass->files && pass->unfinished ? 0 : -ENOMEM;
}

void pass_free(struct pass *pass)
{
    free(pass->files);
    free(pass->unfinished);
}

/* Reads and writes that go their own ways each cover only a part of the range in a pass. Given the
 * time, they go on from there, and start again when they reach the end. */
static bool goes_round(const struct pass *pass)
{
    return pass->parts_directions && pass->job->time_based;
}

void pass_begin(struct pass *pass, uint64_t number)
{
    pass->file_key = mix(pass->seed, number);
    pass->unfinished_count = pass->turn = 0;
    for (size_t i = 0; i < pass->file_count; i++) {
        struct pass_file *file = &pass->files[i];
        file->bytes_left = file->length;
        if (file->length > 0)
            pass->unfinished[pass->unfinished_count++] = i;
        if (number > 0 && goes_round(pass))
            continue;
        file->draws = 0;
        file->cursors[DIRECTION_READ] = (struct pass_cursor){0, mix(pass->file_key, i)};
        file->cursors[DIRECTION_WRITE] =
            (struct pass_cursor){0, mix(pass->file_key + FOR_WRITES, i)};
    }
}

static uint64_t random_for(const struct pass_file *file, uint64_t purpose)
{
    return mix(file->cursors[DIRECTION_READ].key + purpose, file->draws);
}

static enum direction choose_direction(const struct pass *pass, const struct pass_file *file,
                                       enum direction held)
{
    uint64_t percent = pass->job->read_percent;

    if (percent == 0 || percent == 100)
        return percent ? DIRECTION_READ : DIRECTION_WRITE;
    if (held != DIRECTIONS)
        return held == DIRECTION_READ ? DIRECTION_WRITE : DIRECTION_READ;
    return random_for(file, FOR_DIRECTION) % 100 < percent ? DIRECTION_READ : DIRECTION_WRITE;
}

/* Each of these four gives an empty block if the cursor has come to its end. */

static struct order_block next_in_order(const struct order *order, struct pass_cursor *cursor)
{
    struct order_block block = {0};
    uint64_t count = order_count(order);

    while (block.length == 0 && cursor->position < count)
        block = order_block_at(order, cursor->position++);
    return block;
}

/* As fio does it: the first block is at the start, and a backward skip leads from there to the
 * end. */
static struct order_block next_after_skip(const struct order *order, struct pass_cursor *cursor,
                                          const struct pass_file *file, int64_t skip)
{
    struct order_block block = {0, order_draw_size(order, random_for(file, FOR_SIZE))};
    int64_t length = (int64_t)file->length;
    int64_t offset = cursor->position > 0 ? (int64_t)cursor->position + skip : 0;

    if (offset < 0)
        offset = length + skip;
    else if (offset >= length && file->wraps && cursor->position < file->length)
        offset = 0;
    if (offset < 0 || offset + (int64_t)block.length > length)
        return (struct order_block){0};
    block.offset = (uint64_t)offset;
    cursor->position = block.offset + block.length;
    return block;
}

/* After the last zone, it goes on with the first. */
static struct order_block next_in_stride(const struct order *order, struct pass_cursor *cursor,
                                         const struct pass_file *file,
                                         const struct job_stride *stride)
{
    uint64_t step = stride->size + stride->skip, within = cursor->position % stride->size;
    uint64_t zone = cursor->position / stride->size % howmany(file->length, step);
    struct order_block block = {zone * step + within,
                                order_draw_size(order, random_for(file, FOR_SIZE))};

    block.length = MIN(block.length, stride->size - within);
    if (block.offset + block.length > file->length)
        return (struct order_block){0};
    cursor->position += block.length;
    return block;
}

static struct order_block next_drawn(const struct pass *pass, const struct order *order,
                                     const struct pass_block *place)
{
    const struct pass_file *file = &pass->files[place->file];
    uint64_t least = MIN(order->block_min, file->length),
             align = pass->job->align[place->direction];
    struct distribution_places places = {.spacing = align ? align : least,
                                         .key = mix(~pass->seed, place->file)};

    places.count = (file->length - least) / places.spacing + 1;
    uint64_t offset = places.spacing * distribution_draw(&pass->job->distribution, &places,
                                                         random_for(file, FOR_OFFSET));
    uint64_t size = order_draw_size(order, random_for(file, FOR_SIZE));
    return (struct order_block){offset, MIN(size, (file->length - offset) / least * least)};
}

/* Sets the offset and length of a block that has its file and direction. */
static void place_block(struct pass *pass, struct pass_block *block)
{
    const struct job *job = pass->job;
    const struct job_blocks *sizes = &job->blocks[block->direction];
    struct pass_file *file = &pass->files[block->file];
    struct pass_cursor *cursor = &file->cursors[pass->parts_directions ? block->direction : 0];
    struct order order = {
        file->length,         sizes->range.least,
        sizes->range.most,    cursor->key,
        job->rw & JOB_RANDOM, sizes->split.count > 0 ? &pass->rows[block->direction] : NULL};
    struct order_block place;

    if (pass->draws_offsets)
        place = next_drawn(pass, &order, block);
    else if (job->skip)
        place = next_after_skip(&order, cursor, file, job->skip);
    else if (job->stride.skip)
        place = next_in_stride(&order, cursor, file, &job->stride);
    else
        place = next_in_order(&order, cursor);
    block->offset = place.offset;
    block->length = MIN(place.length, file->bytes_left);
    if (block->length == 0)
        *cursor = (struct pass_cursor){0, mix(cursor->key, 0)};
}

static void finish_file(struct pass *pass)
{
    size_t *entry = &pass->unfinished[pass->turn];

    memmove(entry, entry + 1, (--pass->unfinished_count - pass->turn) * sizeof *entry);
}

bool pass_next(struct pass *pass, enum direction held, struct pass_block *block)
{
    for (block->length = 0; block->length == 0 && pass->unfinished_count > 0;) {
        if (pass->job->file_order == JOB_FILES_AT_RANDOM)
            pass->turn = mix(~pass->file_key, pass->file_draws++) % pass->unfinished_count;
        else if (pass->turn == pass->unfinished_count)
            pass->turn = 0;
        block->file = pass->unfinished[pass->turn];
        struct pass_file *file = &pass->files[block->file];
        block->direction = choose_direction(pass, file, held);
        place_block(pass, block);
        if (block->length == 0 && goes_round(pass))
            place_block(pass, block);
        file->draws++;
        file->bytes_left -= block->length;
        if (block->length == 0 || file->bytes_left == 0)
            finish_file(pass);
        else if (pass->job->file_order == JOB_FILES_IN_TURN)
            pass->turn++;
    }
    return block->length > 0;
}
