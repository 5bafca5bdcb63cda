#include "client/verify/files/tree_changes.h"

#include "client/verify/files/file_data.h"
#include "common/base.h"

/* Takes the result of an operation that began then, and counts it if it succeeded. */
static bool finish(struct walker *walker, const char *what, enum tree_name name, uint64_t number,
                   uint64_t began, int error)
{
    if (!error)
        tally_count(&walker->tally, began, 0);
    return walker_succeeded(walker, what, name, number, error);
}

static void make_directory(struct walker *walker, struct storage_entry entry, enum tree_name name,
                           uint64_t number)
{
    uint64_t began = clock_now();

    finish(walker, "make", name, number, began,
           walker->storage->ops->make_directory(walker->storage, entry));
}

static void remove_entry(struct walker *walker, struct storage_entry entry, enum tree_name name,
                         uint64_t number)
{
    uint64_t began = clock_now();

    finish(walker, "remove", name, number, began,
           walker->storage->ops->remove(walker->storage, entry, tree_is_directory(name)));
}

typedef void entry_fn(struct walker *walker, struct storage_entry entry, enum tree_name name,
                      uint64_t number);

/* Does something to each directory in the top, or in a branch. */
static void each_child(struct walker *walker, int directory, enum tree_name name, uint64_t number,
                       entry_fn *act)
{
    enum tree_name child = name == TREE_TOP ? TREE_BRANCH : TREE_LEAF;
    struct tree_span span = name == TREE_TOP
                                ? (struct tree_span){0, tree_branch_count(walker->tree)}
                                : tree_leaves_of(walker->tree, number);
    char text[TREE_NAME_SIZE];

    for (uint64_t i = span.first; i < span.end && walker_may_go_on(walker); i++)
        act(walker, (struct storage_entry){directory, tree_print_name(text, child, i)}, child, i);
}

static void make_children(struct walker *walker, int directory, enum tree_name name,
                          uint64_t number)
{
    each_child(walker, directory, name, number, make_directory);
}

void tree_make_directories(struct walker *walker)
{
    make_directory(walker, (struct storage_entry){walker->root, walker->top_name}, TREE_TOP, 0);
    /* If the top has appeared since it was looked for, it is not ours. */
    if (walker->tally.fault_count == 0)
        walker_each_directory(walker, make_children, false);
}

static void create_file(struct walker *walker, uint64_t index)
{
    struct place place;

    if (!walker_find(walker, TREE_CREATED, index, &place))
        return;
    uint64_t began = clock_now();
    finish(walker, "create", TREE_CREATED, index, began,
           walker->storage->ops->create(walker->storage, place_entry(&place)));
}

void tree_create_files(struct walker *walker)
{
    walker_each_file(walker, create_file);
}

/* The state counts from the first file, so it stays where it is once one has been passed over. */
static void note_synced(struct walker *walker, uint64_t index)
{
    if (walker->tally.fault_count > 0)
        return;
    int error =
        tree_state_note_synced(walker->state, walker->clone, index + 1, walker->job->state_sync);
    if (error)
        tally_fail(&walker->tally, "save", walker->state->path, error, NULL);
}

static void write_file(struct walker *walker, uint64_t index)
{
    size_t size = tree_size_of(walker->tree, walker->clone, index);
    bool sync = walker->job->fsync > 0;
    struct place place;

    if (!walker_find(walker, TREE_CREATED, index, &place))
        return;
    file_data_fill(walker->expected, size,
                   (struct file_identity){walker->tree->run, walker->clone, (uint32_t)index});
    uint64_t began = clock_now();
    int error = walker->storage->ops->write(walker->storage, place_entry(&place), walker->expected,
                                            size, sync);
    if (!walker_succeeded(walker, "write", TREE_CREATED, index, error))
        return;
    tally_count(&walker->tally, began, size);
    if (sync)
        note_synced(walker, index);
}

void tree_write_files(struct walker *walker)
{
    walker_each_file(walker, write_file);
}

static void sync_file(struct walker *walker, uint64_t index)
{
    struct place place;

    if (!walker_find(walker, TREE_CREATED, index, &place))
        return;
    uint64_t began = clock_now();
    if (finish(walker, "sync", TREE_CREATED, index, began,
               walker->storage->ops->sync_file(walker->storage, place_entry(&place))))
        note_synced(walker, index);
}

/* A sync of each dirty file in turn would wait for the journal each time. But syncfs(2) alone is
 * not enough: FUSE does not pass it on. */
void tree_sync_files(struct walker *walker)
{
    struct storage *storage = walker->storage;

    if (storage->ops->sync_all)
        walker_succeeded(walker, "sync", TREE_TOP, 0,
                         storage->ops->sync_all(storage, walker->root));
    walker_each_file(walker, sync_file);
}

static void sync_directory(struct walker *walker, int directory, enum tree_name name,
                           uint64_t number)
{
    walker_succeeded(walker, "sync", name, number,
                     walker->storage->ops->sync_directory(walker->storage, directory));
}

void tree_sync_directories(struct walker *walker)
{
    walker_each_directory(walker, sync_directory, true);
    if (walker_may_go_on(walker))
        sync_directory(walker, walker->root, TREE_TOP, 0);
}

/* Renames or links. EEXIST is about the new name, and any other error about the old. */
static void give_name(struct walker *walker, uint64_t index, enum tree_name from_name,
                      enum tree_name to_name)
{
    const struct storage_ops *ops = walker->storage->ops;
    bool links = to_name == TREE_LINKED;
    struct place from, to;

    if (!walker_find(walker, from_name, index, &from) || !walker_find(walker, to_name, index, &to))
        return;
    uint64_t began = clock_now();
    int error =
        (links ? ops->link : ops->rename)(walker->storage, place_entry(&from), place_entry(&to));
    finish(walker, links ? "link" : "rename", error == -EEXIST ? to_name : from_name, index, began,
           error);
}

static void rename_file(struct walker *walker, uint64_t index)
{
    give_name(walker, index, TREE_CREATED, TREE_RENAMED);
}

void tree_rename_files(struct walker *walker)
{
    walker_each_file(walker, rename_file);
}

static void link_file(struct walker *walker, uint64_t index)
{
    give_name(walker, index, TREE_RENAMED, TREE_LINKED);
}

void tree_link_files(struct walker *walker)
{
    walker_each_file(walker, link_file);
}

static void remove_file(struct walker *walker, uint64_t index)
{
    for (size_t i = 0; i < TREE_FILE_NAMES && walker_may_go_on(walker); i++) {
        enum tree_name name = tree_file_names[i];
        struct place place;
        if (tree_presence_of(walker->stage, name) != TREE_ABSENT &&
            walker_find(walker, name, index, &place))
            remove_entry(walker, place_entry(&place), name, index);
    }
}

void tree_remove_files(struct walker *walker)
{
    walker_each_file(walker, remove_file);
}

static void remove_leaves(struct walker *walker, int directory, enum tree_name name,
                          uint64_t number)
{
    if (name == TREE_BRANCH)
        each_child(walker, directory, name, number, remove_entry);
}

void tree_remove_directories(struct walker *walker)
{
    struct storage_entry top = {walker->root, walker->top_name};
    struct storage_attributes unused;

    walker_each_directory(walker, remove_leaves, false);
    if (walker->top < 0 || walker->tally.fault_count > 0)
        return;
    each_child(walker, walker->top, TREE_TOP, 0, remove_entry);
    walker_close_tree(walker);
    if (!walker_may_go_on(walker) || walker->tally.fault_count > 0)
        return;
    remove_entry(walker, top, TREE_TOP, 0);
    if (walker_may_go_on(walker) && walker->storage->ops->stat(walker->storage, top, &unused) == 0)
        tally_fault(&walker->tally, walker->path, "unexpected",
                    "it is still there after its removal");
}
