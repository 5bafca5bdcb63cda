#include "client/verify/engine/engine.h"

#include "common/log.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

void *engine_allocate(size_t size, const struct engine_ops *ops, unsigned depth)
{
    struct engine *engine = calloc(1, size);

    if (engine)
        *engine = (struct engine){.ops = ops, .depth = depth, .most_polled = depth};
    else
        log_line("cannot start the %s engine: %s", ops->name, strerror(ENOMEM));
    return engine;
}

int engine_parent(const char *path, char parent[PATH_MAX])
{
    if (strlen(path) >= PATH_MAX)
        return -ENAMETOOLONG;
    snprintf(parent, PATH_MAX, "%.*s", (int)(basename(path) - path), path);
    return 0;
}

int engine_directory_result(int error)
{
    bool unsupported = error == -EINVAL || error == -EOPNOTSUPP || error == -ENOSYS ||
                       error == -EBADF || error == -EISDIR;

    return unsupported ? 0 : error;
}

void engine_complete(struct engine *engine, struct engine_io *io, int64_t result)
{
    io->result = result;
    io->next = NULL;
    if (engine->first_done)
        engine->last_done->next = io;
    else
        engine->first_done = io;
    engine->last_done = io;
}

struct engine_io *engine_reap(struct engine *engine, bool wait)
{
    while (engine->ops->poll) {
        engine->ops->poll(engine, wait && !engine->first_done);
        if (engine->first_done || !wait)
            break;
    }
    struct engine_io *done = engine->first_done;
    engine->first_done = NULL;
    return done;
}
