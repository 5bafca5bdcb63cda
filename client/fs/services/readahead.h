/* Reads ahead of a handle that is read in sequence. The kernel's own window, 128 KiB, is too small
 * to keep a connection busy; this one follows the link (client/rpc/window.h). What is read ahead is
 * only a hint: a chunk that failed or has gone stale is dropped, and the read goes to the server.
 */
#pragma once

#include "client/fs/core/request.h"

enum readahead_result {
    READAHEAD_MISS,
    READAHEAD_ON_ITS_WAY, /* the inode's waiters are woken when it is there */
    READAHEAD_ANSWERED,
};

/* Call it once for each read, as it arrives. */
void readahead_note_read(struct handle *handle, uint64_t offset, size_t size);
/* Asks for what a read and those after it will want, and answers the read if it can. */
enum readahead_result readahead_serve(struct request *request, uint64_t offset, size_t size);
/* Keeps the start of the file, which came with the open. */
void readahead_keep_start(struct fs *fs, struct handle *handle, struct p9_payload data,
                          uint32_t asked_for);
void readahead_drop(struct handle *handle);
