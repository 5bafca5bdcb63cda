/* Copies the contents of one open file between a local descriptor and the server, with up to 16
 * Tread or Twrite requests in flight.
 *
 * For the program's one thread. The struct, the fid and the descriptor are borrowed until `done` is
 * called. */
#pragma once

#include "client/cli/base/remote.h"

struct file_copy {
    /* Set by the caller, who zeroes the rest. */
    struct remote *remote;
    uint32_t fid, iounit;
    int fd;          /* read or written in order, so it may be a pipe */
    bool escape;     /* when downloading: print to standard output, made safe for a terminal */
    uint64_t *moved; /* optional: a count of bytes to add to */
    /* Called once, possibly before the function that starts the copy returns. May free the
     * struct. */
    void (*done)(struct file_copy *copy, int error);

    bool local_error; /* for `done`: the error is local, not the server's */

    /* Private. */
    TAILQ_HEAD(, file_copy_chunk) chunks; /* in the order of the file */
    unsigned chunk_count;
    uint64_t offset; /* of the next chunk */
    uint64_t size;   /* or the limit, if not `sized` */
    bool uploading;
    bool sized; /* the size is known, so several chunks can be in flight */
    bool ended; /* the end of the source was seen */
    int error;
};

/* Copies `size` bytes, or fewer if the file has shrunk. A file of size 0 may still have contents,
 * as in /proc: it is read to its end, and gives -EFBIG if that reaches `limit`. */
void file_copy_download(struct file_copy *copy, uint64_t size, uint64_t limit);
/* Copies up to the end of the descriptor, whose likely size is `size`. */
void file_copy_upload(struct file_copy *copy, uint64_t size);
