/* Tlock and Tgetlock. */
#include "server/operation.h"
#include "server/step.h"

#include <sys/file.h>

/* Only a fatal signal frees a Linux caller that waits for a reply, but one that is told "blocked"
 * sleeps 30 seconds by default. So short waits are sat out here, by trying again. */
#define PATIENCE SECOND

static int whole_file_lock(const struct file *file, uint8_t type)
{
    int operation = type == P9_LOCK_READ ? LOCK_SH : type == P9_LOCK_WRITE ? LOCK_EX : LOCK_UN;

    if (type > P9_LOCK_UNLOCK)
        return -EINVAL;
    return flock(file->fd, operation | LOCK_NB) == 0 ? 0 : -errno;
}

static int lock_work(struct request *request)
{
    const struct p9_lock *in = &request->in.lock;
    const struct step *step = &request->step;

    if (step->view.dialect && (in->flags & P9_LOCK_FLOCK))
        return whole_file_lock(step->file, in->type);
    return lock_set(&step->file->locks, step->file->fd, request->connection->shard->server->proc,
                    !step->rules->read_only, in);
}

static int lock_finish(struct request *request, int error)
{
    if (error == -ENOLCK)
        return step_refuse(request, error,
                           "--max-locks, or half of --max-open-files in lock owners");
    if (error == -EAGAIN && (request->in.lock.flags & P9_LOCK_BLOCK) &&
        clock_now() - request->started < PATIENCE)
        return NEXT_LATER;
    request->out.lock_status = error ? P9_LOCK_BLOCKED : P9_LOCK_SUCCESS;
    return error == -EAGAIN ? NEXT_REPLY : error;
}

const struct operation op_lock = {.flags = ON_OPENED, .work = lock_work, .finish = lock_finish};

static int getlock_work(struct request *request)
{
    struct file *file = request->step.file;

    return lock_test(&file->locks, file->fd, &request->in.lock, &request->out.lock, request->name);
}

const struct operation op_getlock = {.flags = ON_OPENED, .work = getlock_work};
