/* The callbacks for one file, in the order in which they run:
 *
 *   start -> on_cloned -> on_created -> on_uploaded -> on_written -> on_closed -> on_found
 *         -> on_linked -> on_found                   (a symbolic link)
 *         -> tree_copy_defer; later enter, leave     (a directory)
 *   on_found -> on_complete -> on_renamed -> on_done
 *
 * An error goes to fail, which removes the temporary file with Tremove. */
#include "client/cli/copy/put.h"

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
    struct copy_item *item = tree_copy_item(call);

    (void)reply;
    tree_copy_finish(item, error ? tree_copy_strerror(item, error) : NULL);
}

static void on_removed(struct remote_call *call, int error, const struct p9_message *reply)
{
    (void)error;
    on_done(call, tree_copy_item(call)->error, reply);
}

/* Ends the item with Tclunk or Tremove, either of which frees its fid. */
static void release(struct copy_item *item, enum p9_type type, remote_done_fn *done)
{
    struct p9_message request = {.type = (uint8_t)type, .fid = item->fid};

    item->fid = P9_NOFID;
    tree_copy_submit(item, &request, done);
}

static void fail(struct copy_item *item, int error)
{
    item->error = error;
    if (item->temporary[0] && item->fid != P9_NOFID)
        release(item, P9_TREMOVE, on_removed);
    else
        tree_copy_finish(item, tree_copy_strerror(item, error));
}

static void on_renamed(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);
    struct p9_message request = call->rpc.request;

    (void)reply;
    if (error == -EOPNOTSUPP && request.type == P9_TRENAMEAT) {
        request.type = P9_TRENAME;
        request.fid = item->fid;
        tree_copy_submit(item, &request, on_renamed);
    } else if (error) {
        fail(item, error);
    } else {
        release(item, P9_TCLUNK, on_done);
    }
}

static void on_complete(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);
    struct p9_message request = {
        .type = P9_TRENAMEAT,
        .fid = item->parent->fid,
        .rename = {p9_string_of(item->temporary), p9_string_of(item->target), item->parent->fid},
    };

    (void)reply;
    if (error)
        fail(item, error);
    else
        tree_copy_submit(item, &request, on_renamed);
}

static void set_attributes(struct copy_item *item, remote_done_fn *done)
{
    struct p9_message request = {.type = P9_TSETATTR, .fid = item->fid};

    request.setattr = (struct p9_tsetattr){
        .valid = P9_SETATTR_ATIME | P9_SETATTR_ATIME_SET | P9_SETATTR_MTIME | P9_SETATTR_MTIME_SET |
                 (S_ISLNK(item->mode) ? 0 : P9_SETATTR_MODE),
        .mode = tree_copy_permissions(item),
        .atime = p9_time_from_host(item->times[0]),
        .mtime = p9_time_from_host(item->times[1]),
    };
    tree_copy_submit(item, &request, done);
}

/* item->fid is a new, unopened fid for the temporary file, unless the walk failed. */
static void on_found(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);

    if (error)
        item->fid = P9_NOFID;
    if (error || item->error)
        fail(item, item->error ? item->error : error);
    else if (S_ISREG(item->mode) || call->remote->session.dialect)
        set_attributes(item, on_complete);
    else /* other servers may set the times of what a link points to */
        on_complete(call, 0, reply);
}

/* Walks to the temporary name or, while there is none, to a clone of the directory. */
static void walk(struct copy_item *item, remote_done_fn *done)
{
    struct p9_message request =
        remote_walk_request(item->tree->remote, item->parent->fid, item->temporary, &item->fid);

    tree_copy_submit(item, &request, done);
}

static void on_closed(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);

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
    tree_copy_item(call)->error = error;
    release(tree_copy_item(call), P9_TCLUNK, on_closed);
}

static void on_uploaded(struct file_copy *file_copy, int error)
{
    struct copy_item *item = CONTAINER_OF(file_copy, struct copy_item, file_copy);

    item->local_error = file_copy->local_error;
    if (!error && item->tree->arguments->sync)
        tree_copy_submit(item, &(struct p9_message){.type = P9_TFSYNC, .fid = item->fid},
                         on_written);
    else
        on_written(&item->call, error, NULL);
}

static void on_created(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);

    if (error) {
        item->temporary[0] = '\0'; /* the fid is still the directory's */
        fail(item, error);
        return;
    }
    tree_copy_prepare_file(item, reply->opened.iounit, on_uploaded);
    file_copy_upload(&item->file_copy, item->size);
}

static void on_cloned(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct copy_item *item = tree_copy_item(call);
    struct p9_message request = {.type = P9_TLCREATE, .fid = item->fid};

    (void)reply;
    if (error) {
        item->fid = P9_NOFID;
        fail(item, error);
        return;
    }
    tree_copy_name_temporary(item);
    request.create = (struct p9_tcreate){
        .name = p9_string_of(item->temporary),
        .flags = P9_OPEN_WRITE | P9_OPEN_CREATE | P9_OPEN_EXCLUSIVE,
        .mode = S_IRUSR | S_IWUSR,
        .gid = item->tree->remote->session.gid,
    };
    tree_copy_submit(item, &request, on_created);
}

static void on_linked(struct remote_call *call, int error, const struct p9_message *reply)
{
    (void)reply;
    if (error)
        fail(tree_copy_item(call), error);
    else
        walk(tree_copy_item(call), on_found);
}

static void start_link(struct copy_item *item)
{
    struct p9_message request = {.type = P9_TSYMLINK, .fid = item->parent->fid};

    item->link_target = malloc(PATH_MAX);
    ssize_t length = item->link_target
                         ? readlinkat(item->parent->fd, item->source, item->link_target, PATH_MAX)
                         : -1;
    if (length < 0) {
        fail(item, tree_copy_local_error(item));
        return;
    }
    tree_copy_name_temporary(item);
    request.create = (struct p9_tcreate){.name = p9_string_of(item->temporary),
                                         .target = {item->link_target, (uint16_t)length},
                                         .gid = item->tree->remote->session.gid};
    tree_copy_submit(item, &request, on_linked);
}

static void start_file(struct copy_item *item, bool follow)
{
    /* O_NONBLOCK, in case a FIFO has taken its place. */
    item->fd = openat(item->parent->fd, item->source,
                      O_RDONLY | O_NONBLOCK | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
    if (item->fd < 0)
        fail(item, tree_copy_local_error(item));
    else
        walk(item, on_cloned);
}

static void start(struct copy_item *item)
{
    bool follow = !item->tree->arguments->recursive;
    struct stat status;

    if (fstatat(item->parent->fd, item->source, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) != 0) {
        fail(item, tree_copy_local_error(item));
        return;
    }
    item->mode = status.st_mode;
    item->size = (uint64_t)status.st_size;
    item->times[0] = status.st_atim;
    item->times[1] = status.st_mtim;
    if (S_ISDIR(item->mode))
        tree_copy_defer(item);
    else if (!tree_copy_accept_file(item))
        return;
    else if (S_ISLNK(item->mode))
        start_link(item);
    else
        start_file(item, follow);
}

static int make_copy(struct copy_item *directory)
{
    struct remote *remote = directory->tree->remote;
    struct p9_message request = {
        .type = P9_TMKDIR,
        .fid = directory->parent->fid,
        .create = {.name = p9_string_of(directory->target),
                   .mode = S_IRWXU,
                   .gid = remote->session.gid},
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
    /* An earlier copy of a read-only directory is read-only too. leave restores the mode. */
    request = (struct p9_message){
        .type = P9_TSETATTR, .fid = directory->fid, .setattr = {P9_SETATTR_MODE, S_IRWXU}};
    return attributes.mode & S_IWUSR ? 0 : remote_call(remote, &request, NULL, NULL);
}

static int is_child(const struct dirent *entry)
{
    return p9_name_check(p9_string_of(entry->d_name)) == 0;
}

static int enter(struct copy_item *directory)
{
    struct dirent **entries;

    directory->fd = openat(directory->parent->fd, directory->source,
                           O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int count = directory->fd < 0 ? -1 : scandirat(directory->fd, ".", &entries, is_child, NULL);
    if (count < 0)
        return tree_copy_local_error(directory);
    int error = make_copy(directory);
    bool more = !error;
    for (int i = 0; i < count; i++) {
        if (more)
            more = tree_copy_add(directory, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return error;
}

static void leave(struct copy_item *directory)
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
static int open_destination(struct tree_copy *tree, uint32_t *fid)
{
    struct remote *remote = tree->remote;
    struct p9_attributes attributes;
    char directory[PATH_MAX];
    int error = resolve_directory(remote, tree->destination, fid);

    if (!error)
        return 0;
    error = tree_copy_split_destination(tree, error, directory);
    if (error)
        return error;
    if (path_resolve(remote, tree->destination, false, fid, &attributes) == 0)
        tree->replaced = attributes.mode;
    remote_clunk(remote, *fid);
    return resolve_directory(remote, directory, fid);
}

int command_put(struct remote *remote, const struct arguments *arguments)
{
    static const struct tree_copy_ops ops = {"put", start, enter, leave};
    struct tree_copy tree;
    char directory[PATH_MAX];
    char name[NAME_MAX + 1];
    uint32_t fid;

    tree_copy_begin(&tree, remote, arguments, &ops);
    int error = open_destination(&tree, &fid);
    if (error)
        return tree_copy_refuse(&tree, remote_strerror(remote, error));
    for (size_t i = 0; i < tree.source_count; i++) {
        const char *path = arguments->operands[i];
        error = path_split(path, directory, name);
        if (error)
            tree_copy_report(&tree, path, strerror(-error));
        else
            tree_copy_run(&tree, path, fid, AT_FDCWD, path, name);
    }
    remote_clunk(remote, fid);
    return tree_copy_end(&tree);
}
