/* Where a payload goes: inline, copied next to its message's fixed part, or separate, in a buffer
 * of its own that the system call reaches through an iovec. The bytes on the wire are the same.
 * Pure functions, for any thread. */
#pragma once

#include <stdint.h>

enum p9_placement {
    P9_INLINE,
    P9_SEPARATE,
};

/* The user's choice: --payload. */
enum p9_payload_mode {
    P9_PAYLOAD_AUTO,
    P9_PAYLOAD_INLINE,
    P9_PAYLOAD_SEPARATE,
};

/* The smallest payloads that are placed separately. */
struct p9_thresholds {
    uint32_t send;
    uint32_t receive_request;
    uint32_t receive_reply;
};

/* Takes "auto", "inline" or "separate". Returns 0 or -EINVAL. */
int p9_payload_mode_parse(const char *text, enum p9_payload_mode *mode);

/* `family` is the transport's address family, or AF_UNSPEC for a pipe. */
struct p9_thresholds p9_thresholds_for(enum p9_payload_mode mode, int family);

static inline enum p9_placement p9_place(uint32_t threshold, uint32_t count)
{
    return count >= threshold ? P9_SEPARATE : P9_INLINE;
}
