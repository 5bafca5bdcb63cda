/* The psync engine: pread(2) and pwrite(2), one at a time. */
#include "client/verify/engine/local_file.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

static void destroy(struct engine *engine)
{
    free(engine);
}

static void submit(struct engine *engine, struct engine_io *io)
{
    ssize_t moved =
        io->direction == DIRECTION_WRITE
            ? pwrite(io->file->handle, io->range.data, io->range.length, (off_t)io->range.offset)
            : pread(io->file->handle, io->range.data, io->range.length, (off_t)io->range.offset);

    engine_complete(engine, io, moved < 0 ? -errno : moved);
}

struct engine *engine_psync_new(void)
{
    static const struct engine_ops ops = {"psync", LOCAL_FILE_OPS, .submit = submit,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct engine), &ops, 1);
}
