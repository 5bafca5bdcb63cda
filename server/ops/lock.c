#include "server/ops/lock.h"

#include "server/auth/session_marker.h"
#include "server/fs/host_lock.h"
#include "server/session/step.h"

/* How long a blocking Tlock is retried here before the reply says "blocked". Linux's client then
 * sleeps for 30 seconds by default, so short waits are better spent here. Long ones are not, since
 * only a fatal signal interrupts a process that waits for a reply. */
#define MAX_WAIT SECOND

/* Keeps clients from seeing or forging the locks of session_marker.h. */
static int check_range(struct request *request)
{
    struct p9_lock *in = &request->in.lock;

    if (!S_ISDIR(request->step.main.node->type))
        return NEXT_WORK;
    if (in->start >= SESSION_MARKER_FIRST_BYTE)
        return -EINVAL;
    if (in->length == 0 || in->length > SESSION_MARKER_FIRST_BYTE - in->start)
        in->length = SESSION_MARKER_FIRST_BYTE - in->start;
    return NEXT_WORK;
}

/* step.flag: it may make a new owner, which has a descriptor, and is counted in fids.locking. */
static int lock_prepare(struct request *request)
{
    const struct p9_lock *in = &request->in.lock;
    bool is_flock = request->step.attribute_options.dialect && (in->flags & P9_LOCK_FLOCK);
    int next = check_range(request);

    if (next < 0 || is_flock || in->type == P9_LOCK_UNLOCK)
        return next;
    int error = step_claim(request, RESOURCE_MEMORY, 1, -ENOLCK);
    if (!error)
        error = step_claim(request, RESOURCE_DESCRIPTORS, 1, -ENOLCK);
    if (error)
        return error;
    request->step.flag = true;
    request->session->fids.locking++;
    return next;
}

static int lock_work(struct request *request)
{
    const struct p9_lock *in = &request->in.lock;
    const struct step *step = &request->step;

    if (step->attribute_options.dialect && (in->flags & P9_LOCK_FLOCK))
        return host_lock_flock(step->file->fd, in->type);
    return lock_set(&step->file->locks, step->file->fd, request->session->server->proc,
                    !step->rules->read_only, in);
}

static int lock_finish(struct request *request, int error)
{
    if (error == -EAGAIN && (request->in.lock.flags & P9_LOCK_BLOCK) &&
        clock_now() - request->started < MAX_WAIT)
        return NEXT_LATER;
    if (request->step.flag)
        request->session->fids.locking--;
    if (error == -ENOLCK)
        return step_refuse(request, error,
                           "--max-locks, or half of --max-open-files in lock owners");
    request->out.lock_status = error ? P9_LOCK_BLOCKED : P9_LOCK_SUCCESS;
    return error == -EAGAIN ? NEXT_REPLY : error;
}

const struct operation op_lock = {.flags = ON_OPENED | RESTARTS,
                                  .prepare = lock_prepare,
                                  .work = lock_work,
                                  .finish = lock_finish};

static int getlock_work(struct request *request)
{
    struct file *file = request->step.file;

    return lock_test(&file->locks, file->fd, &request->in.lock, &request->out.lock, request->name);
}

const struct operation op_getlock = {
    .flags = ON_OPENED, .prepare = check_range, .work = getlock_work};
