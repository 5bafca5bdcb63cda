#include "client/rpc/call.h"

#include "common/base.h"

#include <assert.h>

void rpc_call_prepare_io(struct rpc_call *call, uint8_t type, uint32_t fid, struct io_range range,
                         uint32_t limit)
{
    struct p9_message *request = &call->request;
    uint32_t count = (uint32_t)MIN(range.length, limit);

    assert(call->state == RPC_CALL_IDLE);
    request->type = type;
    request->fid = fid;
    request->io = (struct p9_io){range.offset, count};
    if (type == P9_TREAD) {
        request->payload = (struct p9_payload){0};
        call->destination = range.data;
    } else {
        request->payload = (struct p9_payload){range.data, count};
        call->destination = NULL;
    }
}

void rpc_call_set_state(struct rpc_call *call, enum rpc_call_state state)
{
    switch (state) {
    case RPC_CALL_IDLE:
        assert(call->state == RPC_CALL_IN_FLIGHT || call->state == RPC_CALL_FAILED);
        break;
    case RPC_CALL_QUEUED:
        assert(call->state == RPC_CALL_IDLE);
        break;
    case RPC_CALL_IN_FLIGHT:
        assert(call->state == RPC_CALL_IDLE || call->state == RPC_CALL_QUEUED);
        break;
    case RPC_CALL_FAILED:
        assert(call->state != RPC_CALL_FAILED);
        break;
    }
    call->state = state;
}
