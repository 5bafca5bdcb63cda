/* Whole-file and directory operations, by system calls (storage_local.c) or by 9P (storage_9p.c).
 * Each takes an open directory and one name in it, follows no symbolic link, and returns 0 or a
 * negative errno. -ENOTCONN means that the storage has gone.
 *
 * A storage belongs to one thread at a time, and is freed by its `destroy`. Arguments are borrowed
 * for a call. A directory is a descriptor or a fid. */
#pragma once

#include "client/verify/engine/engine.h"

#include <sys/types.h>

struct storage_entry {
    int directory;
    const char *name;
};

struct storage_attributes {
    mode_t mode;
    uint64_t size, links;
};

/* Gets each entry of a directory, also "." and "..". `type` is a DT_ value. Returns whether to go
 * on. */
typedef bool storage_list_fn(void *context, const char *name, unsigned type);

struct storage;

struct storage_ops {
    const char *name;
    /* `path` may have many parts. */
    int (*open_root)(struct storage *storage, const char *path, int *directory);
    int (*open_directory)(struct storage *storage, struct storage_entry entry, int *directory);
    void (*close_directory)(struct storage *storage, int directory);

    int (*make_directory)(struct storage *storage, struct storage_entry entry);
    /* Makes an empty file, which must be new. */
    int (*create)(struct storage *storage, struct storage_entry entry);
    /* Opens the file, writes from its start, syncs if asked to, and closes. */
    int (*write)(struct storage *storage, struct storage_entry entry, const uint8_t *data,
                 size_t length, bool sync);
    int (*rename)(struct storage *storage, struct storage_entry from, struct storage_entry to);
    int (*link)(struct storage *storage, struct storage_entry from, struct storage_entry to);
    int (*remove)(struct storage *storage, struct storage_entry entry, bool is_directory);

    int (*sync_file)(struct storage *storage, struct storage_entry entry);
    int (*sync_directory)(struct storage *storage, int directory);
    /* Optional: writes back the whole file system, which makes the syncs of its files quick. */
    int (*sync_all)(struct storage *storage, int directory);

    int (*stat)(struct storage *storage, struct storage_entry entry,
                struct storage_attributes *attributes);
    int (*list)(struct storage *storage, int directory, storage_list_fn *take, void *context);
    /* Opens the file, reads until its end or until `*length` bytes, sets that, and closes. */
    int (*read)(struct storage *storage, struct storage_entry entry, uint8_t *data, size_t *length);

    /* Optional: why the storage has gone, or NULL. */
    const char *(*failure)(const struct storage *storage);
    void (*destroy)(struct storage *storage);
};

struct storage {
    const struct storage_ops *ops;
    bool drops_cache; /* for local files: drop a file's clean pages before reading it */
};

/* Each logs why it returns NULL. The arguments are as for engine_9p_new. */
struct storage *storage_local_new(void);
struct storage *storage_9p_new(const struct engine_server *server, const atomic_int *interrupted);
