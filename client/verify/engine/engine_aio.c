/* The libaio engine. */
#include "client/verify/engine/local_file.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <libaio.h>
#include <stdlib.h>

struct aio_engine {
    struct engine engine;
    io_context_t context;
    struct iocb **pending;
    struct io_event *events;
    unsigned pending_count;
    struct iocb blocks[]; /* by slot */
};

static void start_pending(struct engine *engine)
{
    struct aio_engine *aio = CONTAINER_OF(engine, struct aio_engine, engine);

    for (unsigned done = 0; done < aio->pending_count;) {
        int started = io_submit(aio->context, aio->pending_count - done, aio->pending + done);
        if (started > 0)
            done += (unsigned)started;
        else
            engine_complete(engine, aio->pending[done++]->data, started ? started : -EIO);
    }
    aio->pending_count = 0;
}

static void submit(struct engine *engine, struct engine_io *io)
{
    struct aio_engine *aio = CONTAINER_OF(engine, struct aio_engine, engine);
    struct iocb *block = &aio->blocks[io->slot];

    if (io->direction == DIRECTION_WRITE)
        io_prep_pwrite(block, io->file->handle, io->range.data, io->range.length,
                       (long long)io->range.offset);
    else
        io_prep_pread(block, io->file->handle, io->range.data, io->range.length,
                      (long long)io->range.offset);
    block->data = io;
    aio->pending[aio->pending_count++] = block;
}

static void poll_events(struct engine *engine, bool wait)
{
    struct aio_engine *aio = CONTAINER_OF(engine, struct aio_engine, engine);
    struct io_event *events = aio->events;

    start_pending(engine);
    /* This can fail only with EINTR, and then engine_reap polls again. */
    int count =
        io_getevents(aio->context, wait && !engine->first_done, engine->most_polled, events, NULL);
    for (int i = 0; i < count; i++)
        engine_complete(engine, events[i].data, (long)events[i].res);
}

static void destroy(struct engine *engine)
{
    struct aio_engine *aio = CONTAINER_OF(engine, struct aio_engine, engine);

    io_destroy(aio->context);
    free(aio);
}

struct engine *engine_aio_new(unsigned depth)
{
    static const struct engine_ops ops = {"libaio",
                                          LOCAL_FILE_OPS,
                                          .submit = submit,
                                          .start = start_pending,
                                          .poll = poll_events,
                                          .destroy = destroy};
    size_t slot_size = sizeof(struct iocb) + sizeof(struct io_event) + sizeof(struct iocb *);
    struct aio_engine *aio = engine_allocate(sizeof *aio + depth * slot_size, &ops, depth);

    if (!aio)
        return NULL;
    aio->events = (void *)(aio->blocks + depth);
    aio->pending = (void *)(aio->events + depth);
    int error = io_setup((int)depth, &aio->context);
    if (!error)
        return &aio->engine;
    log_line("cannot start libaio at depth %u: %s%s", depth, strerror(-error),
             error == -EAGAIN ? "; lower iodepth or raise fs.aio-max-nr" : "");
    free(aio);
    return NULL;
}
