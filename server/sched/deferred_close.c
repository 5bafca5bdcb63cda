#include "server/sched/deferred_close.h"

#include "common/base.h"

#include <stdlib.h>
#include <unistd.h>

struct closing {
    struct job job;
    struct deferred_close *closes;
    int fd;
};

void deferred_close_submit(struct deferred_close *closes, struct job *job)
{
    if (closes->pending++ == 0)
        closes->pending_since = clock_now();
    executor_submit(closes->flow, job);
}

void deferred_close_done(struct deferred_close *closes)
{
    if (--closes->pending == 0)
        closes->drained(closes);
}

static void close_work(struct job *job, void *thread_state)
{
    (void)thread_state;
    close(CONTAINER_OF(job, struct closing, job)->fd);
}

static void close_finish(struct job *job)
{
    struct closing *closing = CONTAINER_OF(job, struct closing, job);

    deferred_close_done(closing->closes);
    free(closing);
}

void deferred_close_fd(struct deferred_close *closes, struct work_queue *work_queue, int fd,
                       bool waits)
{
    struct closing *closing = malloc(sizeof *closing);

    if (!closing) {
        close(fd); /* a risk of waiting is better than a certain leak */
        return;
    }
    *closing = (struct closing){
        {.work = close_work, .finish = close_finish, .work_queue = work_queue, .waits = waits},
        closes,
        fd};
    deferred_close_submit(closes, &closing->job);
}
