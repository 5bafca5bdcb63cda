/* The files that the guest has open, by FUSE's file handle.
 *
 * A kernel releases a handle only when no request on it is left, and the file system relies on
 * that. A guest may do otherwise, and does when it is reset. So each call holds the files that it
 * uses, and the file system hears of the release after the last of them. */
#pragma once

#include "client/virtiofs/fuse/guest.h"

struct open_file {
    uint64_t id; /* 0 once the guest has released it */
    struct handle *handle;
    unsigned calls;
    LIST_ENTRY(open_file) link; /* among the guest's unused_files */
};

bool open_files_are_full(const struct guest *guest);
/* Takes the kernel's reference to the handle, unless it returns -ENFILE or -ENOMEM. */
int open_file_add(struct guest *guest, struct handle *handle, uint64_t *id);
/* Has the call hold the file. Returns NULL unless the guest has that id, for that inode. */
struct handle *open_file_use(struct guest *guest, struct guest_call *call, uint64_t id,
                             const struct inode *inode);
/* For the end of a call. Accepts NULL. */
void open_file_put(struct guest *guest, struct open_file *file);
/* Ends an id. Returns 0 or -EBADF. */
int open_file_release(struct guest *guest, uint64_t id);
void open_files_release_all(struct guest *guest);
/* Passes on the releases that are due. It must not be called from inside the file system. */
void open_files_close_unused(struct guest *guest);
