#include "client/virtiofs/fuse/open_file.h"

#include "client/fs/core/handle.h"
#include "client/fs/ops/ops.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

bool open_files_are_full(const struct guest *guest)
{
    return guest->files.count >= guest->settings->max_open_files;
}

int open_file_add(struct guest *guest, struct handle *handle, uint64_t *id)
{
    if (open_files_are_full(guest))
        return -ENFILE;
    struct open_file *file = malloc(sizeof *file);
    *id = file ? id_table_add(&guest->files, file) : 0;
    if (!*id) {
        free(file);
        return -ENOMEM;
    }
    *file = (struct open_file){.id = *id, .handle = handle};
    return 0;
}

struct handle *open_file_use(struct guest *guest, struct guest_call *call, uint64_t id,
                             const struct inode *inode)
{
    struct open_file *file = id_table_find(&guest->files, id);

    assert(!call->files[1]);
    if (!file || file->handle->inode != inode)
        return NULL;
    file->calls++;
    call->files[call->files[0] ? 1 : 0] = file;
    return file->handle;
}

static void queue_if_unused(struct guest *guest, struct open_file *file)
{
    if (!file->id && file->calls == 0)
        LIST_INSERT_HEAD(&guest->unused_files, file, link);
}

void open_file_put(struct guest *guest, struct open_file *file)
{
    if (!file)
        return;
    file->calls--;
    queue_if_unused(guest, file);
}

int open_file_release(struct guest *guest, uint64_t id)
{
    struct open_file *file = id_table_find(&guest->files, id);

    if (!file)
        return -EBADF;
    id_table_remove(&guest->files, id);
    file->id = 0;
    queue_if_unused(guest, file);
    return 0;
}

void open_files_release_all(struct guest *guest)
{
    for (uint32_t i = 0; i < guest->files.extent; i++) {
        struct open_file *file = id_table_at(&guest->files, i);
        if (file)
            open_file_release(guest, file->id);
    }
}

void open_files_close_unused(struct guest *guest)
{
    for (struct open_file *file; (file = LIST_FIRST(&guest->unused_files));) {
        LIST_REMOVE(file, link); // NOLINT(clang-analyzer-unix.Malloc): it left the list when freed
        /* The guest has had its answer, so this call has no token. */
        op_release(&(struct call){.fs = guest->fs}, file->handle);
        free(file);
    }
}
