#include "client/fs/core/retry.h"

#include "client/fs/core/request.h"

#define AT_ONCE (100 * MILLISECOND)

static struct retry *slot_of(const struct request *request)
{
    return &request->mount->retries[(unsigned)request->caller.pid % RETRY_SLOTS];
}

static bool is_under_way(const struct retry *retry, const struct request *request)
{
    return retry->answered_at && retry->pid == request->caller.pid &&
           (retry->is_certain || request->arrived < retry->answered_at + AT_ONCE);
}

void retry_expect(const struct request *request)
{
    *slot_of(request) =
        (struct retry){request->caller.pid, request->inode, request->is_first_open, clock_now()};
}

void retry_note_lookup(const struct request *request, const struct inode *found)
{
    struct retry *retry = slot_of(request);

    if (!is_under_way(retry, request))
        return;
    retry->inode = found;
    retry->answered_at = clock_now();
    /* The call may end here, unless it has O_CREAT and looks once more. */
    if (!found)
        retry->is_certain = false;
}

bool retry_take(const struct request *request)
{
    struct retry *retry = slot_of(request);

    if (!is_under_way(retry, request))
        return false;
    bool is_retry = retry->inode == request->inode;
    *retry = (struct retry){0};
    return is_retry;
}
