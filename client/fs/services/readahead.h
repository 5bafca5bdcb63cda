/* Reads ahead of a handle that is read in sequence. The kernel's own window is too small to keep a
 * connection busy. What is read ahead is only a hint: a chunk that failed or has gone stale is
 * dropped, and the read goes to the server. */
#pragma once

#include "client/fs/core/request.h"

struct readahead {
    TAILQ_HEAD(chunk_queue, chunk) chunks; /* in order */
    uint64_t next_offset;
    uint64_t streak; /* bytes read in sequence */
};

/* Call it once for each read, as it arrives. */
void readahead_note_read(struct handle *handle, uint64_t offset, size_t size);
/* Asks for what a read and those after it will want. Returns true if it has taken the request over,
 * to answer it or to have it started again. */
bool readahead_serve(struct request *request, uint64_t offset, size_t size);
/* Keeps the start of the file, which came with the open. */
void readahead_keep_start(struct mount *mount, struct handle *handle, struct p9_payload data,
                          uint32_t asked_for);
void readahead_drop(struct handle *handle);
