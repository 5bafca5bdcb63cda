/* What get and put share: the walk over a tree without recursion, the limit on the files in flight,
 * error reports and the progress line.
 *
 * Directories are entered one at a time, depth first, by blocking code. Each other file is a chain
 * of callbacks, many of which run at once. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/copy/file_copy.h"

#include <time.h>

#define TREE_COPY_TEMPORARY_PREFIX ".ninepin-"

/* One file on its way. A directory lives until all that is in it has arrived. */
struct copy_item {
    struct tree_copy *tree;
    struct copy_item *parent;
    const char *source; /* its name in the parent on either side; empty for the parent itself */
    const char *target;
    char temporary[sizeof TREE_COPY_TEMPORARY_PREFIX + 16]; /* empty unless it exists */

    uint32_t fid; /* both are closed with the item */
    int fd;
    mode_t mode;
    struct timespec times[2]; /* as for utimensat */
    uint64_t size;
    char *link_target; /* freed with the item */
    int error;         /* kept during the clean-up after it */
    bool local_error;  /* the error is this machine's, not the server's */
    struct remote_call call;
    struct file_copy file_copy;

    /* Private. */
    SLIST_ENTRY(copy_item) link;
    size_t references;
    unsigned depth;
    bool is_directory, entered;
    char names[];
};

/* What differs between the directions. */
struct tree_copy_ops {
    const char *verb;
    /* Ends, now or later, in tree_copy_finish or tree_copy_defer. */
    void (*start)(struct copy_item *item);
    /* Blocks. Makes the copy of a directory, and calls tree_copy_add for each name in it. */
    int (*enter)(struct copy_item *directory);
    /* Sets the mode and times of a directory that is complete. Ends in tree_copy_finish. */
    void (*leave)(struct copy_item *directory);
};

struct tree_copy {
    struct remote *remote;
    const struct arguments *arguments;
    const struct tree_copy_ops *ops;
    size_t source_count; /* the first operands */
    const char *destination;
    mode_t replaced; /* of a destination that exists and is no directory; set by the command */

    /* Private. */
    SLIST_HEAD(, copy_item) pending, complete; /* directories */
    char new_name[NAME_MAX + 1]; /* of the one copy, if the destination is no directory */
    unsigned active;
    uint64_t files, bytes, start_time, serial;
    bool failed, abandoned, progress_shown;
};

void tree_copy_begin(struct tree_copy *tree, struct remote *remote,
                     const struct arguments *arguments, const struct tree_copy_ops *ops);
/* These two return the exit status. */
int tree_copy_end(struct tree_copy *tree);
/* Ends a transfer whose destination cannot be used. */
int tree_copy_refuse(struct tree_copy *tree, const char *problem);

/* For a destination that could not be opened as a directory, because of `error`: takes it as the
 * copy's new name and gives the directory that it is in, or returns an error if it cannot be. */
int tree_copy_split_destination(struct tree_copy *tree, int error, char directory[PATH_MAX]);

/* Blocks until `source` has been copied to `target`, with all that is below it. They are names in
 * the remote directory `fid` and the local directory `fd`, which are borrowed. Errors are reported
 * under `label`. */
void tree_copy_run(struct tree_copy *tree, const char *label, uint32_t fid, int fd,
                   const char *source, const char *target);
/* Blocks until there is room, and starts on a name. Returns false if there is no point in more. */
bool tree_copy_add(struct copy_item *directory, const char *name);
/* Says that the item is a directory, to be entered later. */
void tree_copy_defer(struct copy_item *item);
/* Whether an item that is no directory can be copied. If not, it has been ended. */
bool tree_copy_accept_file(struct copy_item *item);
/* Ends an item. `problem` is NULL, or why it failed. */
void tree_copy_finish(struct copy_item *item, const char *problem);
/* Returns -errno, and notes that it is not the server's. */
int tree_copy_local_error(struct copy_item *item);
/* Words for the error that ends an item. */
const char *tree_copy_strerror(const struct copy_item *item, int error);
void tree_copy_report(struct tree_copy *tree, const char *path, const char *problem);

/* For the item's own chain of calls. */
void tree_copy_submit(struct copy_item *item, const struct p9_message *request,
                      remote_done_fn *done);
struct copy_item *tree_copy_item(struct remote_call *call);
void tree_copy_name_temporary(struct copy_item *item);
/* Prepares item->pump, for its fid and fd. */
void tree_copy_prepare_file(struct copy_item *item, uint32_t iounit,
                            void (*done)(struct file_copy *file_copy, int error));
/* The permissions that the copy gets. */
mode_t tree_copy_permissions(const struct copy_item *item);
