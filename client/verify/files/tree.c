#include "client/verify/files/tree.h"

#include "client/verify/base/mix.h"
#include "common/base.h"
#include "common/value.h"

#include <inttypes.h>
#include <string.h>

const enum tree_name tree_file_names[TREE_FILE_NAMES] = {TREE_CREATED, TREE_RENAMED, TREE_LINKED};

uint64_t tree_leaf_count(const struct tree *tree)
{
    return howmany(tree->files, tree->files_per_leaf);
}

uint64_t tree_branch_count(const struct tree *tree)
{
    return howmany(tree_leaf_count(tree), TREE_LEAVES_PER_BRANCH);
}

static struct tree_span span_of(uint64_t part, uint64_t part_length, uint64_t total)
{
    return (struct tree_span){part * part_length, MIN((part + 1) * part_length, total)};
}

struct tree_span tree_leaves_of(const struct tree *tree, uint64_t branch)
{
    return span_of(branch, TREE_LEAVES_PER_BRANCH, tree_leaf_count(tree));
}

struct tree_span tree_files_of(const struct tree *tree, uint64_t leaf)
{
    return span_of(leaf, tree->files_per_leaf, tree->files);
}

uint64_t tree_leaf_of(const struct tree *tree, enum tree_name name, uint64_t index)
{
    return (index / tree->files_per_leaf + (name == TREE_RENAMED)) % tree_leaf_count(tree);
}

enum tree_presence tree_presence_of(enum tree_stage stage, enum tree_name name)
{
    bool is_directory = tree_is_directory(name);

    switch (stage) {
    case TREE_WRITING:
        return is_directory || name == TREE_CREATED ? TREE_PRESENT : TREE_ABSENT;
    case TREE_MOVING:
        return is_directory ? TREE_PRESENT : TREE_OPTIONAL;
    case TREE_COMPLETE:
        return name == TREE_CREATED ? TREE_ABSENT : TREE_PRESENT;
    default:
        return TREE_OPTIONAL;
    }
}

size_t tree_size_of(const struct tree *tree, unsigned clone, uint64_t index)
{
    struct job_range range = tree->file_size;

    /* However few files there are, both ends of the range occur. */
    if (index < 2)
        return (size_t)(index == 0 ? range.most : range.least);
    return (size_t)(range.least +
                    mix(mix(tree->seed, clone), index) % (range.most - range.least + 1));
}

const char *tree_print_name(char text[TREE_NAME_SIZE], enum tree_name name, uint64_t number)
{
    snprintf(text, TREE_NAME_SIZE, "%c%" PRIu64, (char)name, number);
    return text;
}

bool tree_parse_name(const char *text, enum tree_name name, uint64_t *number)
{
    char canonical[TREE_NAME_SIZE];

    if (*text != (char)name || value_parse_number(text + 1, UINT64_MAX, number) != 0)
        return false;
    return strcmp(text, tree_print_name(canonical, name, *number)) == 0;
}
