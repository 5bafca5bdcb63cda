#include "client/rpc/blocking.h"

#include "common/base.h"

struct waiter {
    struct rpc_call call;
    blocking_reader_fn *reader;
    void *context;
    int error;
};

static void on_reply(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct waiter *waiter = CONTAINER_OF(call, struct waiter, call);

    waiter->error = error ? error : waiter->reader(reply, waiter->context);
}

static int call_and_wait(struct rpc *rpc, const struct p9_message *request, void *destination,
                         blocking_reader_fn *reader, void *context)
{
    struct waiter waiter = {
        .call = {.request = *request, .destination = destination, .done = on_reply},
        .reader = reader,
        .context = context,
    };

    rpc_submit(rpc, &waiter.call);
    while (waiter.call.state != RPC_CALL_IDLE)
        event_base_loop(rpc_base(rpc), EVLOOP_ONCE);
    return waiter.error;
}

static int copy_reply(const struct p9_message *reply, void *context)
{
    struct p9_message *copy = context;

    if (copy)
        *copy = *reply;
    return 0;
}

int blocking_call(struct rpc *rpc, const struct p9_message *request, struct p9_message *reply,
                  void *destination)
{
    return call_and_wait(rpc, request, destination, copy_reply, reply);
}

int blocking_call_with_reader(struct rpc *rpc, const struct p9_message *request,
                              blocking_reader_fn *reader, void *context)
{
    return call_and_wait(rpc, request, NULL, reader, context);
}

void blocking_drain(struct rpc *rpc)
{
    while (!rpc_is_idle(rpc))
        event_base_loop(rpc_base(rpc), EVLOOP_ONCE);
}
