#include "client/rpc/reply.h"

#include "proto/convert.h"

#include <errno.h>

uint32_t rpc_reply_payload_limit(const struct p9_message *request)
{
    switch (request->type) {
    case P9_TREAD:
    case P9_TREADDIR:
    case P9_TREADDIRPLUS:
        return request->io.count;
    case P9_TCHANGES:
    case P9_TSTATUS:
    case P9_TEXPORTS:
        return request->count;
    default:
        return UINT32_MAX;
    }
}

static bool exceeds_request(const struct p9_message *request, const struct p9_message *reply)
{
    if (reply->payload.count > rpc_reply_payload_limit(request))
        return true;
    switch (reply->type) {
    case P9_RWRITE:
    case P9_RAPPEND:
        return reply->count > request->payload.count;
    case P9_RCOPY:
        return reply->size > request->copy.length;
    case P9_RWALK:
        return reply->walked.count > request->walk.count;
    default:
        return false;
    }
}

const char *rpc_reply_check(const struct p9_message *request, const struct p9_message *reply)
{
    if (reply->type == P9_RLERROR)
        return NULL;
    if (reply->type != request->type + 1)
        return "the server sent a reply of the wrong type";
    if (exceeds_request(request, reply))
        return "the server answered with more than was asked for";
    return NULL;
}

int rpc_reply_error(const struct p9_message *reply)
{
    int error = p9_error_to_host(reply->ecode);

    /* Callers take -ENOTCONN to mean that this connection has ended. A server passes on ENOTCONN
     * from, for example, a dead FUSE mount inside its export. */
    return error == -ENOTCONN ? -EIO : error;
}
