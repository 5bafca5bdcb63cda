/* The io_uring engine. */
#include "client/verify/base/problem.h"
#include "client/verify/engine/local_file.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

struct uring_engine {
    struct engine engine;
    struct io_uring ring;
};

static struct io_uring *ring_of(struct engine *engine)
{
    return &CONTAINER_OF(engine, struct uring_engine, engine)->ring;
}

static void submit(struct engine *engine, struct engine_io *io)
{
    /* The ring has an entry for each slot. */
    struct io_uring_sqe *entry = io_uring_get_sqe(ring_of(engine));

    if (io->direction == DIRECTION_WRITE)
        io_uring_prep_write(entry, io->file->handle, io->range.data, (unsigned)io->range.length,
                            io->range.offset);
    else
        io_uring_prep_read(entry, io->file->handle, io->range.data, (unsigned)io->range.length,
                           io->range.offset);
    io_uring_sqe_set_data(entry, io);
}

static void enter(struct io_uring *ring, bool wait)
{
    /* After a transient failure the entries stay in the ring, and engine_reap polls again. */
    int error = io_uring_submit_and_wait(ring, wait);
    if (error < 0 && error != -EINTR && error != -EAGAIN && error != -EBUSY) {
        /* The kernel may still be using the buffers, so there is no way to go on. */
        log_line("io_uring failed: %s", strerror(-error));
        _Exit(EXIT_IO_ERROR);
    }
}

static void start(struct engine *engine)
{
    enter(ring_of(engine), false);
}

static void poll_ring(struct engine *engine, bool wait)
{
    struct io_uring *ring = ring_of(engine);
    struct io_uring_cqe *completion;

    enter(ring, wait);
    for (unsigned i = 0; i < engine->most_polled && io_uring_peek_cqe(ring, &completion) == 0;
         i++) {
        engine_complete(engine, io_uring_cqe_get_data(completion), completion->res);
        io_uring_cqe_seen(ring, completion);
    }
}

static void destroy(struct engine *engine)
{
    io_uring_queue_exit(ring_of(engine));
    free(engine);
}

struct engine *engine_uring_new(unsigned depth)
{
    static const struct engine_ops ops = {"io_uring",     LOCAL_FILE_OPS,    .submit = submit,
                                          .start = start, .poll = poll_ring, .destroy = destroy};
    struct uring_engine *uring = engine_allocate(sizeof *uring, &ops, depth);

    if (!uring)
        return NULL;
    int error = io_uring_queue_init(depth, &uring->ring, 0);
    if (!error)
        return &uring->engine;
    log_line("cannot start io_uring at depth %u: %s; try --ioengine=libaio", depth,
             strerror(-error));
    free(uring);
    return NULL;
}
