#include "client/verify/files/walker.h"

#include "common/base.h"

#include <inttypes.h>
#include <string.h>

bool walker_may_go_on(const struct walker *walker)
{
    return walker->tally.error_count == 0 && !*walker->interrupted;
}

const char *walker_path(const struct walker *walker, enum tree_name name, uint64_t number,
                        char path[PATH_MAX])
{
    char branch[TREE_NAME_SIZE], leaf[TREE_NAME_SIZE], file[TREE_NAME_SIZE];

    if (name == TREE_TOP) {
        snprintf(path, PATH_MAX, "%s", walker->path);
    } else if (name == TREE_BRANCH) {
        snprintf(path, PATH_MAX, "%s/%s", walker->path, tree_print_name(branch, name, number));
    } else {
        bool is_file = name != TREE_LEAF;
        uint64_t leaf_number = is_file ? tree_leaf_of(walker->tree, name, number) : number;
        snprintf(path, PATH_MAX, "%s/%s/%s%s%s", walker->path,
                 tree_print_name(branch, TREE_BRANCH, leaf_number / TREE_LEAVES_PER_BRANCH),
                 tree_print_name(leaf, TREE_LEAF, leaf_number), is_file ? "/" : "",
                 is_file ? tree_print_name(file, name, number) : "");
    }
    return path;
}

/* NULL for an error that says nothing of the tree. */
static const char *kind_of_fault(int error)
{
    switch (error) {
    case -ENOENT:
        return "missing";
    case -EEXIST:
    case -ENOTEMPTY:
        return "unexpected";
    case -ENOTDIR:
    case -EISDIR:
    case -ELOOP:
        return "type";
    default:
        return NULL;
    }
}

bool walker_succeeded(struct walker *walker, const char *what, enum tree_name name, uint64_t number,
                      int error)
{
    const struct storage *storage = walker->storage;
    char path[PATH_MAX];

    if (!error)
        return true;
    if (error == -ENOENT && tree_presence_of(walker->stage, name) == TREE_OPTIONAL &&
        walker->job->verify_only)
        return false;
    walker_path(walker, name, number, path);
    if (kind_of_fault(error))
        tally_fault(&walker->tally, path, kind_of_fault(error), "cannot %s it: %s", what,
                    strerror(-error));
    else
        tally_fail(&walker->tally, what, path, error,
                   error == -ENOTCONN && storage->ops->failure ? storage->ops->failure(storage)
                                                               : NULL);
    return false;
}

static bool open_top(struct walker *walker)
{
    struct storage *storage = walker->storage;
    int top;

    if (walker->top >= 0)
        return true;
    int error = storage->ops->open_directory(
        storage, (struct storage_entry){walker->root, walker->top_name}, &top);
    if (!error)
        walker->top = top;
    return walker_succeeded(walker, "open", TREE_TOP, 0, error);
}

static bool open_below(struct walker *walker, int parent, enum tree_name name, uint64_t number,
                       int *directory)
{
    char text[TREE_NAME_SIZE];
    struct storage_entry entry = {parent, tree_print_name(text, name, number)};

    return walker_succeeded(
        walker, "open", name, number,
        walker->storage->ops->open_directory(walker->storage, entry, directory));
}

static void close_directory(struct walker *walker, int directory)
{
    walker->storage->ops->close_directory(walker->storage, directory);
}

static void close_leaf(struct walker *walker, struct open_leaf *leaf)
{
    if (leaf->is_open)
        close_directory(walker, leaf->directory);
    *leaf = (struct open_leaf){0};
}

void walker_close_tree(struct walker *walker)
{
    for (size_t i = 0; i < ARRAY_LENGTH(walker->leaves); i++)
        close_leaf(walker, &walker->leaves[i]);
    if (walker->top >= 0)
        close_directory(walker, walker->top);
    walker->top = -1;
}

static void open_leaf(struct walker *walker, struct open_leaf *leaf, uint64_t number)
{
    int branch;

    close_leaf(walker, leaf);
    leaf->tried = true;
    leaf->number = number;
    if (!open_top(walker) ||
        !open_below(walker, walker->top, TREE_BRANCH, number / TREE_LEAVES_PER_BRANCH, &branch))
        return;
    leaf->is_open = open_below(walker, branch, TREE_LEAF, number, &leaf->directory);
    close_directory(walker, branch);
}

bool walker_find(struct walker *walker, enum tree_name name, uint64_t index, struct place *place)
{
    struct open_leaf *leaf = &walker->leaves[name == TREE_RENAMED];
    uint64_t number = tree_leaf_of(walker->tree, name, index);

    if (!leaf->tried || leaf->number != number)
        open_leaf(walker, leaf, number);
    place->directory = leaf->directory;
    tree_print_name(place->text, name, index);
    return leaf->is_open;
}

void walker_each_file(struct walker *walker, walker_file_fn *visit)
{
    for (uint64_t index = 0; index < walker->tree->files && walker_may_go_on(walker); index++) {
        visit(walker, index);
        atomic_store_explicit(&walker->done, index + 1, memory_order_relaxed);
    }
}

static void each_leaf(struct walker *walker, int branch, uint64_t number,
                      walker_directory_fn *visit)
{
    struct tree_span leaves = tree_leaves_of(walker->tree, number);

    for (uint64_t leaf = leaves.first; leaf < leaves.end && walker_may_go_on(walker); leaf++) {
        int directory;
        if (!open_below(walker, branch, TREE_LEAF, leaf, &directory))
            continue;
        visit(walker, directory, TREE_LEAF, leaf);
        close_directory(walker, directory);
        walker->done = tree_files_of(walker->tree, leaf).end;
    }
}

void walker_each_directory(struct walker *walker, walker_directory_fn *visit, bool with_leaves)
{
    if (!walker_may_go_on(walker) || !open_top(walker))
        return;
    visit(walker, walker->top, TREE_TOP, 0);
    for (uint64_t number = 0; number < tree_branch_count(walker->tree) && walker_may_go_on(walker);
         number++) {
        int branch;
        if (!open_below(walker, walker->top, TREE_BRANCH, number, &branch))
            continue;
        visit(walker, branch, TREE_BRANCH, number);
        if (with_leaves)
            each_leaf(walker, branch, number, visit);
        close_directory(walker, branch);
    }
}
