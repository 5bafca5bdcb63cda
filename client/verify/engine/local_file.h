/* The operations on whole files that the engines for local files share: those differ only in how
 * they read and write. Each function implements the member of engine_ops that has its name,
 * under the rules of engine.h. */
#pragma once

#include "client/verify/engine/engine.h"

int local_file_open(struct engine *engine, const char *path, int flags, struct engine_file *file);
int local_file_close(struct engine *engine, const struct engine_file *file);
int local_file_sync(struct engine *engine, const struct engine_file *file, bool data_only);
int local_file_sync_directory(struct engine *engine, const char *path);
int local_file_remove(struct engine *engine, const char *path);
void local_file_drop_cache(const struct engine_file *file);
bool local_file_reserve(const struct engine_file *file, uint64_t offset, uint64_t length,
                        enum engine_reservation reservation, const atomic_int *interrupted);
void local_file_trim(const struct engine_file *file, uint64_t old_size, uint64_t size);

/* For the initializer of a struct engine_ops. */
#define LOCAL_FILE_OPS                                                                             \
    .open = local_file_open, .close = local_file_close, .sync = local_file_sync,                   \
    .drop_cache = local_file_drop_cache, .reserve = local_file_reserve, .trim = local_file_trim,   \
    .sync_directory = local_file_sync_directory, .remove = local_file_remove
