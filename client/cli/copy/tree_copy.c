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
    struct transfer *transfer = context;
    double seconds = (double)(clock_now() - transfer->start_time) / SECOND;

    fprintf(stderr, ERASE_LINE "%" PRIu64 " file%s, %s, %s/s", transfer->files,
            transfer->files == 1 ? "" : "s", output_bytes((double)transfer->bytes).text,
            output_bytes((double)transfer->bytes / seconds).text);
    transfer->progress_shown = true;
}

void transfer_begin(struct transfer *transfer, struct remote *remote,
                    const struct arguments *arguments, const struct direction *direction)
{
    struct rlimit limit;

    *transfer = (struct transfer){remote, arguments, direction, .start_time = clock_now()};
    transfer->source_count = MAX(arguments->operand_count - 1, 1);
    transfer->destination =
        arguments->operand_count > 1 ? arguments->operands[transfer->source_count] : ".";
    if (getrandom(&transfer->serial, sizeof transfer->serial, GRND_NONBLOCK) < 0)
        transfer->serial = transfer->start_time; /* early in a guest's boot */
    /* Each level of a tree holds a descriptor. */
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    /* A report that nobody reads must not end the copy and leave its temporary files. */
    signal(SIGPIPE, SIG_IGN);
    remote->tick = isatty(STDERR_FILENO) ? show_progress : NULL;
    remote->tick_context = transfer;
}

int transfer_end(struct transfer *transfer)
{
    if (transfer->remote->tick) {
        show_progress(transfer);
        fputc('\n', stderr);
    }
    transfer->remote->tick = NULL;
    return transfer->failed || transfer->remote->signal ? EXIT_FAILURE : EXIT_SUCCESS;
}

int transfer_refuse(struct transfer *transfer, const char *problem)
{
    transfer->remote->tick = NULL;
    log_line("cannot %s into %s: %s", transfer->direction->verb, transfer->destination, problem);
    return EXIT_FAILURE;
}

int transfer_split_destination(struct transfer *transfer, int error, char directory[PATH_MAX])
{
    if (transfer->source_count > 1 || (error != -ENOENT && error != -ENOTDIR))
        return error;
    int split_error = path_split(transfer->destination, directory, transfer->new_name);
    return split_error || transfer->new_name[0] ? split_error : error;
}

static bool stopping(const struct transfer *transfer)
{
    return transfer->abandoned || remote_stopping(transfer->remote);
}

int transfer_local_error(struct item *item)
{
    item->local_error = true;
    return -errno;
}

const char *transfer_strerror(const struct item *item, int error)
{
    return item->local_error ? strerror(-error) : remote_strerror(item->transfer->remote, error);
}

void transfer_report(struct transfer *transfer, const char *path, const char *problem)
{
    /* What ends the whole transfer fails every file in flight, and is said once. */
    if (transfer->abandoned)
        return;
    if (transfer->progress_shown)
        fputs(ERASE_LINE, stderr);
    log_line("cannot %s %s: %s", transfer->direction->verb, path, problem);
    transfer->failed = true;
    transfer->abandoned = stopping(transfer);
}

/* Reports under the item's path, or the end of it if it is long. */
static void report_item(const struct item *item, const char *problem)
{
    static const char ellipsis[] = "...";
    char text[PATH_TEXT_SIZE] = "";
    char *start = &text[sizeof text - 1];

    for (const struct item *at = item; at->parent; at = at->parent) {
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
    transfer_report(item->transfer, start, problem);
}

static void free_item(struct item *item)
{
    struct transfer *transfer = item->transfer;
    struct item *parent = item->parent;

    remote_clunk(transfer->remote, item->fid);
    if (item->fd >= 0)
        close(item->fd);
    free(item->link_target);
    free(item);
    if (--parent->references == 0)
        SLIST_INSERT_HEAD(&transfer->complete, parent, link);
}

void transfer_finish(struct item *item, const char *problem)
{
    if (problem)
        report_item(item, problem);
    item->transfer->files += !problem && !item->is_directory;
    item->transfer->active--;
    free_item(item);
}

void transfer_defer(struct item *item)
{
    struct transfer *transfer = item->transfer;

    if (!transfer->arguments->recursive) {
        transfer_finish(item, "it is a directory; add -r");
    } else if (item->depth > MAX_DEPTH) {
        /* The tree may well be endless, in every branch. */
        transfer_finish(item, "the tree is deeper than the limit of 4096 levels");
        transfer->abandoned = true;
    } else {
        item->is_directory = true;
        transfer->active--;
        SLIST_INSERT_HEAD(&transfer->pending, item, link);
    }
}

static void start_item(struct item *parent, const char *source, const char *target)
{
    struct transfer *transfer = parent->transfer;
    size_t source_size = strlen(source) + 1;
    size_t target_size = strlen(target) + 1;
    struct item *item = calloc(1, sizeof *item + source_size + target_size);

    if (!item) {
        transfer_report(transfer, source, strerror(ENOMEM));
        return;
    }
    item->transfer = transfer;
    item->parent = parent;
    item->source = memcpy(item->names, source, source_size);
    item->target = memcpy(item->names + source_size, target, target_size);
    item->fid = P9_NOFID;
    item->fd = -1;
    item->depth = parent->depth + 1;
    parent->references++;
    transfer->active++;
    transfer->direction->start(item);
}

static void await_room(struct transfer *transfer)
{
    while (transfer->active >= MAX_ACTIVE)
        remote_step(transfer->remote);
}

bool transfer_add(struct item *directory, const char *name)
{
    await_room(directory->transfer);
    if (stopping(directory->transfer))
        return false;
    start_item(directory, name, name);
    return true;
}

static void enter(struct transfer *transfer, struct item *directory)
{
    directory->references = 1;
    int error = stopping(transfer) ? -ENOTCONN : transfer->direction->enter(directory);

    if (error)
        report_item(directory, transfer_strerror(directory, error));
    directory->entered = !error;
    if (--directory->references == 0)
        SLIST_INSERT_HEAD(&transfer->complete, directory, link);
}

static void leave(struct transfer *transfer, struct item *directory)
{
    /* A directory whose contents alone were copied into is not the copy's to change. */
    if (!directory->entered || !*directory->target || stopping(transfer)) {
        free_item(directory);
        return;
    }
    await_room(transfer);
    transfer->active++;
    transfer->direction->leave(directory);
}

void transfer_run(struct transfer *transfer, const char *label, uint32_t fid, int fd,
                  const char *source, const char *target)
{
    struct item top = {transfer, .source = label, .fid = fid, .fd = fd, .references = 1};

    if (!stopping(transfer))
        start_item(&top, source, transfer->new_name[0] ? transfer->new_name : target);
    while (top.references > 1) {
        struct item *directory;
        if ((directory = SLIST_FIRST(&transfer->complete))) {
            SLIST_REMOVE_HEAD(&transfer->complete, link);
            leave(transfer, directory);
        } else if ((directory = SLIST_FIRST(&transfer->pending))) {
            SLIST_REMOVE_HEAD(&transfer->pending, link);
            enter(transfer, directory);
        } else {
            remote_step(transfer->remote);
        }
    }
    /* The connection can end between two files, leaving none to report it. */
    if (remote_stopping(transfer->remote))
        transfer_report(transfer, label, remote_strerror(transfer->remote, -ENOTCONN));
}

/* Why an item that is no directory cannot be copied, or NULL. */
static const char *objection(const struct item *item)
{
    const struct transfer *transfer = item->transfer;
    const char *slash = strrchr(transfer->destination, '/');
    mode_t replaced = transfer->replaced;

    if (!S_ISREG(item->mode) && !S_ISLNK(item->mode))
        return "it is a device, FIFO or socket";
    if (item->depth > 1 || !transfer->new_name[0])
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

bool transfer_accept_file(struct item *item)
{
    const char *problem = objection(item);

    if (problem)
        transfer_finish(item, problem);
    return !problem;
}

void transfer_submit(struct item *item, const struct p9_message *request, remote_done_fn *done)
{
    remote_submit(item->transfer->remote, &item->call, request, done);
}

struct item *transfer_item(struct remote_call *call)
{
    return CONTAINER_OF(call, struct item, call);
}

void transfer_name_temporary(struct item *item)
{
    snprintf(item->temporary, sizeof item->temporary, TRANSFER_TEMPORARY_PREFIX "%016" PRIx64,
             item->transfer->serial++);
}

void transfer_prepare_pump(struct item *item, uint32_t iounit,
                           void (*done)(struct pump *pump, int error))
{
    item->pump = (struct pump){
        .remote = item->transfer->remote,
        .fid = item->fid,
        .iounit = iounit,
        .fd = item->fd,
        .moved = &item->transfer->bytes,
        .done = done,
    };
}

/* The copy has another owner, whose rights a setuid or setgid program must not gain. */
mode_t transfer_permissions(const struct item *item)
{
    return item->mode & (S_ISDIR(item->mode) ? ALLPERMS : ACCESSPERMS);
}
