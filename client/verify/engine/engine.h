/* The interface to the I/O engines, which reach files by system calls or by 9P. Each engine is a
 * file engine_*.c that fills in a struct engine_ops.
 *
 * An engine belongs to one thread at a time, and is freed by its `destroy`. Functions return 0 or a
 * negative errno. -ENOTCONN means that the storage has gone, and that a write which ended with it
 * may still have been done. */
#pragma once

#include "client/rpc/session.h"
#include "client/verify/engine/direction.h"
#include "common/io_range.h"

#include <limits.h>
#include <stdatomic.h>

struct engine_file {
    int handle;           /* a descriptor or a fid */
    uint32_t io_size;     /* 9P only: the most that one Tread or Twrite moves */
    uint32_t sector_size; /* of a block device, and else 0 */
    uint64_t size;        /* when it was opened */
    uint64_t device, inode;
    bool is_device;
};

/* One read or write. The engine borrows it and its data from `submit` until engine_reap returns
 * it. */
struct engine_io {
    const struct engine_file *file;
    enum direction direction;
    struct io_range range; /* shorter than 4 GiB */
    unsigned slot;         /* below the engine's depth, and unique among those in flight */
    int64_t result;        /* bytes moved, which may be fewer than asked for, or a negative errno */
    struct engine_io *next;
};

enum engine_reservation {
    ENGINE_SPACE,
    ENGINE_SIZE,
    ENGINE_SPACE_AND_SIZE,
};

struct engine;

struct engine_ops {
    const char *name;
    /* `flags` are those of open(2). */
    int (*open)(struct engine *engine, const char *path, int flags, struct engine_file *file);
    int (*close)(struct engine *engine, const struct engine_file *file);
    int (*sync)(struct engine *engine, const struct engine_file *file, bool data_only);
    /* Optional: syncs the directory that holds `path`, where that can be done. */
    int (*sync_directory)(struct engine *engine, const char *path);
    /* Optional. */
    int (*remove)(struct engine *engine, const char *path);
    /* Optional: makes the next reads come from the storage. */
    void (*drop_cache)(const struct engine_file *file);
    /* Optional: tries to allocate a range, or to make the file reach its end, or both. Returns
     * whether it did. */
    bool (*reserve)(const struct engine_file *file, uint64_t offset, uint64_t length,
                    enum engine_reservation reservation, const atomic_int *interrupted);
    /* With `reserve`: tries to cut the file to `size` bytes, if it still has `old_size`. */
    void (*trim)(const struct engine_file *file, uint64_t old_size, uint64_t size);
    /* The I/O need not start before the next start or poll. A failure shows in its result. */
    void (*submit)(struct engine *engine, struct engine_io *io);
    /* Optional: starts what was submitted. */
    void (*start)(struct engine *engine);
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
    unsigned most_polled; /* results that one poll takes from the kernel; at first the depth */
    struct engine_io *first_done, *last_done;
};

struct engine_server {
    struct session_options session;
    uint64_t timeout; /* for a silent server, in nanoseconds; 0 for none */
};

/* Each logs why it returns NULL. */
struct engine *engine_sync_new(void);
struct engine *engine_psync_new(void);
struct engine *engine_pvsync_new(void);
struct engine *engine_pvsync2_new(void);
struct engine *engine_posixaio_new(unsigned depth);
struct engine *engine_null_new(unsigned depth);
struct engine *engine_aio_new(unsigned depth);
struct engine *engine_uring_new(unsigned depth);
/* Borrows `interrupted`. Once that is nonzero, it gives up on a silent server after 2 seconds. */
struct engine *engine_9p_new(unsigned depth, const struct engine_server *server,
                             const atomic_int *interrupted);
/* The connection of a 9P engine, for requests of the caller's own. The engine owns it. */
struct session *engine_9p_session(struct engine *engine);

/* Returns the I/O that has ended, linked by `next`. With `wait` it blocks until there is some, so
 * some must be in flight. */
struct engine_io *engine_reap(struct engine *engine, bool wait);

/* For the engines themselves: a zeroed struct of `size` bytes that starts with a struct engine.
 * Logs why it returns NULL. */
void *engine_allocate(size_t size, const struct engine_ops *ops, unsigned depth);
/* The directory that holds `path`, ending in a slash, or "" if the path has none. */
int engine_parent(const char *path, char parent[PATH_MAX]);
/* The result of syncing a directory, or 0 if that says that directories cannot be synced there. */
int engine_directory_result(int error);
/* Adds an I/O that has ended to the list for engine_reap. */
void engine_complete(struct engine *engine, struct engine_io *io, int64_t result);
