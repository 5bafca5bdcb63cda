/* The 9P engine: one connection, with a request in flight for each slot. A write's payload is the
 * pool's buffer itself, and a read's is received straight into it. */
#include "client/verify/engine/engine.h"
#include "client/verify/format/stamp.h"
#include "common/base.h"
#include "common/log.h"
#include "proto/convert.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TICK (100 * MILLISECOND)
#define TIMEOUT_ONCE_INTERRUPTED (2 * SECOND)

enum {
    SYNC_TIMEOUT_FACTOR = 10
}; /* times the timeout */

struct slot {
    struct rpc_call call;
    struct client *client;
    struct engine_io *io;
};

struct client {
    struct engine engine;
    struct event_base *base;
    struct session session;
    struct event *tick;
    uint64_t timeout;
    uint64_t silence; /* counted in ticks, so only while the loop runs */
    bool syncing;
    const atomic_int *interrupted;
    struct slot slots[];
};

static struct client *client_of(struct engine *engine)
{
    return CONTAINER_OF(engine, struct client, engine);
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct client *client = context;
    uint64_t limit = client->timeout ? client->timeout : UINT64_MAX;

    (void)fd, (void)what;
    if (*client->interrupted)
        limit = MIN(limit, TIMEOUT_ONCE_INTERRUPTED);
    client->silence += TICK;
    if (client->silence / (client->syncing ? SYNC_TIMEOUT_FACTOR : 1) > limit)
        rpc_abort(client->session.rpc, "the server does not answer; see --timeout");
}

static int call(struct client *client, struct p9_message request, struct p9_message *reply)
{
    client->syncing = request.type == P9_TFSYNC;
    int error = session_call(&client->session, &request, reply);
    client->syncing = false;
    client->silence = 0;
    return error;
}

static int clunk(struct client *client, uint32_t fid)
{
    int error = call(client, (struct p9_message){.type = P9_TCLUNK, .fid = fid}, NULL);

    session_return_fid(&client->session, fid);
    return error;
}

/* Moves `*fid` on by one name, to a new fid. On failure it stays. */
static int step(struct client *client, uint32_t *fid, struct p9_string name)
{
    struct p9_message request = {.type = P9_TWALK, .fid = *fid}, reply;

    request.walk = (struct p9_twalk){session_take_fid(&client->session), name.length > 0, {name}};
    int error = call(client, request, &reply);
    if (!error && reply.walked.count < request.walk.count)
        error = -ENOENT;
    if (error) {
        session_return_fid(&client->session, request.walk.newfid);
        return error;
    }
    if (*fid != client->session.root)
        clunk(client, *fid);
    *fid = request.walk.newfid;
    return 0;
}

static int walk_to_parent(struct client *client, uint32_t *fid, const char *path)
{
    const char *end = basename(path);
    int error = 0;

    for (size_t length; path < end && !error; path += length + 1) {
        length = strcspn(path, "/");
        if (length > 1 || (length == 1 && *path != '.'))
            error = step(client, fid, (struct p9_string){path, (uint16_t)length});
    }
    return error;
}

static int open_name(struct client *client, uint32_t *fid, struct p9_string name, int flags,
                     struct p9_message *reply)
{
    uint32_t access = p9_open_flags_from_host(flags & O_ACCMODE);
    int error = step(client, fid, name);

    if (!error)
        return call(client,
                    (struct p9_message){.type = P9_TLOPEN, .fid = *fid, .open_flags = access},
                    reply);
    if (error != -ENOENT || !(flags & O_CREAT))
        return error;
    struct p9_tcreate create = {
        .name = name, .flags = access | P9_OPEN_CREATE, .mode = 0644, .gid = getegid()};
    return call(client, (struct p9_message){.type = P9_TLCREATE, .fid = *fid, .create = create},
                reply);
}

static int describe(struct client *client, uint32_t fid, uint32_t iounit, struct engine_file *file)
{
    struct p9_message request = {.type = P9_TGETATTR, .fid = fid, .getattr_mask = P9_GETATTR_BASIC};
    struct p9_message reply;
    uint32_t io_size = session_io_size(&client->session, iounit);
    int error = call(client, request, &reply);

    if (error)
        return error;
    if (S_ISDIR(reply.attributes.mode))
        return -EISDIR;
    /* In whole sectors, so that a crash between two pieces cannot cut a stamp. */
    if (io_size > STAMP_SECTOR)
        io_size -= io_size % STAMP_SECTOR;
    *file = (struct engine_file){.handle = (int)fid,
                                 .io_size = io_size,
                                 .size = reply.attributes.size,
                                 .inode = reply.attributes.qid.path};
    return 0;
}

static int open_file(struct engine *engine, const char *path, int flags, struct engine_file *file)
{
    struct client *client = client_of(engine);
    uint32_t fid = client->session.root;
    struct p9_message reply;

    if (strlen(path) >= PATH_MAX)
        return -ENAMETOOLONG;
    int error = step(client, &fid, p9_string_of(""));
    if (error)
        return error;
    error = walk_to_parent(client, &fid, path);
    if (!error)
        error = open_name(client, &fid, p9_string_of(basename(path)), flags, &reply);
    if (!error)
        error = describe(client, fid, reply.opened.iounit, file);
    if (error)
        clunk(client, fid);
    return error;
}

static int close_file(struct engine *engine, const struct engine_file *file)
{
    return clunk(client_of(engine), (uint32_t)file->handle);
}

static int sync_file(struct engine *engine, const struct engine_file *file)
{
    return call(client_of(engine),
                (struct p9_message){.type = P9_TFSYNC, .fid = (uint32_t)file->handle}, NULL);
}

static void on_done(struct rpc_call *done, int error, const struct p9_message *reply)
{
    struct slot *slot = CONTAINER_OF(done, struct slot, call);
    int64_t result = error;

    if (!error)
        result = reply->type == P9_RWRITE ? reply->count : reply->payload.count;
    slot->client->silence = 0;
    engine_complete(&slot->client->engine, slot->io, result);
}

static void submit(struct engine *engine, struct engine_io *io)
{
    struct client *client = client_of(engine);
    struct slot *slot = &client->slots[io->slot];
    struct p9_message *request = &slot->call.request;
    uint32_t count = MIN(io->length, io->file->io_size);
    bool writes = io->direction == DIRECTION_WRITE;

    slot->client = client;
    slot->io = io;
    slot->call.done = on_done;
    slot->call.destination = writes ? NULL : io->data;
    request->type = writes ? P9_TWRITE : P9_TREAD;
    request->fid = (uint32_t)io->file->handle;
    request->io = (struct p9_io){io->offset, count};
    request->payload = writes ? (struct p9_payload){io->data, count} : (struct p9_payload){0};
    rpc_submit(client->session.rpc, &slot->call);
}

static void poll_server(struct engine *engine, bool wait)
{
    event_base_loop(client_of(engine)->base, EVLOOP_ONCE | (wait ? 0 : EVLOOP_NONBLOCK));
}

static const char *failure(const struct engine *engine)
{
    return rpc_failure(client_of(unconst(engine))->session.rpc);
}

static void destroy(struct engine *engine)
{
    struct client *client = client_of(engine);

    /* Or diod logs a complaint. */
    if (client->session.rpc)
        clunk(client, client->session.root);
    session_close(&client->session);
    if (client->tick)
        event_free(client->tick);
    if (client->base)
        event_base_free(client->base);
    free(client);
}

struct engine *engine_9p_new(unsigned depth, const struct engine_server *server,
                             const atomic_int *interrupted)
{
    static const struct engine_ops ops = {"9P",
                                          .open = open_file,
                                          .close = close_file,
                                          .sync = sync_file,
                                          .submit = submit,
                                          .poll = poll_server,
                                          .failure = failure,
                                          .destroy = destroy};
    struct timeval tick = clock_timeval(TICK);
    struct client *client =
        engine_allocate(sizeof *client + depth * sizeof *client->slots, &ops, depth);

    if (!client)
        return NULL;
    client->timeout = server->timeout;
    client->interrupted = interrupted;
    client->base = event_base_new();
    client->tick = client->base ? event_new(client->base, -1, EV_PERSIST, on_tick, client) : NULL;
    if (!client->tick)
        log_line("cannot start the 9P engine: %s", strerror(errno));
    if (!client->tick || session_open(&client->session, client->base, &server->session) != 0) {
        destroy(&client->engine);
        return NULL;
    }
    event_add(client->tick, &tick);
    return &client->engine;
}
