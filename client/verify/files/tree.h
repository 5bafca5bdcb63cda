/* What the tree of each clone looks like: its directories, and the names and size of each file. It
 * all follows from a few numbers, so nothing is kept for each file.
 *
 *     NAME.CLONE/bBRANCH/dLEAF/fINDEX   as created
 *     NAME.CLONE/bBRANCH/dNEXT/rINDEX   after the rename, in the next leaf
 *     NAME.CLONE/bBRANCH/dLEAF/lINDEX   the link to that
 *
 * A tree is a plain value, for any thread. */
#pragma once

#include "client/verify/config/job.h"

enum {
    TREE_LEAVES_PER_BRANCH = 100,
    TREE_NAME_SIZE = 24,
    TREE_FILE_NAMES = 3,
};

struct tree {
    uint64_t run;
    uint64_t seed;
    uint64_t clones, files, files_per_leaf;
    struct job_range file_size;
};

/* Each is the first letter of such a name. */
enum tree_name {
    TREE_TOP = 0, /* which has a name of another form */
    TREE_BRANCH = 'b',
    TREE_LEAF = 'd',
    TREE_CREATED = 'f',
    TREE_RENAMED = 'r',
    TREE_LINKED = 'l',
};

/* How far a tree has come. In a state file, all that is promised here is durable. */
enum tree_stage {
    TREE_CREATING, /* any name may be missing */
    TREE_WRITING,  /* each file has its first name, and the first so many have their contents */
    TREE_MOVING,   /* all have their contents, and their first name or their second */
    TREE_COMPLETE, /* each has its second name and its link */
    TREE_REMOVING, /* any name may be missing */
    TREE_STAGES
};

enum tree_presence {
    TREE_ABSENT,
    TREE_OPTIONAL,
    TREE_PRESENT,
};

/* The numbers from `first` up to but not including `end`. */
struct tree_span {
    uint64_t first, end;
};

extern const enum tree_name tree_file_names[TREE_FILE_NAMES];

static inline bool tree_is_directory(enum tree_name name)
{
    return name == TREE_TOP || name == TREE_BRANCH || name == TREE_LEAF;
}

uint64_t tree_leaf_count(const struct tree *tree);
uint64_t tree_branch_count(const struct tree *tree);
struct tree_span tree_leaves_of(const struct tree *tree, uint64_t branch);
/* The files that are created in a leaf. */
struct tree_span tree_files_of(const struct tree *tree, uint64_t leaf);
/* The leaf that holds one of a file's names. */
uint64_t tree_leaf_of(const struct tree *tree, enum tree_name name, uint64_t index);

enum tree_presence tree_presence_of(enum tree_stage stage, enum tree_name name);
size_t tree_size_of(const struct tree *tree, unsigned clone, uint64_t index);

/* Returns `text`. */
const char *tree_print_name(char text[TREE_NAME_SIZE], enum tree_name name, uint64_t number);
/* Whether `text` is exactly what tree_print_name gives for some number. */
bool tree_parse_name(const char *text, enum tree_name name, uint64_t *number);
