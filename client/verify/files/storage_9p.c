/* Plain 9P2000.L, one request at a time, on the connection of a 9P engine. */
#include "client/rpc/blocking.h"
#include "client/rpc/walk.h"
#include "client/verify/files/storage.h"
#include "common/base.h"
#include "common/log.h"
#include "proto/codec.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    LISTING_SIZE = 64 * 1024
};

struct remote {
    struct storage storage;
    struct engine *engine;
    struct session *session;
    gid_t group;
    /* diod has neither Trenameat nor Tunlinkat. Linux then sends Trename and Tremove too. */
    bool lacks_renameat, lacks_unlinkat;
    uint8_t listing[LISTING_SIZE];
};

struct open_fid {
    uint32_t fid, io_size;
};

static struct remote *remote_of(struct storage *storage)
{
    return CONTAINER_OF(storage, struct remote, storage);
}

static int call(struct remote *remote, struct p9_message request, struct p9_message *reply)
{
    return session_call(remote->session, &request, reply);
}

static int walk(struct remote *remote, struct storage_entry entry, uint32_t *fid)
{
    return walk_name(remote->session, (uint32_t)entry.directory, entry.name, fid);
}

/* Waits for the reply, since closing a file can report a failed write. An earlier error wins. */
static int clunk_after(struct remote *remote, uint32_t fid, int error)
{
    int result = call(remote, (struct p9_message){.type = P9_TCLUNK, .fid = fid}, NULL);

    session_return_fid(remote->session, fid);
    return error ? error : result;
}

/* An empty name opens the directory itself. */
static int open_entry(struct remote *remote, struct storage_entry entry, uint32_t flags,
                      struct open_fid *file)
{
    struct p9_message reply;
    int error = walk(remote, entry, &file->fid);

    if (error)
        return error;
    error =
        call(remote, (struct p9_message){.type = P9_TLOPEN, .fid = file->fid, .open_flags = flags},
             &reply);
    if (error) {
        clunk_after(remote, file->fid, error);
        return error;
    }
    file->io_size = session_io_size(remote->session, reply.opened.iounit);
    return 0;
}

static int open_root(struct storage *storage, const char *path, int *directory)
{
    uint32_t fid;
    int error = walk_path(remote_of(storage)->session, path, WALK_LITERAL, NULL, &fid);

    *directory = (int)fid;
    return error;
}

static int open_directory(struct storage *storage, struct storage_entry entry, int *directory)
{
    uint32_t fid;
    int error = walk(remote_of(storage), entry, &fid);

    *directory = (int)fid;
    return error;
}

static void close_directory(struct storage *storage, int directory)
{
    clunk_after(remote_of(storage), (uint32_t)directory, 0);
}

static int make_directory(struct storage *storage, struct storage_entry entry)
{
    struct remote *remote = remote_of(storage);
    struct p9_message request = {.type = P9_TMKDIR, .fid = (uint32_t)entry.directory};

    request.create =
        (struct p9_tcreate){.name = p9_string_of(entry.name), .mode = 0755, .gid = remote->group};
    return call(remote, request, NULL);
}

static int create_file(struct storage *storage, struct storage_entry entry)
{
    struct remote *remote = remote_of(storage);
    struct p9_message request = {.type = P9_TLCREATE};
    int error = walk(remote, (struct storage_entry){entry.directory, ""}, &request.fid);

    if (error)
        return error;
    request.create =
        (struct p9_tcreate){.name = p9_string_of(entry.name),
                            .flags = P9_OPEN_WRITE | P9_OPEN_CREATE | P9_OPEN_EXCLUSIVE,
                            .mode = 0644,
                            .gid = remote->group};
    return clunk_after(remote, request.fid, call(remote, request, NULL));
}

/* By way of the engine, which allows a sync more time than other requests. */
static int sync_fid(struct remote *remote, uint32_t fid)
{
    return remote->engine->ops->sync(remote->engine, &(struct engine_file){.handle = (int)fid},
                                     false);
}

static int write_file(struct storage *storage, struct storage_entry entry, const uint8_t *data,
                      size_t length, bool sync)
{
    struct remote *remote = remote_of(storage);
    struct open_fid file;
    int error = open_entry(remote, entry, P9_OPEN_WRITE, &file);

    if (error)
        return error;
    for (size_t done = 0; done < length && !error;) {
        struct p9_message request = {.type = P9_TWRITE, .fid = file.fid, .io.offset = done}, reply;
        request.payload =
            (struct p9_payload){data + done, (uint32_t)MIN(length - done, file.io_size)};
        error = call(remote, request, &reply);
        if (!error && reply.count == 0)
            error = -EIO;
        if (!error)
            done += reply.count;
    }
    if (!error && sync)
        error = sync_fid(remote, file.fid);
    return clunk_after(remote, file.fid, error);
}

static int rename_file(struct storage *storage, struct storage_entry from, struct storage_entry to)
{
    struct remote *remote = remote_of(storage);
    struct p9_message request = {.type = P9_TRENAMEAT, .fid = (uint32_t)from.directory};

    request.rename = (struct p9_trename){p9_string_of(from.name), p9_string_of(to.name),
                                         (uint32_t)to.directory, 0};
    int error = remote->lacks_renameat ? -EOPNOTSUPP : call(remote, request, NULL);
    if (error != -EOPNOTSUPP)
        return error;
    remote->lacks_renameat = true;
    request.type = P9_TRENAME;
    error = walk(remote, from, &request.fid);
    return error ? error : clunk_after(remote, request.fid, call(remote, request, NULL));
}

static int link_file(struct storage *storage, struct storage_entry from, struct storage_entry to)
{
    struct remote *remote = remote_of(storage);
    struct p9_message request = {
        .type = P9_TLINK, .fid = (uint32_t)to.directory, .link.name = p9_string_of(to.name)};
    int error = walk(remote, from, &request.link.source);

    return error ? error : clunk_after(remote, request.link.source, call(remote, request, NULL));
}

static int remove_entry(struct storage *storage, struct storage_entry entry, bool is_directory)
{
    struct remote *remote = remote_of(storage);
    struct p9_message request = {.type = P9_TUNLINKAT, .fid = (uint32_t)entry.directory};
    uint32_t fid;

    request.unlink =
        (struct p9_tunlinkat){p9_string_of(entry.name), is_directory ? P9_UNLINK_DIRECTORY : 0};
    int error = remote->lacks_unlinkat ? -EOPNOTSUPP : call(remote, request, NULL);
    if (error != -EOPNOTSUPP)
        return error;
    remote->lacks_unlinkat = true;
    error = walk(remote, entry, &fid);
    if (error)
        return error;
    error = call(remote, (struct p9_message){.type = P9_TREMOVE, .fid = fid}, NULL);
    session_return_fid(remote->session, fid);
    return error;
}

static int sync_file(struct storage *storage, struct storage_entry entry)
{
    return write_file(storage, entry, NULL, 0, true);
}

static int sync_directory(struct storage *storage, int directory)
{
    struct remote *remote = remote_of(storage);
    struct open_fid file;
    int error = open_entry(remote, (struct storage_entry){directory, ""}, P9_OPEN_DIRECTORY, &file);

    return error
               ? error
               : clunk_after(remote, file.fid, engine_directory_result(sync_fid(remote, file.fid)));
}

static int stat_entry(struct storage *storage, struct storage_entry entry,
                      struct storage_attributes *attributes)
{
    struct remote *remote = remote_of(storage);
    struct p9_message request = {.type = P9_TGETATTR, .getattr_mask = P9_GETATTR_BASIC}, reply;
    int error = walk(remote, entry, &request.fid);

    if (error)
        return error;
    error = call(remote, request, &reply);
    if (!error)
        *attributes = (struct storage_attributes){reply.attributes.mode, reply.attributes.size,
                                                  reply.attributes.nlink};
    return clunk_after(remote, request.fid, error);
}

/* Passes on the entries of one Rreaddir, and moves `offset` past them. Returns 1 if more are
 * wanted, 0 if not, or -EPROTO. */
static int take_entries(struct p9_payload rest, uint64_t *offset, storage_list_fn *take,
                        void *context)
{
    while (rest.count > 0) {
        struct p9_entry entry;
        char name[P9_NAME_MAX + 1];
        if (p9_decode_entry(&entry, false, &rest) != 0 || entry.name.length > P9_NAME_MAX)
            return -EPROTO;
        snprintf(name, sizeof name, "%.*s", (int)entry.name.length, entry.name.data);
        if (strlen(name) != entry.name.length)
            return -EPROTO;
        *offset = entry.offset;
        if (!take(context, name, entry.type))
            return 0;
    }
    return 1;
}

static int list_directory(struct storage *storage, int directory, storage_list_fn *take,
                          void *context)
{
    struct remote *remote = remote_of(storage);
    struct open_fid file;
    int result =
        open_entry(remote, (struct storage_entry){directory, ""}, P9_OPEN_DIRECTORY, &file);

    if (result)
        return result;
    struct p9_message request = {.type = P9_TREADDIR,
                                 .fid = file.fid,
                                 .io.count = MIN(file.io_size, LISTING_SIZE)},
                      reply;
    do {
        result = blocking_call(remote->session->rpc, &request, &reply, remote->listing);
        if (result == 0 && reply.payload.count > 0)
            result = take_entries(reply.payload, &request.io.offset, take, context);
    } while (result > 0);
    return clunk_after(remote, file.fid, result);
}

static int read_file(struct storage *storage, struct storage_entry entry, uint8_t *data,
                     size_t *length)
{
    struct remote *remote = remote_of(storage);
    size_t room = *length;
    struct open_fid file;
    int error = open_entry(remote, entry, P9_OPEN_READ, &file);

    if (error)
        return error;
    for (*length = 0; *length < room;) {
        struct p9_message request = {.type = P9_TREAD, .fid = file.fid}, reply;
        request.io = (struct p9_io){*length, (uint32_t)MIN(room - *length, file.io_size)};
        error = blocking_call(remote->session->rpc, &request, &reply, data + *length);
        if (error || reply.payload.count == 0)
            break;
        *length += reply.payload.count;
    }
    return clunk_after(remote, file.fid, error);
}

static const char *failure(const struct storage *storage)
{
    return rpc_failure(remote_of(unconst(storage))->session->rpc);
}

static void destroy(struct storage *storage)
{
    struct remote *remote = remote_of(storage);

    remote->engine->ops->destroy(remote->engine);
    free(remote);
}

struct storage *storage_9p_new(const struct engine_server *server, const atomic_int *interrupted)
{
    static const struct storage_ops ops = {"9P",
                                           .open_root = open_root,
                                           .open_directory = open_directory,
                                           .close_directory = close_directory,
                                           .make_directory = make_directory,
                                           .create = create_file,
                                           .write = write_file,
                                           .rename = rename_file,
                                           .link = link_file,
                                           .remove = remove_entry,
                                           .sync_file = sync_file,
                                           .sync_directory = sync_directory,
                                           .stat = stat_entry,
                                           .list = list_directory,
                                           .read = read_file,
                                           .failure = failure,
                                           .destroy = destroy};
    struct remote *remote = calloc(1, sizeof *remote);

    if (!remote) {
        log_line("no memory for a job");
        return NULL;
    }
    remote->engine = engine_9p_new(1, server, interrupted);
    if (!remote->engine) {
        free(remote);
        return NULL;
    }
    remote->storage.ops = &ops;
    remote->session = engine_9p_session(remote->engine);
    remote->group = remote->session->gid;
    return &remote->storage;
}
