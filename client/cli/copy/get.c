/* The callbacks for one file, in the order in which they run:
 *
 *   start -> on_walked -> on_attributes -> on_opened -> on_downloaded -> publish -> finish
 *                                       -> on_link_read -> publish -> finish  (a symbolic link)
 *                                       -> tree_copy_defer; later enter, leave (a directory)
 *
 * Any error goes to finish, which removes the temporary file. */
#include "client/cli/copy/get.h"

#include "client/cli/base/name_list.h"
#include "client/cli/base/path.h"
#include "client/cli/copy/tree_copy.h"
#include "client/rpc/walk.h"
#include "common/base.h"
#include "proto/convert.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The most that is copied of a file that claims to be empty and is not. */
#define UNSIZED_LIMIT (64 * MIB)

static void finish(struct copy_item *item, int error, bool local)
{
    char problem[128];

    if (item->temporary[0])
        unlinkat(item->parent->fd, item->temporary, 0);
    if (error && local) {
        snprintf(problem, sizeof problem, "writing the local copy: %s", strerror(-error));
        tree_copy_finish(item, problem);
    } else {
        tree_copy_finish(item, error ? remote_strerror(item->tree->remote, error) : NULL);
    }
}

/* Gives the complete copy its times and its name. */
static void publish(struct copy_item *item)
{
    int directory = item->parent->fd;
    int result = utimensat(directory, item->temporary, item->times, AT_SYMLINK_NOFOLLOW);

    if (result == 0)
        result = renameat(directory, item->temporary, directory, item->target);
    if (result != 0) {
        finish(item, -errno, true);
        return;
    }
    item->temporary[0] = '\0';
    finish(item, 0, true);
}

static void on_downloaded(struct file_copy *file_copy, int error)
{
    struct copy_item *item = CONTAINER_OF(file_copy, struct copy_item, file_copy);
    int fd = item->fd;

    if (error) {
        finish(item, error, file_copy->local_error);
        return;
    }
    int result = fchmod(fd, tree_copy_permissions(item));
    if (result == 0 && item->tree->arguments->sync)
        result = fsync(fd);
    if (result != 0) {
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
    struct copy_item *item = tree_copy_item(call);

    if (error) {
        finish(item, error, false);
        return;
    }
    tree_copy_name_temporary(item);
    item->fd = openat(item->parent->fd, item->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                      S_IRUSR | S_IWUSR);
    if (item->fd < 0) {
        item->temporary[0] = '\0';
        finish(item, -errno, true);
        return;
    }
    tree_copy_prepare_file(item, reply->opened.iounit, on_downloaded);
    file_copy_download(&item->file_copy, item->size, UNSIZED_LIMIT);
}

static void on_link_read(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);
    char target[PATH_MAX];

    if (!error)
        error = walk_copy_link_target(reply, target);
    if (error) {
        finish(item, error, false);
        return;
    }
    tree_copy_name_temporary(item);
    if (symlinkat(target, item->parent->fd, item->temporary) == 0) {
        publish(item);
    } else {
        item->temporary[0] = '\0';
        finish(item, -errno, true);
    }
}

static void on_attributes(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);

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
        tree_copy_defer(item);
    } else if (tree_copy_accept_file(item)) {
        bool is_link = S_ISLNK(item->mode);
        struct p9_message request = {.type = is_link ? P9_TREADLINK : P9_TLOPEN, .fid = item->fid};
        tree_copy_submit(item, &request, is_link ? on_link_read : on_opened);
    }
}

static void on_walked(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);
    struct p9_message request = {
        .type = P9_TGETATTR, .fid = item->fid, .getattr_mask = P9_GETATTR_BASIC};

    (void)reply;
    if (error) {
        item->fid = P9_NOFID;
        finish(item, error, false);
    } else {
        tree_copy_submit(item, &request, on_attributes);
    }
}

static void start(struct copy_item *item)
{
    struct p9_message request =
        remote_walk_request(item->tree->remote, item->parent->fid, item->source, &item->fid);

    tree_copy_submit(item, &request, on_walked);
}

static int open_copy(struct copy_item *directory)
{
    const char *name = *directory->target ? directory->target : ".";
    struct stat status;

    if (mkdirat(directory->parent->fd, name, S_IRWXU) != 0 && errno != EEXIST)
        return tree_copy_local_error(directory);
    directory->fd =
        openat(directory->parent->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (directory->fd < 0)
        return tree_copy_local_error(directory);
    if (fstat(directory->fd, &status) != 0)
        return tree_copy_local_error(directory);
    /* An earlier copy of a read-only directory is read-only too. leave restores the mode. */
    if (*directory->target && !(status.st_mode & S_IWUSR))
        fchmod(directory->fd, S_IRWXU);
    return 0;
}

static int enter(struct copy_item *directory)
{
    struct remote *remote = directory->tree->remote;
    struct name_list list = {0};
    int error = remote_walk(remote, directory->parent->fid, directory->source, &directory->fid);

    if (!error)
        error = name_list_read(&list, remote, directory->fid);
    if (!error)
        error = open_copy(directory);
    for (size_t i = 0; !error && i < list.count; i++) {
        if (!tree_copy_add(directory, list.names[i]))
            break;
    }
    name_list_free(&list);
    return error;
}

static void leave(struct copy_item *directory)
{
    int result = fchmod(directory->fd, tree_copy_permissions(directory));

    if (result == 0)
        result = futimens(directory->fd, directory->times);
    finish(directory, result != 0 ? -errno : 0, true);
}

/* Opens the local directory that the copies go into. Returns a descriptor or a negative errno. */
static int open_destination(struct tree_copy *tree)
{
    char directory[PATH_MAX];
    struct stat status;
    int fd = open(tree->destination, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0)
        return fd;
    int error = tree_copy_split_destination(tree, -errno, directory);
    if (error)
        return error;
    if (lstat(tree->destination, &status) == 0)
        tree->replaced = status.st_mode;
    fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 ? fd : -errno;
}

static void get_one(struct tree_copy *tree, const char *path, int fd)
{
    char directory[PATH_MAX];
    char name[NAME_MAX + 1];
    struct p9_attributes attributes;
    uint32_t fid = P9_NOFID;
    int error = path_split(path, directory, name);

    if (!error)
        error = path_resolve(tree->remote, path, !tree->arguments->recursive, &fid, &attributes);
    if (error)
        tree_copy_report(tree, path, remote_strerror(tree->remote, error));
    else
        tree_copy_run(tree, path, fid, fd, "", name);
    remote_clunk(tree->remote, fid);
}

int command_get(struct remote *remote, const struct arguments *arguments)
{
    static const struct tree_copy_ops ops = {"get", start, enter, leave};
    struct tree_copy tree;

    tree_copy_begin(&tree, remote, arguments, &ops);
    int fd = open_destination(&tree);
    if (fd < 0)
        return tree_copy_refuse(&tree, strerror(-fd));
    for (size_t i = 0; i < tree.source_count; i++)
        get_one(&tree, arguments->operands[i], fd);
    close(fd);
    return tree_copy_end(&tree);
}
