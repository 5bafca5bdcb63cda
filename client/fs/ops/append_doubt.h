/* Finds out whether an append was carried out before its connection ended, by looking for
 * its bytes beyond the size that the file had before. All earlier appends must have been settled.
 */
#pragma once

#include "client/fs/core/steps.h"

enum append_verdict {
    APPEND_UNKNOWN,
    APPEND_NOT_DONE,
    APPEND_NONE_DONE, /* nor has any later one been */
    APPEND_DONE,      /* or the start of it, if the server died in the middle */
};

struct append_finding {
    enum append_verdict verdict;
    size_t count; /* of its bytes that are there */
    uint64_t end; /* the offset after them */
};

/* `fid` is the file's, and `floor` the size that it had before. */
void append_doubt_add_steps(struct request *request, const struct fid *fid, uint64_t floor);
struct append_finding append_doubt_judge(const struct request *request, uint64_t floor,
                                         struct p9_payload data);
