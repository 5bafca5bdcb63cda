/* Any bytes, as a message and as each kind of record. What decodes must encode to the same bytes.
 */
#include "proto/codec.h"
#include "t/fuzz/fuzz.h"

#include <stdlib.h>

enum {
    SHORT_FSYNC = 11 /* may lack its last field, which encoding adds */
};

static void check_encoding(const struct p9_message *message, enum p9_placement placement,
                           const uint8_t *data, size_t size)
{
    size_t room = p9_encoded_size(message, placement);
    uint8_t *buffer = malloc(room);
    struct p9_frame frame;

    FUZZ_REQUIRE(buffer && p9_encode(&frame, message, placement, buffer, room - 1) != 0);
    FUZZ_REQUIRE(p9_encode(&frame, message, placement, buffer, room) == 0);
    FUZZ_REQUIRE(frame.head.iov_len == room && room + frame.payload.iov_len == size);
    FUZZ_REQUIRE(memcmp(buffer, data, room) == 0);
    FUZZ_REQUIRE(room == size || frame.payload.iov_base == data + room);
    free(buffer);
}

static void check_message(const uint8_t *data, size_t size)
{
    struct p9_message message;
    int head = p9_decode_head(&message, data, size);
    char roomy[256];
    char tight[12];

    if (p9_decode(&message, data, size) != 0)
        return;
    FUZZ_REQUIRE(message.payload.data ? (size_t)head + message.payload.count == size : head < 0);
    p9_describe(&message, roomy, sizeof roomy);
    p9_describe(&message, tight, sizeof tight);
    FUZZ_REQUIRE(!strpbrk(roomy, "\n\r\033") && strncmp(roomy, tight, strlen(tight)) == 0);
    if (message.type == P9_TFSYNC && size == SHORT_FSYNC)
        return;
    check_encoding(&message, P9_INLINE, data, size);
    check_encoding(&message, P9_SEPARATE, data, size);
}

static void check_records(struct p9_payload all, uint8_t *copy)
{
    struct p9_payload rest;
    struct p9_entry entry;
    struct p9_change change;
    struct p9_message step;
    size_t used;

    for (int plus = 0; plus < 2; plus++) {
        for (rest = all, used = 0; p9_decode_entry(&entry, plus, &rest) == 0;)
            used += p9_encode_entry(&entry, plus, copy + used, all.count - used);
        FUZZ_REQUIRE(used + rest.count == all.count && memcmp(copy, all.data, used) == 0);
    }
    for (rest = all, used = 0; p9_decode_change(&change, true, &rest) == 0;)
        used += p9_encode_change(&change, true, copy + used, all.count - used);
    FUZZ_REQUIRE(used + rest.count == all.count && memcmp(copy, all.data, used) == 0);

    for (rest = all; p9_decode_step(&step, &rest) == 0; all = rest) {
        FUZZ_REQUIRE(rest.count < all.count);
        check_message(all.data, all.count - rest.count);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *copy = malloc(size + 1);

    FUZZ_REQUIRE(copy);
    check_message(data, size);
    check_records((struct p9_payload){data, (uint32_t)size}, copy);
    free(copy);
    return 0;
}
