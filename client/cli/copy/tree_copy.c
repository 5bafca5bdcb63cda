#include "client/cli/copy/tree_copy.h"

#include "client/cli/base/output.h"
#include "client/cli/base/path.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAX_ACTIVE = 32,
    MAX_DEPTH = 4096,
    PATH_TEXT_SIZE = 1024,
};
#define ERASE_LINE "\r\033[K"

static void show_progress(void *context)
{
    struct tree_copy *tree = context;
    double seconds = (double)(clock_now() - tree->start_time) / SECOND;

    fprintf(stderr, ERASE_LINE "%" PRIu64 " file%s, %s, %s/s", tree->files,
            tree->files == 1 ? "" : "s", output_bytes((double)tree->bytes).text,
            output_bytes((double)tree->bytes / seconds).text);
    tree->progress_shown = true;
}

void tree_copy_begin(struct tree_copy *tree, struct remote *remote,
                     const struct arguments *arguments, const struct tree_copy_ops *ops)
{
    struct rlimit limit;

    *tree = (struct tree_copy){remote, arguments, ops, .start_time = clock_now()};
    tree->source_count = MAX(arguments->operand_count - 1, 1);
    tree->destination =
        arguments->operand_count > 1 ? arguments->operands[tree->source_count] : ".";
    if (getrandom(&tree->serial, sizeof tree->serial, GRND_NONBLOCK) < 0)
        tree->serial = tree->start_time; /* no entropy yet, early in a boot */
    /* Each level of a tree holds a descriptor. */
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    /* If standard error is a closed pipe, SIGPIPE must not kill the program and leave its temporary
     * files behind. */
    signal(SIGPIPE, SIG_IGN);
    remote->tick = isatty(STDERR_FILENO) ? show_progress : NULL;
    remote->tick_context = tree;
}

int tree_copy_end(struct tree_copy *tree)
{
    if (tree->remote->tick) {
        show_progress(tree);
        fputc('\n', stderr);
    }
    tree->remote->tick = NULL;
    return tree->failed || tree->remote->signal ? EXIT_FAILURE : EXIT_SUCCESS;
}

int tree_copy_refuse(struct tree_copy *tree, const char *problem)
{
    tree->remote->tick = NULL;
    log_line("cannot %s into %s: %s", tree->ops->verb, tree->destination, problem);
    return EXIT_FAILURE;
}

int tree_copy_split_destination(struct tree_copy *tree, int error, char directory[PATH_MAX])
{
    if (tree->source_count > 1 || (error != -ENOENT && error != -ENOTDIR))
        return error;
    int split_error = path_split(tree->destination, directory, tree->new_name);
    return split_error || tree->new_name[0] ? split_error : error;
}

static bool stopping(const struct tree_copy *tree)
{
    return tree->abandoned || remote_stopping(tree->remote);
}

int tree_copy_local_error(struct copy_item *item)
{
    item->local_error = true;
    return -errno;
}

const char *tree_copy_strerror(const struct copy_item *item, int error)
{
    return item->local_error ? strerror(-error) : remote_strerror(item->tree->remote, error);
}

void tree_copy_report(struct tree_copy *tree, const char *path, const char *problem)
{
    /* A signal or a lost connection fails every file in flight, but is reported only once. */
    if (tree->abandoned)
        return;
    if (tree->progress_shown)
        fputs(ERASE_LINE, stderr);
    log_line("cannot %s %s: %s", tree->ops->verb, path, problem);
    tree->failed = true;
    tree->abandoned = stopping(tree);
}

/* Reports under the item's path, or the end of it if it is long. */
static void report_item(const struct copy_item *item, const char *problem)
{
    static const char ellipsis[] = "...";
    char text[PATH_TEXT_SIZE] = "";
    char *start = &text[sizeof text - 1];

    for (const struct copy_item *at = item; at->parent; at = at->parent) {
        const char *name = at->parent->parent ? at->source : at->parent->source;
        size_t length = strlen(name);
        if (*start && (length == 0 || name[length - 1] != '/'))
            *--start = '/';
        size_t room = (size_t)(start - text) - sizeof ellipsis;
        size_t kept = MIN(length, room - 1);
        start = memcpy(start - kept, name + length - kept, kept);
        if (kept == room - 1) {
            start = memcpy(start - strlen(ellipsis), ellipsis, sizeof ellipsis - 1);
            break;
        }
    }
    tree_copy_report(item->tree, start, problem);
}

static void free_item(struct copy_item *item)
{
    struct tree_copy *tree = item->tree;
    struct copy_item *parent = item->parent;

    remote_clunk(tree->remote, item->fid);
    if (item->fd >= 0)
        close(item->fd);
    free(item->link_target);
    free(item);
    if (--parent->references == 0)
        SLIST_INSERT_HEAD(&tree->complete, parent, link);
}

void tree_copy_finish(struct copy_item *item, const char *problem)
{
    if (problem)
        report_item(item, problem);
    item->tree->files += !problem && !item->is_directory;
    item->tree->active--;
    free_item(item);
}

void tree_copy_defer(struct copy_item *item)
{
    struct tree_copy *tree = item->tree;

    if (!tree->arguments->recursive) {
        tree_copy_finish(item, "it is a directory; add -r");
    } else if (item->depth > MAX_DEPTH) {
        /* A server can make up an endless tree, in every branch, so give up on all of it. */
        tree_copy_finish(item, "the tree is deeper than the limit of 4096 levels");
        tree->abandoned = true;
    } else {
        item->is_directory = true;
        tree->active--;
        SLIST_INSERT_HEAD(&tree->pending, item, link);
    }
}

static void start_item(struct copy_item *parent, const char *source, const char *target)
{
    struct tree_copy *tree = parent->tree;
    size_t source_size = strlen(source) + 1;
    size_t target_size = strlen(target) + 1;
    struct copy_item *item = calloc(1, sizeof *item + source_size + target_size);

    if (!item) {
        tree_copy_report(tree, source, strerror(ENOMEM));
        return;
    }
    item->tree = tree;
    item->parent = parent;
    item->source = memcpy(item->names, source, source_size);
    item->target = memcpy(item->names + source_size, target, target_size);
    item->fid = P9_NOFID;
    item->fd = -1;
    item->depth = parent->depth + 1;
    parent->references++;
    tree->active++;
    tree->ops->start(item);
}

static void await_room(struct tree_copy *tree)
{
    while (tree->active >= MAX_ACTIVE)
        remote_step(tree->remote);
}

bool tree_copy_add(struct copy_item *directory, const char *name)
{
    await_room(directory->tree);
    if (stopping(directory->tree))
        return false;
    start_item(directory, name, name);
    return true;
}

static void enter(struct tree_copy *tree, struct copy_item *directory)
{
    directory->references = 1;
    int error = stopping(tree) ? -ENOTCONN : tree->ops->enter(directory);

    if (error)
        report_item(directory, tree_copy_strerror(directory, error));
    directory->entered = !error;
    if (--directory->references == 0)
        SLIST_INSERT_HEAD(&tree->complete, directory, link);
}

static void leave(struct tree_copy *tree, struct copy_item *directory)
{
    /* With a source such as "dir/.", the destination directory keeps its own mode and times. */
    if (!directory->entered || !*directory->target || stopping(tree)) {
        free_item(directory);
        return;
    }
    await_room(tree);
    tree->active++;
    tree->ops->leave(directory);
}

void tree_copy_run(struct tree_copy *tree, const char *label, uint32_t fid, int fd,
                   const char *source, const char *target)
{
    /* Stands for the two directories that hold the source and the target. */
    struct copy_item top = {tree, .source = label, .fid = fid, .fd = fd, .references = 1};

    if (!stopping(tree))
        start_item(&top, source, tree->new_name[0] ? tree->new_name : target);
    while (top.references > 1) {
        struct copy_item *complete = SLIST_FIRST(&tree->complete);
        struct copy_item *pending = SLIST_FIRST(&tree->pending);
        if (complete) {
            SLIST_REMOVE_HEAD(&tree->complete, link);
            leave(tree, complete);
        } else if (pending) {
            SLIST_REMOVE_HEAD(&tree->pending, link);
            enter(tree, pending);
        } else {
            remote_step(tree->remote);
        }
    }
    /* The connection can end between two files, leaving none to report it. */
    if (remote_stopping(tree->remote))
        tree_copy_report(tree, label, remote_strerror(tree->remote, -ENOTCONN));
}

/* Why an item that is no directory cannot be copied, or NULL. */
static const char *why_not_copyable(const struct copy_item *item)
{
    const struct tree_copy *tree = item->tree;
    const char *slash = strrchr(tree->destination, '/');
    mode_t replaced = tree->replaced;

    if (!S_ISREG(item->mode) && !S_ISLNK(item->mode))
        return "it is a device, FIFO or socket";
    if (item->depth > 1 || !tree->new_name[0])
        return NULL;
    if (slash && !slash[1])
        return "the destination ends in a slash, but is no directory";
    /* Whoever names /dev/null or /dev/stdout means to write to it, but a rename would remove it. */
    if (S_ISLNK(replaced) && !S_ISLNK(item->mode))
        return "the destination is a symbolic link; name its target, or remove it first";
    if (replaced && !S_ISREG(replaced) && !S_ISLNK(replaced))
        return "the destination is a device, FIFO or socket; name a file or a directory";
    return NULL;
}

bool tree_copy_accept_file(struct copy_item *item)
{
    const char *problem = why_not_copyable(item);

    if (problem)
        tree_copy_finish(item, problem);
    return !problem;
}

void tree_copy_submit(struct copy_item *item, const struct p9_message *request,
                      remote_done_fn *done)
{
    remote_submit(item->tree->remote, &item->call, request, done);
}

struct copy_item *tree_copy_item(struct remote_call *call)
{
    return CONTAINER_OF(call, struct copy_item, call);
}

void tree_copy_name_temporary(struct copy_item *item)
{
    snprintf(item->temporary, sizeof item->temporary, TREE_COPY_TEMPORARY_PREFIX "%016" PRIx64,
             item->tree->serial++);
}

void tree_copy_prepare_file(struct copy_item *item, uint32_t iounit,
                            void (*done)(struct file_copy *file_copy, int error))
{
    item->file_copy = (struct file_copy){
        .remote = item->tree->remote,
        .fid = item->fid,
        .iounit = iounit,
        .fd = item->fd,
        .moved = &item->tree->bytes,
        .done = done,
    };
}

/* The copy has another owner, whose rights a setuid or setgid program must not gain. */
mode_t tree_copy_permissions(const struct copy_item *item)
{
    return item->mode & (S_ISDIR(item->mode) ? ALLPERMS : ACCESSPERMS);
}
