#include "proto/placement.h"

#include <errno.h>
#include <strings.h>
#include <sys/socket.h>

int p9_payload_mode_parse(const char *text, enum p9_payload_mode *mode)
{
    if (strcasecmp(text, "auto") == 0)
        *mode = P9_PAYLOAD_AUTO;
    else if (strcasecmp(text, "inline") == 0)
        *mode = P9_PAYLOAD_INLINE;
    else if (strcasecmp(text, "separate") == 0)
        *mode = P9_PAYLOAD_SEPARATE;
    else
        return -EINVAL;
    return 0;
}

struct p9_thresholds p9_thresholds_for(enum p9_payload_mode mode, int family)
{
    /* Sending separately costs an iovec. Receiving separately costs a system call for each message,
     * where inline payloads arrive many to a call, so it pays only for larger ones. It pays sooner
     * for a reply, whose inline payload has to be copied to the caller's buffer. */
    static const struct p9_thresholds tcp = {
        .send = 2048, .receive_request = 128 * 1024, .receive_reply = 32 * 1024};
    static const struct p9_thresholds local = {
        .send = 4096, .receive_request = 128 * 1024, .receive_reply = 64 * 1024};

    if (mode == P9_PAYLOAD_INLINE)
        return (struct p9_thresholds){UINT32_MAX, UINT32_MAX, UINT32_MAX};
    if (mode == P9_PAYLOAD_SEPARATE)
        return (struct p9_thresholds){1, 1, 1};
    return family == AF_INET || family == AF_INET6 ? tcp : local;
}
