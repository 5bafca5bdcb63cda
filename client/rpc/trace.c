#include "client/rpc/trace.h"

#include "common/log.h"
#include "proto/codec.h"

void trace_message(const char *arrow, const struct p9_message *message)
{
    char line[1024];

    p9_describe(message, line, sizeof line);
    log_line("%s %s", arrow, line);
    int request_type = message->type - message->type % 2;
    if (request_type != P9_TCHAIN && request_type != P9_TORDERED)
        return;
    struct p9_message step;
    for (struct p9_payload rest = message->payload; p9_decode_step(&step, &rest) == 0;) {
        p9_describe(&step, line, sizeof line);
        log_line("%s   %s", arrow, line);
    }
}
