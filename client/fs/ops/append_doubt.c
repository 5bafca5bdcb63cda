#include "client/fs/ops/append_doubt.h"

#define LONGEST_SEARCH (128 * KIB) /* through what other writers have appended meanwhile */

void append_doubt_add_steps(struct request *request, const struct fid *fid, uint64_t floor)
{
    uint32_t count = MIN(LONGEST_SEARCH, chain_data_room(fs_session(request->fs)));

    steps_add_getattr(request, fid);
    /* The handle itself may be write-only. */
    const struct fid *reader = steps_add_walk(request, fid, NULL);
    steps_add(request, P9_TLOPEN, reader)->open_flags = P9_OPEN_READ;
    steps_add(request, P9_TREAD, reader)->io = (struct p9_io){floor, count};
}

struct append_finding append_doubt_judge(const struct request *request, uint64_t floor,
                                         struct p9_payload data)
{
    const struct p9_message *status = steps_reply(request, P9_TGETATTR);
    const struct p9_message *read = steps_reply(request, P9_TREAD);

    if (status && status->attributes.size == floor)
        return (struct append_finding){.verdict = APPEND_NONE_DONE};
    if (!status || !read || status->attributes.size < floor)
        return (struct append_finding){.verdict = APPEND_UNKNOWN};
    const char *tail = read->payload.data;
    size_t length = read->payload.count;
    const char *found = memmem(tail, length, data.data, data.count);
    if (found)
        return (struct append_finding){APPEND_DONE, data.count,
                                       floor + (size_t)(found - tail) + data.count};
    if (floor + length < status->attributes.size)
        return (struct append_finding){.verdict = APPEND_UNKNOWN};
    if (length < data.count && memcmp(tail, data.data, length) == 0)
        return (struct append_finding){APPEND_DONE, length, floor + length};
    return (struct append_finding){.verdict = APPEND_NOT_DONE};
}
