/* Moves the contents of one open file to or from the server, with several requests in flight. */
#pragma once

#include "client/cli/base/remote.h"

struct file_copy {
    /* Set by the caller, who zeroes the rest. */
    struct remote *remote;
    uint32_t fid, iounit;
    int fd;          /* read or written in order, so it may be a pipe */
    bool escape;     /* when downloading: print to standard output, made safe for a terminal */
    uint64_t *moved; /* optional: a count of bytes to add to */
    /* Called once, possibly before the pump's start returns, and may free the pump. */
    void (*done)(struct file_copy *copy, int error);

    bool local_error; /* for `done`: the error is the descriptor's */

    /* Private. */
    TAILQ_HEAD(, file_copy_chunk) chunks;
    unsigned chunk_count;
    uint64_t offset, size;
    bool uploading, sized, ended;
    int error;
};

/* Copies `size` bytes, or fewer if the file has shrunk. A file of size 0 may be one of those, as in
 * /proc, that have contents all the same: it is read to its end, and is -EFBIG past `limit`. */
void file_copy_download(struct file_copy *copy, uint64_t size, uint64_t limit);
/* Copies up to the end of the descriptor, whose likely size is `size`. */
void file_copy_upload(struct file_copy *copy, uint64_t size);
