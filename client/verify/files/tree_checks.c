#include "client/verify/files/tree_checks.h"

#include "client/verify/files/file_data.h"
#include "common/base.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    /* A listing that has gone on for so many entries too long may never end. */
    MAX_EXTRA_ENTRIES = 65536,
    SECTOR = 512,
};

#define FAULT(walker, name, number, ...)                                                           \
    tally_fault(&(walker)->tally, walker_path(walker, name, number, (char[PATH_MAX]){0}),          \
                __VA_ARGS__)

static void compare_attributes(struct walker *walker, enum tree_name name, uint64_t index,
                               const struct storage_attributes *found)
{
    size_t size = tree_size_of(walker->tree, walker->clone, index);
    uint64_t links = walker->stage == TREE_COMPLETE ? 2 : 1;

    if (!S_ISREG(found->mode)) {
        FAULT(walker, name, index, "type", "it is not a regular file, but has mode %06o",
              found->mode);
        return;
    }
    if (index < walker->written && found->size != size)
        FAULT(walker, name, index, "size", "it has %" PRIu64 " bytes, and should have %zu",
              found->size, size);
    if (walker->stage != TREE_MOVING && found->links != links)
        FAULT(walker, name, index, "links", "its link count is %" PRIu64 ", and should be %" PRIu64,
              found->links, links);
}

/* Returns false if the name is known not to be there. */
static bool stat_name(struct walker *walker, enum tree_name name, uint64_t index)
{
    bool absent = tree_presence_of(walker->stage, name) == TREE_ABSENT;
    struct storage_attributes found;
    struct place place;

    if (!walker_may_go_on(walker) || !walker_find(walker, name, index, &place))
        return true;
    uint64_t began = clock_now();
    int error = walker->storage->ops->stat(walker->storage, place_entry(&place), &found);
    if (!error || error == -ENOENT)
        tally_count(&walker->tally, began, 0);
    if (absent && error == -ENOENT)
        return false;
    if (!walker_succeeded(walker, "stat", name, index, error))
        return error != -ENOENT;
    if (absent)
        FAULT(walker, name, index, "unexpected", "the old name is still there after the rename");
    else
        compare_attributes(walker, name, index, &found);
    return true;
}

static void stat_file(struct walker *walker, uint64_t index)
{
    bool has_first = stat_name(walker, TREE_CREATED, index);

    if (walker->stage == TREE_WRITING)
        return;
    bool has_second = stat_name(walker, TREE_RENAMED, index);
    stat_name(walker, TREE_LINKED, index);
    if (walker->stage == TREE_MOVING && !has_first && !has_second)
        FAULT(walker, TREE_CREATED, index, "missing", "a rename left it with neither of its names");
}

void tree_check_attributes(struct walker *walker)
{
    walker_each_file(walker, stat_file);
}

/* The names of one kind that a directory may hold. */
struct name_set {
    enum tree_name name;
    struct tree_span span;
    uint8_t *seen; /* a bit for each */
};

struct listing {
    struct walker *walker;
    char path[PATH_MAX];
    struct name_set sets[TREE_FILE_NAMES];
    size_t set_count;
    uint64_t entries_left;
    uint64_t asked; /* when the wait for the next entry began */
};

static bool expect_names(struct listing *listing, enum tree_name name, struct tree_span span)
{
    if (tree_presence_of(listing->walker->stage, name) == TREE_ABSENT)
        return true;
    uint8_t *seen = calloc((size_t)howmany(span.end - span.first, NBBY), 1);
    listing->sets[listing->set_count++] = (struct name_set){name, span, seen};
    listing->entries_left += span.end - span.first;
    return seen != NULL;
}

static bool expect_entries(struct listing *listing, enum tree_name name, uint64_t number)
{
    const struct tree *tree = listing->walker->tree;
    uint64_t leaves = tree_leaf_count(tree);

    if (name == TREE_TOP)
        return expect_names(listing, TREE_BRANCH, (struct tree_span){0, tree_branch_count(tree)});
    if (name == TREE_BRANCH)
        return expect_names(listing, TREE_LEAF, tree_leaves_of(tree, number));
    return expect_names(listing, TREE_CREATED, tree_files_of(tree, number)) &&
           expect_names(listing, TREE_LINKED, tree_files_of(tree, number)) &&
           expect_names(listing, TREE_RENAMED, tree_files_of(tree, (number + leaves - 1) % leaves));
}

static void check_entry(struct listing *listing, const char *text, unsigned type)
{
    struct walker *walker = listing->walker;
    char path[PATH_MAX + NAME_MAX + 2];
    uint64_t number;

    for (struct name_set *set = listing->sets; set < listing->sets + listing->set_count; set++) {
        if (!tree_parse_name(text, set->name, &number) || number < set->span.first ||
            number >= set->span.end)
            continue;
        if (isset(set->seen, number - set->span.first))
            FAULT(walker, set->name, number, "duplicate", "its directory lists it twice");
        if (type != DT_UNKNOWN && type != (tree_is_directory(set->name) ? DT_DIR : DT_REG))
            FAULT(walker, set->name, number, "type", "its directory lists it with d_type %u", type);
        set->seen[(number - set->span.first) / NBBY] |=
            (uint8_t)(1U << (number - set->span.first) % NBBY);
        return;
    }
    snprintf(path, sizeof path, "%s/%s", listing->path, text);
    tally_fault(&walker->tally, path, "unexpected", "its directory lists it, and should not");
}

static bool take_entry(void *context, const char *text, unsigned type)
{
    struct listing *listing = context;

    if (strcmp(text, ".") != 0 && strcmp(text, "..") != 0) {
        listing->asked = tally_count(&listing->walker->tally, listing->asked, 0);
        check_entry(listing, text, type);
    }
    return --listing->entries_left > 0 && walker_may_go_on(listing->walker);
}

static void report_unlisted(struct walker *walker, const struct name_set *set)
{
    if (tree_presence_of(walker->stage, set->name) != TREE_PRESENT)
        return;
    for (uint64_t number = set->span.first; number < set->span.end && walker_may_go_on(walker);
         number++) {
        if (isclr(set->seen, number - set->span.first))
            FAULT(walker, set->name, number, "missing", "its directory does not list it");
    }
}

static void list_directory(struct walker *walker, int directory, enum tree_name name,
                           uint64_t number)
{
    struct listing listing = {.walker = walker, .entries_left = MAX_EXTRA_ENTRIES};
    int error = expect_entries(&listing, name, number) ? 0 : -ENOMEM;

    walker_path(walker, name, number, listing.path);
    listing.asked = clock_now();
    if (!error)
        error = walker->storage->ops->list(walker->storage, directory, take_entry, &listing);
    bool complete = walker_succeeded(walker, "list", name, number, error);
    if (listing.entries_left == 0) {
        tally_fault(&walker->tally, listing.path, "duplicate", "its listing does not end");
        complete = false;
    }
    for (size_t i = 0; i < listing.set_count; i++) {
        if (complete)
            report_unlisted(walker, &listing.sets[i]);
        free(listing.sets[i].seen);
    }
}

void tree_check_listings(struct walker *walker)
{
    walker_each_directory(walker, list_directory, true);
}

/* Whether all is zero from a byte up to the end of its sector. A lone byte is zero by chance. */
static bool has_zeros_from(const uint8_t *data, size_t at, size_t length)
{
    static const uint8_t zeros[SECTOR];
    size_t count = MIN(length, roundup(at + 2, (size_t)SECTOR)) - at;

    return count > 1 && memcmp(data + at, zeros, MIN(count, SECTOR)) == 0;
}

/* Returns whether the data is another file's, and says so if it is. */
static bool report_other_file(struct walker *walker, enum tree_name name, uint64_t index,
                              size_t length)
{
    struct file_identity other;

    if (!file_data_identify(walker->found, length, &other))
        return false;
    if (other.run != walker->tree->run)
        FAULT(walker, name, index, "stale", "it holds the data of another run or rank");
    else if (other.clone != walker->clone || other.index != index)
        FAULT(walker, name, index, "misplaced",
              "it holds the data of file %" PRIu32 " of clone %" PRIu32, other.index, other.clone);
    else
        return false;
    return true;
}

static void compare_contents(struct walker *walker, enum tree_name name, uint64_t index,
                             size_t size, size_t length)
{
    size_t common = MIN(size, length);
    size_t at = file_data_first_difference(walker->expected, walker->found, common);

    if (length != size)
        FAULT(walker, name, index, "size", "reading gives %s%zu bytes, and should give %zu",
              length > size ? "more than " : "", common, size);
    if (at == common || report_other_file(walker, name, index, length))
        return;
    if (has_zeros_from(walker->found, at, common))
        FAULT(walker, name, index, "zeros", "it has zeros from byte %zu", at);
    else
        FAULT(walker, name, index, "corrupt", "byte %zu is 0x%02x, and should be 0x%02x", at,
              walker->found[at], walker->expected[at]);
}

static bool read_name(struct walker *walker, enum tree_name name, uint64_t index, size_t size)
{
    size_t length = size + 1;
    struct place place;

    if (tree_presence_of(walker->stage, name) == TREE_ABSENT || !walker_may_go_on(walker) ||
        !walker_find(walker, name, index, &place))
        return false;
    uint64_t began = clock_now();
    int error =
        walker->storage->ops->read(walker->storage, place_entry(&place), walker->found, &length);
    /* ESPIPE is from a FIFO, whose type has been reported. */
    if (error == -ESPIPE || !walker_succeeded(walker, "read", name, index, error))
        return false;
    tally_count(&walker->tally, began, length);
    compare_contents(walker, name, index, size, length);
    return true;
}

static void read_file(struct walker *walker, uint64_t index)
{
    size_t size = tree_size_of(walker->tree, walker->clone, index);
    bool was_read = false;

    if (index >= walker->written)
        return;
    file_data_fill(walker->expected, size,
                   (struct file_identity){walker->tree->run, walker->clone, (uint32_t)index});
    for (size_t i = 0; i < TREE_FILE_NAMES; i++)
        was_read |= read_name(walker, tree_file_names[i], index, size);
    /* A run reads its files twice, and each counts once. */
    if (was_read && index >= walker->first_unread) {
        walker->first_unread = index + 1;
        walker->tally.checked_files++;
        walker->tally.checked_bytes += size;
    }
}

void tree_check_contents(struct walker *walker)
{
    walker_each_file(walker, read_file);
}
