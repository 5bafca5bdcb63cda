/* One clone of the files workload: its storage, its way to each name in its tree, and what becomes
 * of a call that fails. tree_changes.c and tree_checks.c have the phases.
 *
 * A walker belongs to one thread at a time, but any thread may read `done`. It owns its storage,
 * path and buffers, and borrows the rest. */
#pragma once

#include "client/verify/files/storage.h"
#include "client/verify/files/tree_state.h"
#include "client/verify/report/tally.h"

/* A name in the tree, with its directory open. */
struct place {
    int directory;
    char text[TREE_NAME_SIZE];
};

struct open_leaf {
    bool tried, is_open;
    uint64_t number;
    int directory;
};

struct walker {
    const struct job *job;
    const struct tree *tree;
    struct tree_state *state;
    const atomic_int *interrupted;
    unsigned clone;

    struct storage *storage;
    char *path;           /* of the top of its tree */
    const char *top_name; /* the last part of that */
    int root, top;        /* --directory, and the top; -1 unless open */
    /* A file's names are in two leaves: the second is for TREE_RENAMED. */
    struct open_leaf leaves[2];
    uint8_t *expected, *found; /* each has room for the largest file and one byte more */

    enum tree_stage stage; /* what should be there now */
    uint64_t written;      /* how many files should have their contents */
    uint64_t first_unread; /* the files before it have been counted as checked */
    struct tally tally;
    _Atomic uint64_t done; /* files, in this phase */
};

/* What a phase does to one file, and to one open directory. */
typedef void walker_file_fn(struct walker *walker, uint64_t index);
typedef void walker_directory_fn(struct walker *walker, int directory, enum tree_name name,
                                 uint64_t number);

/* False after an I/O error or an interrupt. */
bool walker_may_go_on(const struct walker *walker);

void walker_each_file(struct walker *walker, walker_file_fn *visit);
/* The top, and then each branch before its leaves. */
void walker_each_directory(struct walker *walker, walker_directory_fn *visit, bool with_leaves);
/* Closes the top and the leaves, which the functions here open as they need them. */
void walker_close_tree(struct walker *walker);

/* Finds one of a file's names. Returns false if its directory cannot be opened, which has then been
 * dealt with as by walker_succeeded. */
bool walker_find(struct walker *walker, enum tree_name name, uint64_t index, struct place *place);

static inline struct storage_entry place_entry(const struct place *place)
{
    return (struct storage_entry){place->directory, place->text};
}

/* The path of a name. Returns `path`. */
const char *walker_path(const struct walker *walker, enum tree_name name, uint64_t number,
                        char path[PATH_MAX]);

/* Takes the result of doing `what` to a name, and returns whether it is 0. An error which shows
 * that the tree is not as it should be, such as ENOENT, is bad data, unless an earlier run
 * left that name in doubt. Any other is an I/O error. */
bool walker_succeeded(struct walker *walker, const char *what, enum tree_name name, uint64_t number,
                      int error);
