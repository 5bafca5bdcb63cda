/* The ways to reach a file: system calls of four kinds, or 9P.
 *
 * An engine belongs to one thread at a time. Functions return 0 or a negative errno; -ENOTCONN says
 * that the storage has gone, and that a write which ended so may yet have been done. */
#pragma once

#include "client/rpc/session.h"
#include "client/verify/engine/direction.h"
#include "common/io_range.h"

#include <stdatomic.h>

struct engine_file {
    int handle;       /* a descriptor or a fid */
    uint32_t io_size; /* the most that 9P moves at once */
    uint64_t size;    /* when it was opened */
    uint64_t device, inode;
    bool is_device;
};

/* One read or write, borrowed from submit until reap has handed it back. */
struct engine_io {
    const struct engine_file *file;
    enum direction direction;
    struct io_range range; /* shorter than 4 GiB */
    unsigned slot;         /* below the engine's depth, and unique among those in flight */
    int64_t result;        /* bytes moved, which may be fewer than asked for, or a negative errno */
    struct engine_io *next;
};

struct engine;

struct engine_ops {
    const char *name;
    /* `flags` are those of open(2). */
    int (*open)(struct engine *engine, const char *path, int flags, struct engine_file *file);
    int (*close)(struct engine *engine, const struct engine_file *file);
    int (*sync)(struct engine *engine, const struct engine_file *file);
    /* Optional: makes the next reads come from the storage. */
    void (*drop_cache)(const struct engine_file *file);
    /* Optional: tries to set space aside, without changing the file's size. */
    void (*reserve)(const struct engine_file *file, uint64_t offset, uint64_t length,
                    const atomic_int *interrupted);
    /* The I/O need not start before the next poll. A failure shows in its result. */
    void (*submit)(struct engine *engine, struct engine_io *io);
    /* Optional: starts what was submitted, and calls engine_complete for what has ended. With
     * `wait` it blocks until something has happened. */
    void (*poll)(struct engine *engine, bool wait);
    /* Optional: why the storage has gone, or NULL. */
    const char *(*failure)(const struct engine *engine);
    void (*destroy)(struct engine *engine);
};

struct engine {
    const struct engine_ops *ops;
    unsigned depth;
    struct engine_io *first_done, *last_done;
};

struct engine_server {
    struct session_options session;
    uint64_t timeout; /* for a silent server, in nanoseconds; 0 for none */
};

/* Each logs why it returns NULL. */
struct engine *engine_psync_new(void);
struct engine *engine_null_new(unsigned depth);
struct engine *engine_aio_new(unsigned depth);
struct engine *engine_uring_new(unsigned depth);
/* Once `interrupted` is set it soon gives up on a silent server. */
struct engine *engine_9p_new(unsigned depth, const struct engine_server *server,
                             const atomic_int *interrupted);

/* Returns a list of the I/O that has ended. With `wait`, some must be in flight. */
struct engine_io *engine_reap(struct engine *engine, bool wait);

/* For the engines themselves. */
void *engine_allocate(size_t size, const struct engine_ops *ops, unsigned depth);
void engine_complete(struct engine *engine, struct engine_io *io, int64_t result);
