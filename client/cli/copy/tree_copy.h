/* What get and put share: the walk over a tree without recursion, the limit on the files in flight,
 * error reports and the progress line.
 *
 * Directories are entered one at a time, depth first, by blocking code. Each other file is a chain
 * of callbacks, many of which run at once. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/copy/file_copy.h"

#include <time.h>

#define TRANSFER_TEMPORARY_PREFIX ".ninepin-"

/* One file on its way. A directory lives until all that is in it has arrived. */
struct item {
    struct transfer *transfer;
    struct item *parent;
    const char *source; /* its name in the parent on either side; empty for the parent itself */
    const char *target;
    char temporary[sizeof TRANSFER_TEMPORARY_PREFIX + 16]; /* empty unless it exists */

    uint32_t fid; /* both are closed with the item */
    int fd;
    mode_t mode;
    struct timespec times[2]; /* as for utimensat */
    uint64_t size;
    char *link_target; /* freed with the item */
    int error;         /* kept during the clean-up after it */
    bool local_error;  /* the error is this machine's, not the server's */
    struct remote_call call;
    struct pump pump;

    /* Private. */
    SLIST_ENTRY(item) link;
    size_t references;
    unsigned depth;
    bool is_directory, entered;
    char names[];
};

/* What differs between the directions. */
struct direction {
    const char *verb;
    /* Ends, now or later, in transfer_finish or transfer_defer. */
    void (*start)(struct item *item);
    /* Blocks. Makes the copy of a directory, and calls transfer_add for each name in it. */
    int (*enter)(struct item *directory);
    /* Sets the mode and times of a directory that is complete. Ends in transfer_finish. */
    void (*leave)(struct item *directory);
};

struct transfer {
    struct remote *remote;
    const struct arguments *arguments;
    const struct direction *direction;
    size_t source_count; /* the first operands */
    const char *destination;
    mode_t replaced; /* of a destination that exists and is no directory; set by the command */

    /* Private. */
    SLIST_HEAD(, item) pending, complete; /* directories */
    char new_name[NAME_MAX + 1];          /* of the one copy, if the destination is no directory */
    unsigned active;
    uint64_t files, bytes, start_time, serial;
    bool failed, abandoned, progress_shown;
};

void transfer_begin(struct transfer *transfer, struct remote *remote,
                    const struct arguments *arguments, const struct direction *direction);
/* These two return the exit status. */
int transfer_end(struct transfer *transfer);
/* Ends a transfer whose destination cannot be used. */
int transfer_refuse(struct transfer *transfer, const char *problem);

/* For a destination that could not be opened as a directory, because of `error`: takes it as the
 * copy's new name and gives the directory that it is in, or returns an error if it cannot be. */
int transfer_split_destination(struct transfer *transfer, int error, char directory[PATH_MAX]);

/* Blocks until `source` has been copied to `target`, with all that is below it. They are names in
 * the remote directory `fid` and the local directory `fd`, which are borrowed. Errors are reported
 * under `label`. */
void transfer_run(struct transfer *transfer, const char *label, uint32_t fid, int fd,
                  const char *source, const char *target);
/* Blocks until there is room, and starts on a name. Returns false if there is no point in more. */
bool transfer_add(struct item *directory, const char *name);
/* Says that the item is a directory, to be entered later. */
void transfer_defer(struct item *item);
/* Whether an item that is no directory can be copied. If not, it has been ended. */
bool transfer_accept_file(struct item *item);
/* Ends an item. `problem` is NULL, or why it failed. */
void transfer_finish(struct item *item, const char *problem);
/* Returns -errno, and notes that it is not the server's. */
int transfer_local_error(struct item *item);
/* Words for the error that ends an item. */
const char *transfer_strerror(const struct item *item, int error);
void transfer_report(struct transfer *transfer, const char *path, const char *problem);

/* For the item's own chain of calls. */
void transfer_submit(struct item *item, const struct p9_message *request, remote_done_fn *done);
struct item *transfer_item(struct remote_call *call);
void transfer_name_temporary(struct item *item);
/* Prepares item->pump, for its fid and fd. */
void transfer_prepare_pump(struct item *item, uint32_t iounit,
                           void (*done)(struct pump *pump, int error));
/* The permissions that the copy gets. */
mode_t transfer_permissions(const struct item *item);
