/* Any bytes as a state file, as they are and again with the right checksum, which a fuzzer would
 * never find. What is accepted must answer for every offset of its records. */
#include "client/verify/files/tree_state.h"
#include "client/verify/format/statefile.h"
#include "t/fuzz/fuzz.h"

#include <inttypes.h>
#include <string.h>

enum {
    TRAILER_ROOM = 16
};

static void check_record(const struct state_record *record)
{
    uint64_t offset = record->stamp.offset, end = offset + record->length;

    FUZZ_REQUIRE(offset < end && record->path[0] != '\0');
    while (offset < end) {
        struct state_range range = state_range_at(record, offset);
        FUZZ_REQUIRE(range.offset == offset && range.length > 0 && range.length <= end - offset);
        FUZZ_REQUIRE(range.length % record->stamp.interval == 0 && range.durable <= range.written);
        offset += range.length;
    }
}

/* The files workload's. Its tree must have a leaf for each file, and room for each size. */
static void parse_tree(const char *bytes, size_t length)
{
    struct tree_state state;
    struct problem problem = {0};

    tree_state_init(&state, NULL);
    if (tree_state_parse(&state, bytes, length, &problem) != 0) {
        FUZZ_REQUIRE(problem.text[0] != '\0');
        return;
    }
    uint64_t last = state.tree.files - 1;
    FUZZ_REQUIRE(tree_files_of(&state.tree, tree_leaf_of(&state.tree, TREE_CREATED, last)).end ==
                 last + 1);
    FUZZ_REQUIRE(tree_size_of(&state.tree, 0, last) <= JOB_MAX_SMALL_FILE);
}

static void parse(const char *bytes, size_t length)
{
    struct state state;
    struct problem problem = {0};
    const struct state_record *record;

    state_init(&state);
    if (statefile_parse(&state, bytes, length, &problem) == 0) {
        TAILQ_FOREACH (record, &state.records, link)
            check_record(record);
    } else {
        FUZZ_REQUIRE(problem.text[0] != '\0');
    }
    state_free(&state);
    parse_tree(bytes, length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *sealed = malloc(size + TRAILER_ROOM);

    FUZZ_REQUIRE(sealed);
    parse((const char *)data, size);
    memcpy(sealed, data, size);
    int added = snprintf(sealed + size, TRAILER_ROOM, "end %08" PRIx32 "\n", stamp_crc(data, size));
    parse(sealed, size + (size_t)added);
    free(sealed);
    return 0;
}
