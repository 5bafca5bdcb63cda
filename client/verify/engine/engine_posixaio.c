/* The posixaio engine: aio(7), which glibc implements with threads. */
#include "client/verify/engine/local_file.h"
#include "common/base.h"

#include <aio.h>
#include <errno.h>
#include <stdlib.h>

struct slot {
    struct aiocb block;
    struct engine_io *io;
};

struct posix_engine {
    struct engine engine;
    struct aiocb **in_flight; /* oldest first */
    unsigned count;
    struct slot slots[];
};

static void submit(struct engine *engine, struct engine_io *io)
{
    struct posix_engine *posix = CONTAINER_OF(engine, struct posix_engine, engine);
    struct slot *slot = &posix->slots[io->slot];

    slot->io = io;
    slot->block = (struct aiocb){.aio_fildes = io->file->handle,
                                 .aio_offset = (off_t)io->range.offset,
                                 .aio_buf = io->range.data,
                                 .aio_nbytes = io->range.length,
                                 .aio_sigevent.sigev_notify = SIGEV_NONE};
    int result =
        io->direction == DIRECTION_WRITE ? aio_write(&slot->block) : aio_read(&slot->block);
    if (result == 0)
        posix->in_flight[posix->count++] = &slot->block;
    else
        engine_complete(engine, io, -errno);
}

static void poll_blocks(struct engine *engine, bool wait)
{
    struct posix_engine *posix = CONTAINER_OF(engine, struct posix_engine, engine);
    unsigned kept = 0;

    /* This can fail only with EINTR, and then engine_reap polls again. */
    if (wait)
        aio_suspend((const struct aiocb *const *)posix->in_flight, (int)posix->count, NULL);
    for (unsigned i = 0; i < posix->count; i++) {
        struct aiocb *block = posix->in_flight[i];
        int error = i - kept < engine->most_polled ? aio_error(block) : EINPROGRESS;
        if (error == EINPROGRESS) {
            posix->in_flight[kept++] = block;
            continue;
        }
        ssize_t moved = aio_return(block);
        engine_complete(engine, CONTAINER_OF(block, struct slot, block)->io,
                        error ? -error : moved);
    }
    posix->count = kept;
}

static void destroy(struct engine *engine)
{
    free(engine);
}

struct engine *engine_posixaio_new(unsigned depth)
{
    static const struct engine_ops ops = {"posixaio", LOCAL_FILE_OPS, .submit = submit,
                                          .poll = poll_blocks, .destroy = destroy};
    struct posix_engine *posix = engine_allocate(
        sizeof *posix + depth * (sizeof *posix->slots + sizeof(struct aiocb *)), &ops, depth);

    if (!posix)
        return NULL;
    posix->in_flight = (void *)(posix->slots + depth);
    return &posix->engine;
}
