/* ninepin get. Everything local is reached by one checked name from a directory's descriptor and
 * without following links, so nothing that the server says leads outside the destination. */
#include "client/cli/base/name_list.h"
#include "client/cli/base/path.h"
#include "client/cli/copy/tree_copy.h"
#include "common/base.h"
#include "proto/convert.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* For a file that claims to be empty and is not. */
#define UNSIZED_LIMIT (64 * MIB)

static void finish(struct item *item, int error, bool local)
{
    char problem[128];

    if (item->temporary[0])
        unlinkat(item->parent->fd, item->temporary, 0);
    if (error && local) {
        snprintf(problem, sizeof problem, "writing the local copy: %s", strerror(-error));
        transfer_finish(item, problem);
    } else {
        transfer_finish(item, error ? remote_strerror(item->transfer->remote, error) : NULL);
    }
}

/* Gives the complete copy its times and its name. */
static void publish(struct item *item)
{
    int directory = item->parent->fd;

    if (utimensat(directory, item->temporary, item->times, AT_SYMLINK_NOFOLLOW) != 0 ||
        renameat(directory, item->temporary, directory, item->target) != 0) {
        finish(item, -errno, true);
        return;
    }
    item->temporary[0] = '\0';
    finish(item, 0, true);
}

static void on_downloaded(struct pump *pump, int error)
{
    struct item *item = CONTAINER_OF(pump, struct item, pump);
    int fd = item->fd;

    if (error) {
        finish(item, error, pump->local_error);
        return;
    }
    if (fchmod(fd, transfer_permissions(item)) != 0 ||
        (item->transfer->arguments->sync && fsync(fd) != 0)) {
        finish(item, -errno, true);
        return;
    }
    item->fd = -1;
    if (close(fd) != 0)
        finish(item, -errno, true);
    else
        publish(item);
}

static void on_opened(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);

    if (error) {
        finish(item, error, false);
        return;
    }
    transfer_name_temporary(item);
    item->fd = openat(item->parent->fd, item->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      S_IRUSR | S_IWUSR);
    if (item->fd < 0) {
        item->temporary[0] = '\0';
        finish(item, -errno, true);
        return;
    }
    transfer_prepare_pump(item, reply->opened.iounit, on_downloaded);
    pump_download(&item->pump, item->size, UNSIZED_LIMIT);
}

static void on_link_read(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);
    char target[PATH_MAX];

    if (!error)
        error = remote_link_target(reply, target);
    if (error) {
        finish(item, error, false);
        return;
    }
    transfer_name_temporary(item);
    if (symlinkat(target, item->parent->fd, item->temporary) == 0) {
        publish(item);
    } else {
        item->temporary[0] = '\0';
        finish(item, -errno, true);
    }
}

static void on_attributes(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);

    if (error) {
        finish(item, error, false);
        return;
    }
    item->mode = reply->attributes.mode;
    item->size = reply->attributes.size;
    item->times[0] = p9_time_to_host(reply->attributes.atime);
    item->times[1] = p9_time_to_host(reply->attributes.mtime);
    if (S_ISDIR(item->mode)) {
        /* Any number of directories may wait their turn, so they hold no fid meanwhile. */
        remote_clunk(call->remote, item->fid);
        item->fid = P9_NOFID;
        transfer_defer(item);
    } else if (transfer_accept_file(item)) {
        bool is_link = S_ISLNK(item->mode);
        struct p9_message request = {.type = is_link ? P9_TREADLINK : P9_TLOPEN, .fid = item->fid};
        transfer_submit(item, &request, is_link ? on_link_read : on_opened);
    }
}

static void on_walked(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct item *item = transfer_item(call);
    struct p9_message request = {
        .type = P9_TGETATTR, .fid = item->fid, .getattr_mask = P9_GETATTR_BASIC};

    (void)reply;
    if (error) {
        item->fid = P9_NOFID;
        finish(item, error, false);
    } else {
        transfer_submit(item, &request, on_attributes);
    }
}

static void start(struct item *item)
{
    struct p9_message request =
        remote_walk_request(item->transfer->remote, item->parent->fid, item->source, &item->fid);

    transfer_submit(item, &request, on_walked);
}

static int open_copy(struct item *directory)
{
    const char *name = *directory->target ? directory->target : ".";
    struct stat status;

    if (mkdirat(directory->parent->fd, name, S_IRWXU) != 0 && errno != EEXIST)
        return transfer_local_error(directory);
    directory->fd =
        openat(directory->parent->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory->fd < 0 || fstat(directory->fd, &status) != 0)
        return transfer_local_error(directory);
    /* An earlier copy of a read-only directory is read-only too. */
    if (*directory->target && !(status.st_mode & S_IWUSR))
        fchmod(directory->fd, S_IRWXU);
    return 0;
}

static int enter(struct item *directory)
{
    struct remote *remote = directory->transfer->remote;
    struct listing listing = {0};
    int error = remote_walk(remote, directory->parent->fid, directory->source, &directory->fid);

    if (!error)
        error = listing_read(&listing, remote, directory->fid);
    if (!error)
        error = open_copy(directory);
    for (size_t i = 0; !error && i < listing.count; i++) {
        if (!transfer_add(directory, listing.names[i]))
            break;
    }
    listing_free(&listing);
    return error;
}

static void leave(struct item *directory)
{
    bool failed = fchmod(directory->fd, transfer_permissions(directory)) != 0 ||
                  futimens(directory->fd, directory->times) != 0;

    finish(directory, failed ? -errno : 0, true);
}

/* Opens the local directory that the copies go into. Returns a descriptor or a negative errno. */
static int open_destination(struct transfer *transfer)
{
    char directory[PATH_MAX];
    struct stat status;
    int fd = open(transfer->destination, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0)
        return fd;
    int error = transfer_split_destination(transfer, -errno, directory);
    if (error)
        return error;
    if (lstat(transfer->destination, &status) == 0)
        transfer->replaced = status.st_mode;
    fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 ? fd : -errno;
}

static void get_one(struct transfer *transfer, const char *path, int fd)
{
    char directory[PATH_MAX];
    char name[NAME_MAX + 1];
    struct p9_attributes attributes;
    uint32_t fid = P9_NOFID;
    int error = path_split(path, directory, name);

    if (!error)
        error = path_resolve(transfer->remote, path, !transfer->arguments->recursive, &fid,
                             &attributes);
    if (error)
        transfer_report(transfer, path, remote_strerror(transfer->remote, error));
    else
        transfer_run(transfer, path, fid, fd, "", name);
    remote_clunk(transfer->remote, fid);
}

int command_get(struct remote *remote, const struct arguments *arguments)
{
    static const struct direction direction = {"get", start, enter, leave};
    struct transfer transfer;

    transfer_begin(&transfer, remote, arguments, &direction);
    int fd = open_destination(&transfer);
    if (fd < 0)
        return transfer_refuse(&transfer, strerror(-fd));
    for (size_t i = 0; i < transfer.source_count; i++)
        get_one(&transfer, arguments->operands[i], fd);
    close(fd);
    return transfer_end(&transfer);
}
