/* ninepin put. A file is written under a temporary name and renamed when it is complete. */
#include "client/cli/base/path.h"
#include "client/cli/copy/tree_copy.h"
#include "common/base.h"
#include "proto/convert.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static void on_done(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);

    (void)reply;
    transfer_finish(item, error ? transfer_strerror(item, error) : NULL);
}

static void on_removed(struct remote_call *call, int error, const struct p9_message *reply)
{
    (void)error;
    on_done(call, transfer_item(call)->error, reply);
}

/* Ends the item with Tclunk or Tremove, either of which frees its fid. */
static void release(struct item *item, enum p9_type type, remote_done_fn *done)
{
    struct p9_message request = {.type = (uint8_t)type, .fid = item->fid};

    item->fid = P9_NOFID;
    transfer_submit(item, &request, done);
}

static void fail(struct item *item, int error)
{
    item->error = error;
    if (item->temporary[0] && item->fid != P9_NOFID)
        release(item, P9_TREMOVE, on_removed);
    else
        transfer_finish(item, transfer_strerror(item, error));
}

static void on_renamed(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);
    struct p9_message request = call->rpc.request;

    (void)reply;
    if (error == -EOPNOTSUPP && request.type == P9_TRENAMEAT) {
        request.type = P9_TRENAME;
        request.fid = item->fid;
        transfer_submit(item, &request, on_renamed);
    } else if (error) {
        fail(item, error);
    } else {
        release(item, P9_TCLUNK, on_done);
    }
}

static void on_complete(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);
    struct p9_message request = {
        .type = P9_TRENAMEAT,
        .fid = item->parent->fid,
        .rename = {p9_string_of(item->temporary), p9_string_of(item->target), item->parent->fid},
    };

    (void)reply;
    if (error)
        fail(item, error);
    else
        transfer_submit(item, &request, on_renamed);
}

static void set_attributes(struct item *item, remote_done_fn *done)
{
    struct p9_message request = {.type = P9_TSETATTR, .fid = item->fid};

    request.setattr = (struct p9_tsetattr){
        .valid = P9_SETATTR_ATIME | P9_SETATTR_ATIME_SET | P9_SETATTR_MTIME | P9_SETATTR_MTIME_SET |
                 (S_ISLNK(item->mode) ? 0 : P9_SETATTR_MODE),
        .mode = transfer_permissions(item),
        .atime = p9_time_from_host(item->times[0]),
        .mtime = p9_time_from_host(item->times[1]),
    };
    transfer_submit(item, &request, done);
}

static void on_found(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);

    if (error)
        item->fid = P9_NOFID;
    if (error || item->error)
        fail(item, item->error ? item->error : error);
    else if (S_ISREG(item->mode) || call->remote->session.dialect)
        set_attributes(item, on_complete);
    else /* other servers may set the times of what a link points to */
        on_complete(call, 0, reply);
}

/* To the temporary name or, while there is none, to a clone of the directory. */
static void walk(struct item *item, remote_done_fn *done)
{
    struct p9_message request =
        remote_walk_request(item->transfer->remote, item->parent->fid, item->temporary, &item->fid);

    transfer_submit(item, &request, done);
}

static void on_closed(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);

    (void)reply;
    if (!item->error)
        item->error = error;
    walk(item, on_found);
}

/* The file is closed before it is renamed: closing can report a failed write, and diod 1.0.24 dies
 * when an open fid is renamed. */
static void on_written(struct remote_call *call, int error, const struct p9_message *reply)
{
    (void)reply;
    transfer_item(call)->error = error;
    release(transfer_item(call), P9_TCLUNK, on_closed);
}

static void on_uploaded(struct pump *pump, int error)
{
    struct item *item = CONTAINER_OF(pump, struct item, pump);

    item->local_error = pump->local_error;
    if (!error && item->transfer->arguments->sync)
        transfer_submit(item, &(struct p9_message){.type = P9_TFSYNC, .fid = item->fid},
                        on_written);
    else
        on_written(&item->call, error, NULL);
}

static void on_created(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);

    if (error) {
        item->temporary[0] = '\0'; /* the fid is still the directory's */
        fail(item, error);
        return;
    }
    transfer_prepare_pump(item, reply->opened.iounit, on_uploaded);
    pump_upload(&item->pump, item->size);
}

static void on_cloned(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);
    struct p9_message request = {.type = P9_TLCREATE, .fid = item->fid};

    (void)reply;
    if (error) {
        item->fid = P9_NOFID;
        fail(item, error);
        return;
    }
    transfer_name_temporary(item);
    request.create = (struct p9_tcreate){
        .name = p9_string_of(item->temporary),
        .flags = P9_OPEN_WRITE | P9_OPEN_CREATE | P9_OPEN_EXCLUSIVE,
        .mode = S_IRUSR | S_IWUSR,
        .gid = getegid(),
    };
    transfer_submit(item, &request, on_created);
}

static void on_linked(struct remote_call *call, int error, const struct p9_message *reply)
{
    (void)reply;
    if (error)
        fail(transfer_item(call), error);
    else
        walk(transfer_item(call), on_found);
}

static void start_link(struct item *item)
{
    struct p9_message request = {.type = P9_TSYMLINK, .fid = item->parent->fid};

    item->link_target = malloc(PATH_MAX);
    ssize_t length = item->link_target
                         ? readlinkat(item->parent->fd, item->source, item->link_target, PATH_MAX)
                         : -1;
    if (length < 0) {
        fail(item, transfer_local_error(item));
        return;
    }
    transfer_name_temporary(item);
    request.create = (struct p9_tcreate){.name = p9_string_of(item->temporary),
                                         .target = {item->link_target, (uint16_t)length},
                                         .gid = getegid()};
    transfer_submit(item, &request, on_linked);
}

static void start_file(struct item *item, bool follow)
{
    /* O_NONBLOCK, in case a FIFO has taken its place. */
    item->fd = openat(item->parent->fd, item->source,
                      O_RDONLY | O_NONBLOCK | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
    if (item->fd < 0)
        fail(item, transfer_local_error(item));
    else
        walk(item, on_cloned);
}

static void start(struct item *item)
{
    bool follow = !item->transfer->arguments->recursive;
    struct stat status;

    if (fstatat(item->parent->fd, item->source, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
        fail(item, transfer_local_error(item));
        return;
    }
    item->mode = status.st_mode;
    item->size = (uint64_t)status.st_size;
    item->times[0] = status.st_atim;
    item->times[1] = status.st_mtim;
    if (S_ISDIR(item->mode))
        transfer_defer(item);
    else if (!transfer_accept_file(item))
        return;
    else if (S_ISLNK(item->mode))
        start_link(item);
    else
        start_file(item, follow);
}

static int make_copy(struct item *directory)
{
    struct remote *remote = directory->transfer->remote;
    struct p9_message request = {
        .type = P9_TMKDIR,
        .fid = directory->parent->fid,
        .create = {.name = p9_string_of(directory->target), .mode = S_IRWXU, .gid = getegid()},
    };
    int made = *directory->target ? remote_call(remote, &request, NULL, NULL) : 0;
    struct p9_attributes attributes;

    if (made != 0 && made != -EEXIST)
        return made;
    int error = remote_walk(remote, directory->parent->fid, directory->target, &directory->fid);
    if (error || made == 0)
        return error;
    error = remote_getattr(remote, directory->fid, &attributes);
    if (error || !S_ISDIR(attributes.mode))
        return error ? error : -ENOTDIR;
    /* An earlier copy of a read-only directory is read-only too. */
    request = (struct p9_message){
        .type = P9_TSETATTR, .fid = directory->fid, .setattr = {P9_SETATTR_MODE, S_IRWXU}};
    return attributes.mode & S_IWUSR ? 0 : remote_call(remote, &request, NULL, NULL);
}

static int is_child(const struct dirent *entry)
{
    return p9_name_check(p9_string_of(entry->d_name)) == 0;
}

static int enter(struct item *directory)
{
    struct dirent **entries;

    directory->fd = openat(directory->parent->fd, directory->source,
                           O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int count = directory->fd < 0 ? -1 : scandirat(directory->fd, ".", &entries, is_child, NULL);
    if (count < 0)
        return transfer_local_error(directory);
    int error = make_copy(directory);
    bool more = !error;
    for (int i = 0; i < count; i++) {
        more = more && transfer_add(directory, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return error;
}

static void leave(struct item *directory)
{
    set_attributes(directory, on_done);
}

static int resolve_directory(struct remote *remote, const char *path, uint32_t *fid)
{
    struct p9_attributes attributes;
    int error = path_resolve(remote, path, true, fid, &attributes);

    if (error || S_ISDIR(attributes.mode))
        return error;
    remote_clunk(remote, *fid);
    return -ENOTDIR;
}

/* Finds the remote directory that the copies go into. */
static int open_destination(struct transfer *transfer, uint32_t *fid)
{
    struct remote *remote = transfer->remote;
    struct p9_attributes attributes;
    char directory[PATH_MAX];
    int error = resolve_directory(remote, transfer->destination, fid);

    if (!error)
        return 0;
    error = transfer_split_destination(transfer, error, directory);
    if (error)
        return error;
    if (path_resolve(remote, transfer->destination, false, fid, &attributes) == 0)
        transfer->replaced = attributes.mode;
    remote_clunk(remote, *fid);
    return resolve_directory(remote, directory, fid);
}

int command_put(struct remote *remote, const struct arguments *arguments)
{
    static const struct direction direction = {"put", start, enter, leave};
    struct transfer transfer;
    char directory[PATH_MAX];
    char name[NAME_MAX + 1];
    uint32_t fid;

    transfer_begin(&transfer, remote, arguments, &direction);
    int error = open_destination(&transfer, &fid);
    if (error)
        return transfer_refuse(&transfer, remote_strerror(remote, error));
    for (size_t i = 0; i < transfer.source_count; i++) {
        const char *path = arguments->operands[i];
        error = path_split(path, directory, name);
        if (error)
            transfer_report(&transfer, path, strerror(-error));
        else
            transfer_run(&transfer, path, fid, AT_FDCWD, path, name);
    }
    remote_clunk(remote, fid);
    return transfer_end(&transfer);
}
