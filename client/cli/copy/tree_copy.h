/* What get and put share: the walk over a tree without recursion, the limit on the files in flight,
 * error reports and the progress line. get.c and put.c supply the steps, as tree_copy_ops.
 *
 * Directories are entered one at a time, depth first, by blocking code. Every other file is copied
 * by a series of callbacks, and up to 32 files are under way at once.
 *
 * For the program's one thread. A tree_copy borrows the remote, the arguments and the ops. It owns
 * its items, and frees each in tree_copy_finish. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/copy/file_copy.h"

#include <time.h>

#define TREE_COPY_TEMPORARY_PREFIX ".ninepin-"

/* One file that is being copied. A directory's item lives until everything in it has been
 * copied. */
struct copy_item {
    struct tree_copy *tree;
    struct copy_item *parent;
    /* Its names in the parent directory, on either side. Empty stands for the parent itself. */
    const char *source, *target;
    char temporary[sizeof TREE_COPY_TEMPORARY_PREFIX + 16]; /* name, or empty if none */

    uint32_t fid; /* both are closed with the item */
    int fd;
    mode_t mode;
    struct timespec times[2]; /* as for utimensat */
    uint64_t size;
    char *link_target; /* freed with the item */
    int error;         /* remembered while the temporary file is removed */
    bool local_error;  /* the error is this machine's, not the server's */
    struct remote_call call;
    struct file_copy file_copy;

    /* Private. */
    SLIST_ENTRY(copy_item) link;
    size_t references; /* of a directory: its live children, plus 1 while being entered */
    unsigned depth;
    bool is_directory, entered;
    char names[]; /* the storage of `source` and `target` */
};

/* What differs between get and put. */
struct tree_copy_ops {
    const char *verb;
    /* Starts on an item. Must lead, now or from a callback, to tree_copy_finish or
     * tree_copy_defer. */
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
    size_t source_count; /* so many operands are sources */
    const char *destination;
    /* Set by the command: the mode of a destination that exists and is no directory, or 0. */
    mode_t replaced;

    /* Private. */
    SLIST_HEAD(, copy_item) pending, complete; /* directories, to enter and to leave */
    char new_name[NAME_MAX + 1]; /* of the one copy, if the destination is no directory */
    unsigned active;             /* items under way, not counting directories that wait */
    uint64_t files, bytes, start_time, serial;
    bool failed, progress_shown;
    bool abandoned; /* an error has ended the whole copy, and has been reported */
};

void tree_copy_begin(struct tree_copy *tree, struct remote *remote,
                     const struct arguments *arguments, const struct tree_copy_ops *ops);
/* These two return the exit status. */
int tree_copy_end(struct tree_copy *tree);
/* Ends a copy whose destination cannot be used. */
int tree_copy_refuse(struct tree_copy *tree, const char *problem);

/* Call this when the destination could not be opened as a directory, because of `error`. If its
 * last name can be the new name of the one source, stores its parent in `directory` and returns 0.
 * Otherwise returns an error. */
int tree_copy_split_destination(struct tree_copy *tree, int error, char directory[PATH_MAX]);

/* Blocks until `source` has been copied to `target`, with all that is below it. They are names in
 * the remote directory `fid` and the local directory `fd`, which are borrowed. Errors are reported
 * under `label`. */
void tree_copy_run(struct tree_copy *tree, const char *label, uint32_t fid, int fd,
                   const char *source, const char *target);
/* Blocks until fewer than 32 items are active, and starts on a name in the directory. Returns false
 * if the copy is stopping. */
bool tree_copy_add(struct copy_item *directory, const char *name);
/* Says that the item is a directory, to be entered later. */
void tree_copy_defer(struct copy_item *item);
/* Whether an item that is no directory can be copied. If not, it has been ended. */
bool tree_copy_accept_file(struct copy_item *item);
/* Ends an item. `problem` is NULL, or why it failed. */
void tree_copy_finish(struct copy_item *item, const char *problem);
/* Returns -errno, and notes that it is not the server's. */
int tree_copy_local_error(struct copy_item *item);
/* The message for the error that ends an item. */
const char *tree_copy_strerror(const struct copy_item *item, int error);
/* Logs "cannot VERB PATH: PROBLEM", and makes the exit status a failure. */
void tree_copy_report(struct tree_copy *tree, const char *path, const char *problem);

/* Submits item->call. The callback gets its item back from tree_copy_item. */
void tree_copy_submit(struct copy_item *item, const struct p9_message *request,
                      remote_done_fn *done);
struct copy_item *tree_copy_item(struct remote_call *call);
/* Puts a new name into item->temporary. */
void tree_copy_name_temporary(struct copy_item *item);
/* Prepares item->file_copy, for the item's fid and fd. */
void tree_copy_prepare_file(struct copy_item *item, uint32_t iounit,
                            void (*done)(struct file_copy *file_copy, int error));
/* The permissions that the copy gets. */
mode_t tree_copy_permissions(const struct copy_item *item);
