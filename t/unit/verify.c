/* The parts of ninepin-verify whose work cannot be seen from outside. */
#include "client/verify/access/order.h"
#include "client/verify/config/job_option.h"
#include "client/verify/run/completion.h"
#include "client/verify/run/worker_setup.h"
#include "client/verify/run/workload.h"
#include "common/base.h"
#include "t/unit/unit.h"

#include <stdlib.h>

enum {
    INTERVAL = 1024
};

/* Returns how many bytes the pool filled for a write. */
static uint64_t write_with(struct pool *pool, size_t length)
{
    uint64_t before = pool->bytes_filled;
    struct pool_buffer *buffer = pool_take_for_write(
        pool, &(struct stamp){.interval = INTERVAL, .format = STAMP_FORMAT_1}, length);

    for (size_t at = 0; at < length; at += INTERVAL) {
        ck_assert_mem_eq(buffer->data + at + STAMP_SIZE, pool->pattern->bytes + STAMP_SIZE,
                         STAMP_SECTOR - STAMP_SIZE);
    }
    pool_give_back(pool, buffer);
    return pool->bytes_filled - before;
}

static void read_with(struct pool *pool, size_t length)
{
    struct pool_buffer *buffer = pool_take_for_read(pool, length);

    memset(buffer->data, 0, length);
    pool_give_back(pool, buffer);
}

START_TEST(the_pool_refills_after_a_read_and_for_a_longer_write_only)
{
    struct pattern *pattern = NULL;
    struct pool pool;
    uint64_t random = 1, filled = 0;

    ck_assert_ptr_nonnull(pattern_get(&pattern, "0x55aa01", INTERVAL));
    ck_assert_int_eq(pool_init(&pool, pattern, 1, 16 * KIB), 0);
    pool.checked = true;
    for (int i = 0; i < 2000; i++) {
        size_t length = (1 + unit_random(&random) % 16) * INTERVAL;
        if (unit_random(&random) % 8 == 0) {
            read_with(&pool, length);
            filled = 0;
        } else {
            ck_assert_uint_eq(write_with(&pool, length), length > filled ? length - filled : 0);
            filled = MAX(filled, length);
        }
    }
    ck_assert_uint_eq(pool.corrupt_count, 0);
    pool.refill = true;
    ck_assert_uint_eq(write_with(&pool, 4 * KIB) + write_with(&pool, 4 * KIB), 8 * KIB);
    pool_free(&pool);

    /* With a buffer to spare, reads leave the filled one alone. */
    ck_assert_int_eq(pool_init(&pool, pattern, 2, 16 * KIB), 0);
    ck_assert_uint_eq(write_with(&pool, 8 * KIB), 8 * KIB);
    read_with(&pool, 8 * KIB);
    ck_assert_uint_eq(write_with(&pool, 8 * KIB), 0);
    pool_free(&pool);
    pattern_free_all(&pattern);
}
END_TEST

START_TEST(a_pass_covers_its_range_once_in_blocks_of_every_size)
{
    uint64_t random = 2;

    for (int round = 0; round < 300; round++) {
        uint8_t seen[3000] = {0};
        uint64_t least = 1 + unit_random(&random) % 4, sizes = 0, follows = 0, end = 0;
        struct order order = {1 + unit_random(&random) % sizeof seen,
                              least,
                              least * (1 + unit_random(&random) % 4),
                              unit_random(&random),
                              round % 2,
                              NULL};
        for (uint64_t position = 0; position < order_count(&order); position++) {
            struct order_block block = order_block_at(&order, position);
            follows += block.offset == end;
            end = block.offset + block.length;
            ck_assert(end <= order.length && block.length <= order.block_max);
            ck_assert(end == order.length || (block.length > 0 && block.length % least == 0));
            sizes |= UINT64_C(1) << block.length / least;
            for (uint64_t at = block.offset; at < end; at++)
                seen[at]++;
        }
        ck_assert(seen[0] == 1 && memcmp(seen, seen + 1, order.length - 1) == 0);
        if (order.length < 1000)
            continue;
        ck_assert_uint_eq(sizes | 1, (UINT64_C(2) << order.block_max / least) - 1);
        ck_assert(order.random ? follows < order_count(&order) / 4
                               : follows == order_count(&order));
    }
}
END_TEST

START_TEST(a_sync_covers_more_writes_than_the_generation_map_lists)
{
    struct generation_map map;

    ck_assert_int_eq(generation_map_init(&map, 8 * GENERATION_MAP_MAX_SPANS), 0);
    for (uint64_t odd = 0; odd < 2; odd++) {
        for (uint64_t i = odd; i < map.count; i += 2)
            generation_map_note_write(&map, (struct interval_span){i, i + 1}, 7);
        generation_map_note_sync(&map, !odd);
    }
    for (uint64_t i = 0; i < map.count; i++) {
        struct generation_map_entry entry = generation_map_get(&map, i);
        ck_assert(i % 2 ? entry.unknown : entry.synced && entry.generation == 7);
    }
    generation_map_free(&map);
}
END_TEST

START_TEST(a_sync_counts_for_an_earlier_pass_even_if_no_save_is_due)
{
    struct worker *worker = calloc(1, sizeof *worker);
    struct worker_context context = {.run = 1};

    ck_assert_ptr_nonnull(worker);
    state_init(&context.state);
    worker->context = &context;
    worker->job = job_defaults();
    worker->job.engine = JOB_NULL;
    ck_assert_int_eq(worker_open(worker), EXIT_SUCCESS);
    ck_assert_int_eq(worker_prepare(worker), EXIT_SUCCESS);
    struct target *target = worker->targets;
    target->record = state_add(&context.state, "f", NULL, &target->stamp, target->length);
    struct queue_block block = {target, DIRECTION_WRITE, 0, target->stamp.interval, 1};

    completion_of_block(worker, &block, NULL, block.length, 0);
    completion_update_state(worker, false);
    completion_sync(worker);
    block.generation = 2;
    completion_of_block(worker, &block, NULL, block.length, 0);
    completion_update_state(worker, false);
    struct state_range range = state_range_at(target->record, 0);
    ck_assert_uint_eq(range.written, 2);
    ck_assert_uint_eq(range.durable, 1);
    worker_free(worker);
    free(worker);
    state_free(&context.state);
}
END_TEST

/* An engine whose one file is in memory, and which can be made to misbehave. */
struct fake {
    struct engine engine;
    uint8_t file[4 * INTERVAL];
    enum {
        HONEST,
        CORRUPTS_BUFFER,
        CORRUPTS_FILE,
    } fault;
    size_t omitted; /* from the end of each read */
};

static void fake_submit(struct engine *engine, struct engine_io *io)
{
    struct fake *fake = CONTAINER_OF(engine, struct fake, engine);
    uint8_t *place = fake->file + io->range.offset;

    if (io->direction == DIRECTION_READ) {
        memcpy(io->range.data, place, io->range.length - fake->omitted);
    } else {
        io->range.data[700] ^= fake->fault == CORRUPTS_BUFFER && io->range.offset == 2 * INTERVAL;
        memcpy(place, io->range.data, io->range.length);
        place[700] ^= fake->fault == CORRUPTS_FILE && io->range.offset == 2 * INTERVAL;
    }
    engine_complete(engine, io, (int64_t)io->range.length);
}

static void fake_destroy(struct engine *engine)
{
    (void)engine;
}

/* Runs a job, given as NAME, VALUE, ..., NULL, on the fake in place of the null engine. The caller
 * frees the worker. */
static struct worker *run_on(struct fake *fake, const char *const options[])
{
    struct worker *worker = calloc(1, sizeof *worker);
    struct worker_context context = {.run = 1};
    struct problem problem;

    ck_assert_ptr_nonnull(worker);
    worker->context = &context;
    worker->job = job_defaults();
    for (; *options; options += 2)
        ck_assert_int_eq(job_option_set(&worker->job, options[0], options[1], &problem), 0);
    worker->job.engine = JOB_NULL;
    ck_assert_int_eq(worker_open(worker), EXIT_SUCCESS);
    ck_assert_int_eq(worker_prepare(worker), EXIT_SUCCESS);
    struct engine_ops ops = *worker->queue.engine->ops;
    ops.destroy(worker->queue.engine);
    ops.submit = fake_submit;
    ops.destroy = fake_destroy;
    fake->engine = (struct engine){&ops, .depth = 1};
    worker->queue.engine = &fake->engine;
    worker->job.engine = JOB_PSYNC;
    worker->job.do_verify = worker->pool.checked = true;
    workload_lay_out(worker);
    workload_run(worker);
    fake->engine.ops = NULL;
    worker->context = NULL;
    return worker;
}

static void assert_bad_range(struct worker *worker, enum damage_kind kind, uint64_t offset,
                             uint64_t length)
{
    const struct bad_ranges *bad_ranges = &worker->targets[0].bad_ranges;

    ck_assert_uint_eq(bad_ranges->count, 1);
    ck_assert_str_eq(damage_kind_name(bad_ranges->items[0].kind), damage_kind_name(kind));
    ck_assert_uint_eq(bad_ranges->items[0].offset, offset);
    ck_assert_uint_eq(bad_ranges->items[0].length, length);
    ck_assert_int_eq(worker->bad_memory, kind == DAMAGE_MEMORY);
    worker_free(worker);
    free(worker);
}

START_TEST(a_corrupt_buffer_is_blamed_on_memory_and_a_corrupt_file_is_not)
{
    const char *const job[] = {"size", "4k", "bs", "1k", "verify_pattern", "0x55", NULL};
    /* Format 2 refills its buffers, so only a fault that is still there at the end is found. */
    const char *const random_job[] = {"size", "3k", "bs", "1k", NULL};

    assert_bad_range(run_on(&(struct fake){.fault = CORRUPTS_BUFFER}, random_job), DAMAGE_MEMORY,
                     2048, 1024);
    assert_bad_range(run_on(&(struct fake){.fault = CORRUPTS_BUFFER}, job), DAMAGE_MEMORY, 2048,
                     2048);
    assert_bad_range(run_on(&(struct fake){.fault = CORRUPTS_FILE}, job), DAMAGE_CORRUPT, 2048,
                     1024);
}
END_TEST

START_TEST(a_read_that_stores_too_little_does_not_pass_on_what_was_written)
{
    static const char *const patterns[] = {NULL, "0x55aa", "0xff", "0x00"};
    const char *const job[] = {"size",       "1k", "bs", "1k", _i ? "verify_pattern" : NULL,
                               patterns[_i], NULL};

    for (size_t omitted = 16; omitted <= INTERVAL; omitted += 16)
        assert_bad_range(run_on(&(struct fake){.omitted = omitted}, job), DAMAGE_CORRUPT, 0, 1024);
}
END_TEST

START_TEST(generations_outgrow_the_map_without_a_false_alarm)
{
    static const char *const shares[] = {"0", "50", "99", "100"};
    const char *const job[] = {"size",  "2k",    "bs",        "1k",       "rw", "randrw",
                               "loops", "70000", "rwmixread", shares[_i], NULL};
    struct worker *worker = run_on(&(struct fake){.fault = HONEST}, job);

    ck_assert(!bad_ranges_any(&worker->targets[0].bad_ranges));
    ck_assert_uint_eq(worker->pass, 70000);
    ck_assert_uint_ge(worker->verifier.checked_bytes, 70000 * 2 * KIB);
    worker_free(worker);
    free(worker);
}
END_TEST

START_TEST(damage_past_the_limit_is_still_counted)
{
    struct bad_ranges bad_ranges = {0};

    for (uint64_t i = 0; i < BAD_RANGES_MAX + 10; i++)
        bad_ranges_add(&bad_ranges,
                       &(struct bad_range){.offset = 2 * i * INTERVAL, .length = INTERVAL});
    ck_assert_uint_eq(bad_ranges.count, BAD_RANGES_MAX);
    ck_assert_uint_eq(bad_ranges.unlisted_bytes, 10 * INTERVAL);
    bad_ranges_free(&bad_ranges);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, the_pool_refills_after_a_read_and_for_a_longer_write_only);
    tcase_add_test(tests, a_pass_covers_its_range_once_in_blocks_of_every_size);
    tcase_add_test(tests, a_sync_covers_more_writes_than_the_generation_map_lists);
    tcase_add_test(tests, a_sync_counts_for_an_earlier_pass_even_if_no_save_is_due);
    tcase_add_test(tests, a_corrupt_buffer_is_blamed_on_memory_and_a_corrupt_file_is_not);
    tcase_add_loop_test(tests, a_read_that_stores_too_little_does_not_pass_on_what_was_written, 0,
                        4);
    tcase_add_loop_test(tests, generations_outgrow_the_map_without_a_false_alarm, 0, 4);
    tcase_add_test(tests, damage_past_the_limit_is_still_counted);
}
