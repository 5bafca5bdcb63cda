#include "server/sched/deferred_close.h"

#include "common/base.h"

#include <stdlib.h>
#include <unistd.h>

struct closing {
    struct job job;
    struct disposal *disposal;
    int fd;
};

void disposal_submit(struct disposal *disposal, struct job *job)
{
    disposal->pending++;
    loop_submit(disposal->loop, job);
}

void disposal_done(struct disposal *disposal)
{
    if (--disposal->pending == 0)
        disposal->drained(disposal);
}

static void close_work(struct job *job, void *thread_state)
{
    (void)thread_state;
    close(CONTAINER_OF(job, struct closing, job)->fd);
}

static void close_finish(struct job *job)
{
    struct closing *closing = CONTAINER_OF(job, struct closing, job);

    disposal_done(closing->disposal);
    free(closing);
}

void disposal_close(struct disposal *disposal, struct lane *lane, int fd, bool waits)
{
    struct closing *closing = malloc(sizeof *closing);

    if (!closing) {
        close(fd); /* a risk of waiting is better than a certain leak */
        return;
    }
    *closing = (struct closing){
        {.work = close_work, .finish = close_finish, .lane = lane, .waits = waits}, disposal, fd};
    disposal_submit(disposal, &closing->job);
}
