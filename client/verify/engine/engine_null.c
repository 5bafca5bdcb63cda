/* The null engine, for measuring the program itself: every I/O succeeds at once and moves no
 * data. */
#include "client/verify/engine/engine.h"
#include "client/verify/format/stamp.h"

#include <stdlib.h>

static void destroy(struct engine *engine)
{
    free(engine);
}

static int null_open(struct engine *engine, const char *path, int flags, struct engine_file *file)
{
    (void)engine, (void)flags;
    *file = (struct engine_file){.inode = stamp_file_id(path)};
    return 0;
}

static int null_close(struct engine *engine, const struct engine_file *file)
{
    (void)engine, (void)file;
    return 0;
}

static int null_sync(struct engine *engine, const struct engine_file *file, bool data_only)
{
    (void)engine, (void)file, (void)data_only;
    return 0;
}

static void null_submit(struct engine *engine, struct engine_io *io)
{
    engine_complete(engine, io, (int64_t)io->range.length);
}

struct engine *engine_null_new(unsigned depth)
{
    static const struct engine_ops ops = {"null",
                                          .open = null_open,
                                          .close = null_close,
                                          .sync = null_sync,
                                          .submit = null_submit,
                                          .destroy = destroy};

    return engine_allocate(sizeof(struct engine), &ops, depth);
}
