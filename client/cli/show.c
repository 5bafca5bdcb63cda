#include "client/cli/show.h"

#include "client/cli/base/name_list.h"
#include "client/cli/base/output.h"
#include "client/cli/base/path.h"
#include "client/cli/copy/file_copy.h"
#include "client/rpc/walk.h"
#include "common/base.h"
#include "common/log.h"
#include "proto/convert.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum {
    BATCH = 128, /* names that ls -l has in flight at once */
};

/* One path from the command line, resolved. */
struct operand {
    struct remote *remote;
    const struct arguments *arguments;
    const char *path;
    uint32_t fid;
    struct p9_attributes attributes;
    bool failed; /* some of it failed, which has been logged */
};

struct file_type {
    mode_t format;
    char letter;
    const char *name;
};

static const struct file_type *type_of(uint32_t mode)
{
    static const struct file_type types[] = {
        {S_IFREG, '-', "regular file"},     {S_IFDIR, 'd', "directory"},
        {S_IFLNK, 'l', "symbolic link"},    {S_IFIFO, 'p', "FIFO"},
        {S_IFSOCK, 's', "socket"},          {S_IFBLK, 'b', "block device"},
        {S_IFCHR, 'c', "character device"}, {0, '?', "unknown"},
    };
    const struct file_type *type = types;

    while (type->format && type->format != (mode & S_IFMT))
        type++;
    return type;
}

static void print_mode(uint32_t mode)
{
    putchar(type_of(mode)->letter);
    for (unsigned who = 0; who < 3; who++) {
        unsigned bits = mode >> (6 - 3 * who);
        const char *execute = "-x";
        if (mode & (S_ISUID >> who)) /* S_ISUID, S_ISGID, S_ISVTX */
            execute = who == 2 ? "Tt" : "Ss";
        printf("%c%c%c", bits & 4 ? 'r' : '-', bits & 2 ? 'w' : '-', execute[bits & 1]);
    }
}

static void print_time(struct p9_time wire, bool exact)
{
    struct timespec time = p9_time_to_host(wire);
    struct tm local;
    char text[64];

    if (!localtime_r(&time.tv_sec, &local)) {
        printf("@%jd", (intmax_t)time.tv_sec);
        return;
    }
    strftime(text, sizeof text, "%F %R", &local);
    fputs(text, stdout);
    if (exact) {
        strftime(text, sizeof text, "%z", &local);
        printf(":%02d.%09ld %s", local.tm_sec, time.tv_nsec, text);
    }
}

static void print_long(const char *name, const struct p9_attributes *attributes, const char *target)
{
    print_mode(attributes->mode);
    printf(" %3" PRIu64 " %5" PRIu32 " %5" PRIu32 " %10" PRIu64 " ", attributes->nlink,
           attributes->uid, attributes->gid, attributes->size);
    print_time(attributes->mtime, false);
    putchar(' ');
    output_name(name);
    if (*target) {
        fputs(" -> ", stdout);
        output_name(target);
    }
    putchar('\n');
}

/* One name of ls -l, which takes Twalk, Tgetattr and, for a symbolic link, Treadlink. */
struct long_entry {
    struct remote_call call;
    uint32_t fid;
    struct p9_attributes attributes;
    char target[PATH_MAX];
    int error;
    bool done;
};

static void on_entry_reply(struct remote_call *call, int error, const struct p9_message *reply)
{
    struct long_entry *entry = CONTAINER_OF(call, struct long_entry, call);
    struct p9_message next = {.fid = entry->fid};
    uint8_t answered = call->rpc.request.type;

    if (!error && answered == P9_TWALK) {
        next.type = P9_TGETATTR;
        next.getattr_mask = P9_GETATTR_BASIC;
    } else if (!error && answered == P9_TGETATTR) {
        entry->attributes = reply->attributes;
        next.type = S_ISLNK(entry->attributes.mode) ? P9_TREADLINK : 0;
    } else if (!error) {
        error = walk_copy_link_target(reply, entry->target);
    }
    if (next.type) {
        remote_submit(call->remote, call, &next, on_entry_reply);
        return;
    }
    if (answered != P9_TWALK)
        remote_clunk(call->remote, entry->fid);
    entry->error = error;
    entry->done = true;
}

static int list_long(struct operand *operand, const struct name_list *list)
{
    struct remote *remote = operand->remote;
    struct long_entry *ring = calloc(BATCH, sizeof *ring);
    size_t started = 0;

    if (!ring)
        return -ENOMEM;
    for (size_t i = 0; i < started || (i < list->count && !remote_stopping(remote)); i++) {
        for (; started < MIN(list->count, i + BATCH) && !remote_stopping(remote); started++) {
            struct long_entry *entry = &ring[started % BATCH];
            struct p9_message request =
                remote_walk_request(remote, operand->fid, list->names[started], &entry->fid);
            entry->done = false;
            entry->target[0] = '\0';
            remote_submit(remote, &entry->call, &request, on_entry_reply);
        }
        const struct long_entry *entry = &ring[i % BATCH];
        while (!entry->done)
            remote_step(remote);
        if (!entry->error) {
            print_long(list->names[i], &entry->attributes, entry->target);
        } else if (!remote_stopping(remote)) {
            log_line("cannot stat %s in %s: %s", list->names[i], operand->path,
                     remote_strerror(remote, entry->error));
            operand->failed = true;
        }
    }
    free(ring);
    return remote_stopping(remote) ? -ENOTCONN : 0;
}

static int list_directory(struct operand *operand)
{
    struct name_list list;
    int error = name_list_read(&list, operand->remote, operand->fid);

    if (!error && operand->arguments->operand_count > 1) {
        output_name(operand->path);
        puts(":");
    }
    if (!error && operand->arguments->long_listing)
        error = list_long(operand, &list);
    for (size_t i = 0; i < list.count && !operand->arguments->long_listing; i++) {
        output_name(list.names[i]);
        putchar('\n');
    }
    name_list_free(&list);
    return error;
}

/* Leaves `target` empty unless the operand is a symbolic link. */
static int read_target(const struct operand *operand, char target[PATH_MAX])
{
    target[0] = '\0';
    return S_ISLNK(operand->attributes.mode)
               ? remote_readlink(operand->remote, operand->fid, target)
               : 0;
}

static int list_operand(struct operand *operand)
{
    char target[PATH_MAX];

    if (S_ISDIR(operand->attributes.mode))
        return list_directory(operand);
    int error = read_target(operand, target);
    if (!error && operand->arguments->long_listing) {
        print_long(operand->path, &operand->attributes, target);
    } else if (!error) {
        output_name(operand->path);
        putchar('\n');
    }
    return error;
}

static int describe(struct operand *operand)
{
    const struct p9_attributes *attributes = &operand->attributes;
    char target[PATH_MAX];
    int error = read_target(operand, target);

    if (error)
        return error;
    fputs("path: ", stdout);
    output_name(operand->path);
    printf("\ntype: %s\n", type_of(attributes->mode)->name);
    if (*target) {
        fputs("target: ", stdout);
        output_name(target);
        putchar('\n');
    }
    if (S_ISCHR(attributes->mode) || S_ISBLK(attributes->mode))
        printf("device: %u,%u\n", major(attributes->rdev), minor(attributes->rdev));
    printf("mode: %04" PRIo32 "\nuid: %" PRIu32 "\ngid: %" PRIu32 "\nsize: %" PRIu64
           "\nblocks: %" PRIu64 "\nlinks: %" PRIu64 "\nqid: %" PRIu64,
           attributes->mode & ALLPERMS, attributes->uid, attributes->gid, attributes->size,
           attributes->blocks, attributes->nlink, attributes->qid.path);
    fputs("\natime: ", stdout);
    print_time(attributes->atime, true);
    fputs("\nmtime: ", stdout);
    print_time(attributes->mtime, true);
    fputs("\nctime: ", stdout);
    print_time(attributes->ctime, true);
    putchar('\n');
    return 0;
}

struct reading {
    struct file_copy file_copy;
    int error;
    bool done;
};

static void on_read(struct file_copy *file_copy, int error)
{
    struct reading *reading = CONTAINER_OF(file_copy, struct reading, file_copy);

    reading->error = error;
    reading->done = true;
}

static int print_contents(struct operand *operand)
{
    struct p9_message reply;

    if (S_ISDIR(operand->attributes.mode))
        return -EISDIR;
    int error =
        remote_call(operand->remote, &(struct p9_message){.type = P9_TLOPEN, .fid = operand->fid},
                    &reply, NULL);
    if (error)
        return error;
    struct reading reading = {.file_copy = {operand->remote, operand->fid, reply.opened.iounit,
                                            STDOUT_FILENO, isatty(STDOUT_FILENO), .done = on_read}};
    file_copy_download(&reading.file_copy, operand->attributes.size, UINT64_MAX);
    while (!reading.done)
        remote_step(operand->remote);
    if (!reading.file_copy.local_error)
        return reading.error;
    log_line("cannot write the output: %s", strerror(-reading.error));
    operand->failed = true;
    return 0;
}

static int for_each_operand(struct remote *remote, const struct arguments *arguments,
                            const char *verb, bool follow, int (*show)(struct operand *operand))
{
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < MAX(arguments->operand_count, 1); i++) {
        struct operand operand = {remote, arguments,
                                  .path = arguments->operand_count ? arguments->operands[i] : "/"};
        int error = path_resolve(remote, operand.path, follow, &operand.fid, &operand.attributes);
        if (!error)
            error = show(&operand);
        remote_clunk(remote, operand.fid);
        if (error)
            log_line("cannot %s %s: %s", verb, operand.path, remote_strerror(remote, error));
        if (error || operand.failed)
            status = EXIT_FAILURE;
        if (error && remote_stopping(remote))
            break;
    }
    return status;
}

int command_ls(struct remote *remote, const struct arguments *arguments)
{
    return for_each_operand(remote, arguments, "list", false, list_operand);
}

int command_stat(struct remote *remote, const struct arguments *arguments)
{
    return for_each_operand(remote, arguments, "stat", false, describe);
}

int command_cat(struct remote *remote, const struct arguments *arguments)
{
    return for_each_operand(remote, arguments, "read", true, print_contents);
}
