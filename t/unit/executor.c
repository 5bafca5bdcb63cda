/* Which job gets a worker thread next. */
#include "server/sched/executor.h"

#include "common/base.h"
#include "t/unit/unit.h"

enum {
    CPUS = 2,
    JOBS = 40,
};

struct client {
    struct flow flow;
    struct job jobs[JOBS];
};

static void add_jobs(struct client *client, struct work_queue *queue, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        client->jobs[i] = (struct job){.flow = &client->flow, .work_queue = queue};
        work_queue_add(&client->jobs[i]);
    }
}

/* Returns how many. */
static size_t start_jobs(struct work_queue *queue)
{
    size_t count = 0;

    for (struct job *job; (job = work_queue_next(queue, CPUS)); count++) {
        work_queue_remove(job);
        work_queue_begin(job);
    }
    return count;
}

static void end_jobs(struct client *client, size_t from, size_t to, bool has_slept)
{
    for (size_t i = from; i < to; i++) {
        client->jobs[i].course = (struct job_course){10 * MILLISECOND, has_slept};
        work_queue_end(&client->jobs[i]);
    }
}

START_TEST(jobs_that_only_compute_get_a_thread_for_each_cpu)
{
    struct client flooder = {0};
    struct client quiet = {0};
    struct work_queue queue;

    work_queue_init(&queue);
    add_jobs(&flooder, &queue, 24);
    ck_assert_uint_eq(start_jobs(&queue), 16);
    end_jobs(&flooder, 0, 16, false);
    ck_assert_uint_eq(start_jobs(&queue), CPUS);
    ck_assert(work_queue_is_held_back(&queue));

    add_jobs(&quiet, &queue, 1);
    ck_assert_uint_eq(start_jobs(&queue), 1);
    end_jobs(&quiet, 0, 1, true);
    end_jobs(&flooder, 16, 18, true);
    ck_assert_uint_eq(start_jobs(&queue), CPUS);
    end_jobs(&flooder, 18, 20, true);
    ck_assert_uint_eq(start_jobs(&queue), 4);
    end_jobs(&flooder, 20, 24, true);
    ck_assert(LIST_EMPTY(&flooder.flow.lanes) && LIST_EMPTY(&quiet.flow.lanes));
}
END_TEST

/* Each job first computes, and is then submitted again to wait until 16 are waiting. */
struct meeting {
    struct executor executor;
    struct flow flow;
    struct work_queue queue;
    struct guest {
        struct job job;
        struct meeting *meeting;
    } guests[16];
    pthread_barrier_t barrier;
    size_t finished;
};

static void compute(struct job *job, void *thread_state)
{
    (void)job, (void)thread_state;
    for (uint64_t end = clock_now() + 2 * MILLISECOND; clock_now() < end;)
        continue;
}

static void meet(struct job *job, void *thread_state)
{
    (void)thread_state;
    pthread_barrier_wait(&CONTAINER_OF(job, struct guest, job)->meeting->barrier);
}

static void submit_all(struct meeting *meeting, void (*work)(struct job *, void *))
{
    for (size_t i = 0; i < ARRAY_LENGTH(meeting->guests); i++) {
        meeting->guests[i].job.work = work;
        executor_submit(&meeting->flow, &meeting->guests[i].job);
    }
}

static void on_finish(struct job *job)
{
    struct meeting *meeting = CONTAINER_OF(job, struct guest, job)->meeting;

    if (++meeting->finished == ARRAY_LENGTH(meeting->guests))
        submit_all(meeting, meet);
    else if (meeting->finished == 2 * ARRAY_LENGTH(meeting->guests))
        executor_stop(&meeting->executor);
}

static bool nothing_to_do(struct executor *executor)
{
    (void)executor;
    return false;
}

static bool supervise(void *executor)
{
    return executor_supervise(executor);
}

START_TEST(jobs_that_hang_after_computing_get_all_threads_again)
{
    struct meeting meeting = {0};

    ck_assert_int_eq(executor_init(&meeting.executor, nothing_to_do), 0);
    meeting.executor.cpus = 1;
    executor_init_flow(&meeting.executor, &meeting.flow);
    work_queue_init(&meeting.queue);
    pthread_barrier_init(&meeting.barrier, NULL, ARRAY_LENGTH(meeting.guests));
    for (size_t i = 0; i < ARRAY_LENGTH(meeting.guests); i++)
        meeting.guests[i] = (struct guest){
            {.finish = on_finish, .work_queue = &meeting.queue, .waits = true}, &meeting};
    submit_all(&meeting, compute);
    struct threadpool *pool = threadpool_new(
        &(struct threadpool_options){.monitor = supervise, .context = &meeting.executor});
    ck_assert_ptr_nonnull(pool);
    executor_start(&meeting.executor, pool);
    threadpool_free(pool);
    ck_assert_uint_eq(meeting.finished, 2 * ARRAY_LENGTH(meeting.guests));
    executor_destroy(&meeting.executor);
}
END_TEST

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, jobs_that_only_compute_get_a_thread_for_each_cpu);
    tcase_add_test(tests, jobs_that_hang_after_computing_get_all_threads_again);
}
