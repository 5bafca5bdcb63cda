#include "client/rpc/trace.h"

#include "common/log.h"
#include "proto/codec.h"

void trace_message(const char *arrow, const struct p9_message *message)
{
    char line[1024];

    p9_describe(message, line, sizeof line);
    log_line("%s %s", arrow, line);
    if (message->type != P9_TCHAIN && message->type != P9_RCHAIN)
        return;
    struct p9_message step;
    for (struct p9_payload rest = message->payload; p9_decode_step(&step, &rest) == 0;) {
        p9_describe(&step, line, sizeof line);
        log_line("%s   %s", arrow, line);
    }
}
