/* The end of an OPEN that has succeeded: brings the kernel's pages, size and attributes up to date,
 * and then gives it a handle. Both functions return a status, as in core/request.h. */
#pragma once

#include "client/fs/core/steps.h"

struct opening {
    struct request request;
    int flags;
    struct fid *fid; /* NULL for a lazy handle */
    bool is_retry;
    bool is_append_only; /* or so it seems, since the server refused the open without O_APPEND */
    uint32_t first_data; /* how much the chain reads */
    uint32_t iounit;
    struct host_traits traits;
    bool keep_cache;
    bool has_dropped_pages; /* and waited for that */
    bool was_noted;         /* by small_files_note_open */
    bool is_settling;       /* it counts among its inode's settling_opens */
};

static inline uint32_t opening_wire_flags(const struct opening *opening)
{
    return handle_wire_flags(opening->request.fs, opening->flags) |
           (opening->is_append_only ? P9_OPEN_APPEND : 0);
}

/* With what the server has found under the ticket. `first` is the start of the file, or NULL. */
MUST_USE int open_answer_with(struct opening *opening, const struct p9_attributes *found,
                              const struct p9_payload *first, struct ticket ticket);
/* Without the server, for a file that a watch vouches for. */
MUST_USE int open_answer_alone(struct opening *opening);
