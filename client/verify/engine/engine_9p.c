/* The 9P engine: one connection, with a request in flight for each slot. A write's payload is the
 * pool's buffer itself, and a read's is received straight into it. */
#include "client/rpc/blocking.h"
#include "client/rpc/reply.h"
#include "client/rpc/walk.h"
#include "client/verify/engine/engine.h"
#include "client/verify/format/stamp.h"
#include "common/base.h"
#include "common/log.h"
#include "proto/convert.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TICK (100 * MILLISECOND)
#define TIMEOUT_ONCE_INTERRUPTED (2 * SECOND)

enum {
    SYNC_TIMEOUT_FACTOR = 10, /* Tfsync may take this many times the timeout */
};

struct slot {
    struct rpc_call call;
    struct client *client;
    struct engine_io *io;
};

struct client {
    struct engine engine;
    struct event_base *base;
    struct session session;
    uint64_t timeout; /* in nanoseconds, or WATCHDOG_NEVER */
    bool syncing;
    const atomic_int *interrupted;
    struct slot slots[];
};

static struct client *client_of(struct engine *engine)
{
    return CONTAINER_OF(engine, struct client, engine);
}

static uint64_t current_timeout(const void *context)
{
    const struct client *client = context;
    uint64_t timeout = client->timeout;

    if (*client->interrupted)
        timeout = MIN(timeout, TIMEOUT_ONCE_INTERRUPTED);
    if (!client->syncing)
        return timeout;
    return timeout > WATCHDOG_NEVER / SYNC_TIMEOUT_FACTOR ? WATCHDOG_NEVER
                                                          : timeout * SYNC_TIMEOUT_FACTOR;
}

static int call(struct client *client, struct p9_message request, struct p9_message *reply)
{
    return session_call(&client->session, &request, reply);
}

/* Waits for the reply, since closing a file can report a failed write. */
static int clunk(struct client *client, uint32_t fid)
{
    int error = call(client, (struct p9_message){.type = P9_TCLUNK, .fid = fid}, NULL);

    session_return_fid(&client->session, fid);
    return error;
}

/* Opens or creates `name` in the directory `*fid`. Afterwards `*fid` is the one fid that is left:
 * the file's or, after a failure, possibly still the directory's. */
static int open_name(struct client *client, uint32_t *fid, const char *name, int flags,
                     struct p9_message *reply)
{
    uint32_t access = p9_open_flags_from_host(flags & (O_ACCMODE | O_SYNC | O_DSYNC));
    uint32_t existing;
    int error = walk_name(&client->session, *fid, name, &existing);

    if (!error) {
        clunk(client, *fid);
        *fid = existing;
        return call(client,
                    (struct p9_message){.type = P9_TLOPEN, .fid = *fid, .open_flags = access},
                    reply);
    }
    if (error != -ENOENT || !(flags & O_CREAT))
        return error;
    struct p9_tcreate create = {.name = p9_string_of(name),
                                .flags = access | P9_OPEN_CREATE,
                                .mode = 0644,
                                .gid = client->session.gid};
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

static int walk_to_parent(struct client *client, const char *path, uint32_t *fid)
{
    char parent[PATH_MAX];
    int error = engine_parent(path, parent);

    return error ? error : walk_path(&client->session, parent, WALK_LITERAL, NULL, fid);
}

static int open_file(struct engine *engine, const char *path, int flags, struct engine_file *file)
{
    struct client *client = client_of(engine);
    struct p9_message reply;
    uint32_t fid;

    int error = walk_to_parent(client, path, &fid);
    if (error)
        return error;
    error = open_name(client, &fid, basename(path), flags, &reply);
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

static int sync_fid(struct client *client, uint32_t fid, bool data_only)
{
    client->syncing = true;
    int error = call(
        client, (struct p9_message){.type = P9_TFSYNC, .fid = fid, .datasync = data_only}, NULL);
    client->syncing = false;
    return error;
}

static int sync_file(struct engine *engine, const struct engine_file *file, bool data_only)
{
    return sync_fid(client_of(engine), (uint32_t)file->handle, data_only);
}

static int sync_directory(struct engine *engine, const char *path)
{
    struct client *client = client_of(engine);
    uint32_t fid, flags = p9_open_flags_from_host(O_RDONLY | O_DIRECTORY);
    int error = walk_to_parent(client, path, &fid);

    if (error)
        return error;
    error =
        call(client, (struct p9_message){.type = P9_TLOPEN, .fid = fid, .open_flags = flags}, NULL);
    if (!error)
        error = sync_fid(client, fid, false);
    clunk(client, fid);
    return engine_directory_result(error);
}

/* By Tremove, since diod has no Tunlinkat. It frees the fid even if it fails. */
static int remove_file(struct engine *engine, const char *path)
{
    struct client *client = client_of(engine);
    uint32_t fid;
    int error = walk_path(&client->session, path, WALK_LITERAL, NULL, &fid);

    if (error)
        return error;
    error = call(client, (struct p9_message){.type = P9_TREMOVE, .fid = fid}, NULL);
    session_return_fid(&client->session, fid);
    return error;
}

static void on_done(struct rpc_call *done, int error, const struct p9_message *reply)
{
    struct slot *slot = CONTAINER_OF(done, struct slot, call);
    int64_t result = error;

    if (!error)
        result = rpc_reply_io_count(reply);
    engine_complete(&slot->client->engine, slot->io, result);
}

static void submit(struct engine *engine, struct engine_io *io)
{
    struct client *client = client_of(engine);
    struct slot *slot = &client->slots[io->slot];
    uint8_t type = io->direction == DIRECTION_WRITE ? P9_TWRITE : P9_TREAD;

    slot->client = client;
    slot->io = io;
    slot->call.done = on_done;
    rpc_call_prepare_io(&slot->call, type, (uint32_t)io->file->handle, io->range,
                        io->file->io_size);
    rpc_submit(client->session.rpc, &slot->call);
}

static void poll_server(struct engine *engine, bool wait)
{
    event_base_loop(client_of(engine)->base, EVLOOP_ONCE | (wait ? 0 : EVLOOP_NONBLOCK));
}

static void start(struct engine *engine)
{
    poll_server(engine, false);
}

static const char *failure(const struct engine *engine)
{
    return rpc_failure(client_of(unconst(engine))->session.rpc);
}

static void destroy(struct engine *engine)
{
    struct client *client = client_of(engine);

    /* diod logs a complaint about each fid that is left when the connection ends. */
    if (client->session.rpc) {
        session_clunk(&client->session, client->session.root);
        blocking_drain(client->session.rpc);
    }
    session_close(&client->session);
    if (client->base)
        event_base_free(client->base);
    free(client);
}

struct session *engine_9p_session(struct engine *engine)
{
    return &client_of(engine)->session;
}

struct engine *engine_9p_new(unsigned depth, const struct engine_server *server,
                             const atomic_int *interrupted)
{
    static const struct engine_ops ops = {"9P",
                                          .open = open_file,
                                          .close = close_file,
                                          .sync = sync_file,
                                          .sync_directory = sync_directory,
                                          .remove = remove_file,
                                          .submit = submit,
                                          .start = start,
                                          .poll = poll_server,
                                          .failure = failure,
                                          .destroy = destroy};
    struct client *client =
        engine_allocate(sizeof *client + depth * sizeof *client->slots, &ops, depth);

    if (!client)
        return NULL;
    client->timeout = server->timeout ? server->timeout : WATCHDOG_NEVER;
    client->interrupted = interrupted;
    client->base = event_base_new();
    if (!client->base) {
        log_line("cannot start the 9P engine: %s", strerror(errno));
        destroy(&client->engine);
        return NULL;
    }
    if (session_open(&client->session, client->base, &server->session) != 0) {
        destroy(&client->engine);
        return NULL;
    }
    struct watchdog_policy policy = {
        .tick = TICK,
        .current_timeout = current_timeout,
        .context = client,
        .reason = "the server does not answer; see --timeout",
    };
    rpc_set_watchdog(client->session.rpc, &policy);
    return &client->engine;
}
