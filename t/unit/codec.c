#include "proto/codec.h"

#include "t/unit/messages.h"
#include "t/unit/unit.h"

#include <errno.h>
#include <stdlib.h>

#define QID_HEX "02 00000000 0700000000000000 "

struct bytes {
    uint8_t data[512];
    size_t length;
};

static void append_hex(struct bytes *bytes, const char *hex)
{
    for (; *(hex += strspn(hex, " ")); hex += 2)
        bytes->data[bytes->length++] = (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
}

static void set_size(struct bytes *bytes, size_t size)
{
    bytes->data[0] = (uint8_t)size;
    bytes->data[1] = (uint8_t)(size >> 8);
}

/* With the tag 0xabcd. */
static struct bytes message_bytes(uint8_t type, const char *body)
{
    struct bytes bytes = {{0, 0, 0, 0, type, 0xcd, 0xab}, 7};

    append_hex(&bytes, body);
    set_size(&bytes, bytes.length);
    return bytes;
}

static struct p9_message message_of(const struct example *example)
{
    struct p9_message message = example->message;

    message.type = example->type;
    message.tag = 0xabcd;
    return message;
}

static void expect_encoding(const char *name, const struct p9_message *message,
                            enum p9_placement placement, const struct bytes *expected)
{
    size_t apart = placement == P9_SEPARATE ? message->payload.count : 0;
    size_t head = expected->length - apart;
    uint8_t buffer[sizeof expected->data];
    struct p9_frame frame;

    ck_assert_msg(p9_encoded_size(message, placement) == head, "size of %s", name);
    ck_assert_int_eq(p9_encode(&frame, message, placement, buffer, head - 1), -EMSGSIZE);
    ck_assert_int_eq(p9_encode(&frame, message, placement, buffer, head), 0);
    ck_assert(frame.head.iov_base == buffer && frame.head.iov_len == head);
    ck_assert_uint_eq(frame.payload.iov_len, apart);
    if (apart) {
        ck_assert_ptr_eq(frame.payload.iov_base, message->payload.data);
        memcpy(buffer + head, frame.payload.iov_base, apart);
    }
    ck_assert_msg(memcmp(buffer, expected->data, expected->length) == 0, "bytes of %s", name);
}

/* From a block of just that size, so that ASan sees a read past it. */
static int decode_prefix(const struct bytes *bytes, size_t length)
{
    struct p9_message message;
    uint8_t *exact = malloc(length ? length : 1);

    memcpy(exact, bytes->data, length);
    int error = p9_decode(&message, exact, length);
    free(exact);
    return error;
}

START_TEST(every_type_has_an_example)
{
    int known = 0;

    for (unsigned type = 0; type <= UINT8_MAX; type++)
        known += p9_type_name((uint8_t)type) != NULL;
    ck_assert_int_eq(known, example_count);
    for (const struct example *at = examples; at < examples + example_count; at++) {
        ck_assert(at == examples || at[-1].type < at->type);
        ck_assert_str_eq(p9_type_name(at->type), at->name);
        ck_assert_int_eq(p9_type_has_fid(at->type), at->message.fid != 0);
    }
}

START_TEST(messages_encode_to_the_specified_bytes)
{
    for (const struct example *at = examples; at < examples + example_count; at++) {
        struct p9_message message = message_of(at);
        struct bytes bytes = message_bytes(at->type, at->body);
        expect_encoding(at->name, &message, P9_INLINE, &bytes);
        expect_encoding(at->name, &message, P9_SEPARATE, &bytes);
    }
}

/* With the encoder known to be right, only the example's fields encode to its bytes. */
START_TEST(messages_decode_from_the_specified_bytes)
{
    for (const struct example *at = examples; at < examples + example_count; at++) {
        struct bytes bytes = message_bytes(at->type, at->body);
        struct p9_message message;
        memset(&message, 0x55, sizeof message);
        ck_assert_msg(p9_decode(&message, bytes.data, bytes.length) == 0, "%s", at->name);
        ck_assert_uint_eq(message.fid, at->message.fid ? at->message.fid : P9_NOFID);
        expect_encoding(at->name, &message, P9_INLINE, &bytes);
    }
}

START_TEST(every_truncation_is_an_error)
{
    for (const struct example *at = examples; at < examples + example_count; at++) {
        struct bytes bytes = message_bytes(at->type, at->body);
        for (size_t length = 0; length < bytes.length; length++) {
            set_size(&bytes, bytes.length);
            ck_assert_msg(decode_prefix(&bytes, length) == -EBADMSG, "%s[%zu]", at->name, length);
            /* Also when the size agrees, but for the Tfsync that some clients send. */
            int expected = at->type == P9_TFSYNC && length == 11 ? 0 : -EBADMSG;
            set_size(&bytes, length);
            ck_assert_msg(decode_prefix(&bytes, length) == expected, "%s[%zu]", at->name, length);
        }
    }
}

START_TEST(a_byte_too_many_is_an_error)
{
    for (const struct example *at = examples; at < examples + example_count; at++) {
        struct bytes bytes = message_bytes(at->type, at->body);
        ck_assert_msg(decode_prefix(&bytes, bytes.length + 1) == -EBADMSG, "%s", at->name);
        set_size(&bytes, bytes.length + 1);
        ck_assert_msg(decode_prefix(&bytes, bytes.length + 1) == -EBADMSG, "%s", at->name);
    }
}

START_TEST(only_a_whole_fixed_part_with_a_payload_is_a_head)
{
    for (const struct example *at = examples; at < examples + example_count; at++) {
        struct bytes bytes = message_bytes(at->type, at->body);
        uint32_t count = at->message.payload.count;
        for (size_t length = 0; length <= bytes.length; length++) {
            struct p9_message message;
            int head = p9_decode_head(&message, bytes.data, length);
            if (count && length >= bytes.length - count) {
                ck_assert_int_eq(head, (int)(bytes.length - count));
                ck_assert(message.payload.count == count && !message.payload.data);
            } else {
                ck_assert_msg(head < 0, "%s[%zu]", at->name, length);
            }
        }
    }
}

START_TEST(counts_that_lie_are_errors)
{
    struct bytes lies[] = {
        message_bytes(P9_RREAD, "ffffffff 00"),
        message_bytes(P9_RREAD, "00000000 00"),
        message_bytes(P9_RREADLINK, "ffff 61"),
        message_bytes(P9_RWALK, "ffff " QID_HEX),
        message_bytes(P9_TCHAIN, "00000000 00000000 ffff 00000000"),
    };

    for (size_t i = 0; i < sizeof lies / sizeof *lies; i++)
        ck_assert_int_eq(decode_prefix(&lies[i], lies[i].length), -EBADMSG);
}

START_TEST(a_walk_has_at_most_16_names)
{
    struct bytes bytes = message_bytes(P9_TWALK, "01000000 02000000 0000");

    for (uint8_t count = 1; count <= 17; count++) {
        append_hex(&bytes, "0100 61");
        bytes.data[15] = count;
        set_size(&bytes, bytes.length);
        ck_assert_int_eq(decode_prefix(&bytes, bytes.length), count <= 16 ? 0 : -EBADMSG);
    }
    struct p9_message walk = {.type = P9_TWALK, .walk.count = 17};
    ck_assert_uint_eq(p9_encoded_size(&walk, P9_INLINE), 0);
}

START_TEST(an_unknown_type_keeps_its_tag)
{
    struct bytes bytes = message_bytes(124, "01000000"); /* Tstat, of older dialects */
    struct p9_message message;

    ck_assert_int_eq(p9_decode(&message, bytes.data, bytes.length), -EOPNOTSUPP);
    ck_assert(message.type == 124 && message.tag == 0xabcd);
    ck_assert_uint_eq(p9_encoded_size(&message, P9_INLINE), 0);
}

START_TEST(peek_checks_the_size)
{
    struct bytes bytes = message_bytes(P9_TCLUNK, "01000000");
    struct p9_header header;

    ck_assert_int_eq(p9_peek(&header, bytes.data, 6, 11), -EAGAIN);
    ck_assert_int_eq(p9_peek(&header, bytes.data, 7, 11), 0);
    ck_assert(header.size == 11 && header.type == 120 && header.tag == 0xabcd);
    ck_assert_int_eq(p9_peek(&header, bytes.data, 7, 10), -EMSGSIZE);
    set_size(&bytes, 6);
    ck_assert_int_eq(p9_peek(&header, bytes.data, 7, 11), -EMSGSIZE);
}

START_TEST(entries_match_the_specified_bytes)
{
    bool plus = _i;
    struct p9_entry entry = {{2, 0, 7}, 9, 10, p9_string_of("abc"), example_attributes};
    struct bytes bytes = {0};
    uint8_t buffer[256];

    append_hex(&bytes, QID_HEX "0900000000000000 0a 0300 616263");
    append_hex(&bytes, plus ? example_attributes_hex : "");
    ck_assert_uint_eq(bytes.length, P9_ENTRY_SIZE + 3U + (plus ? P9_ATTRIBUTES_SIZE : 0));
    ck_assert_uint_eq(p9_encode_entry(&entry, plus, buffer, bytes.length - 1), 0);
    ck_assert_uint_eq(p9_encode_entry(&entry, plus, buffer, bytes.length), bytes.length);
    ck_assert_mem_eq(buffer, bytes.data, bytes.length);

    struct p9_payload rest = {bytes.data, 0};
    for (; rest.count < bytes.length; rest.count++)
        ck_assert_int_eq(p9_decode_entry(&entry, plus, &rest), -EBADMSG);
    memset(&entry, 0x55, sizeof entry);
    ck_assert_int_eq(p9_decode_entry(&entry, plus, &rest), 0);
    ck_assert(rest.count == 0 && (plus || entry.attributes.valid == 0));
    ck_assert_uint_eq(p9_encode_entry(&entry, plus, buffer, sizeof buffer), bytes.length);
    ck_assert_mem_eq(buffer, bytes.data, bytes.length);
}

START_TEST(changes_match_the_specified_bytes)
{
    struct p9_change change = {9,
                               P9_CHANGE_DATA,
                               p9_string_of("abc"),
                               example_attributes,
                               P9_EVENT_MOVED_TO | P9_EVENT_OWN,
                               7};
    bool with_events = _i;
    struct bytes bytes = {0};
    uint8_t buffer[256];

    append_hex(&bytes, "0900000000000000 04 0300 616263");
    append_hex(&bytes, example_attributes_hex);
    append_hex(&bytes, with_events ? "4002 07000000" : "");
    ck_assert_uint_eq(p9_encode_change(&change, with_events, buffer, bytes.length - 1), 0);
    ck_assert_uint_eq(p9_encode_change(&change, with_events, buffer, sizeof buffer),
                      P9_CHANGE_SIZE + 3 + (with_events ? P9_CHANGE_EVENTS_SIZE : 0));
    ck_assert_mem_eq(buffer, bytes.data, bytes.length);

    struct p9_payload rest = {bytes.data, 0};
    for (; rest.count < bytes.length; rest.count++)
        ck_assert_int_eq(p9_decode_change(&change, with_events, &rest), -EBADMSG);
    change = (struct p9_change){0};
    ck_assert(p9_decode_change(&change, with_events, &rest) == 0 && rest.count == 0);
    ck_assert_uint_eq(p9_encode_change(&change, with_events, buffer, sizeof buffer), bytes.length);
    ck_assert_mem_eq(buffer, bytes.data, bytes.length);
}

START_TEST(steps_are_whole_messages_in_a_row)
{
    uint8_t buffer[4096];
    struct p9_payload rest = {buffer, 0};
    struct p9_message step;

    for (int i = 0; i < example_count; i++) {
        step = message_of(&examples[i]);
        rest.count +=
            (uint32_t)p9_encode_step(&step, buffer + rest.count, sizeof buffer - rest.count);
    }
    rest.count--;
    for (int i = 0; i < example_count - 1; i++) {
        struct bytes bytes = message_bytes(examples[i].type, examples[i].body);
        ck_assert_int_eq(p9_decode_step(&step, &rest), 0);
        expect_encoding(examples[i].name, &step, P9_INLINE, &bytes);
    }
    ck_assert_int_eq(p9_decode_step(&step, &rest), -EBADMSG);
}

START_TEST(a_description_is_one_line_cut_to_fit)
{
    static const char line[] = "Twalk tag=1 fid=2 newfid=3 name=\"a\\x0a\\x22b\"";
    struct p9_message walk = {P9_TWALK, 1, 2, .walk = {3, 1, {p9_string_of("a\n\"b")}}};
    char text[64];

    for (size_t size = 1; size <= sizeof line; size++) {
        memset(text, '?', sizeof text);
        p9_describe(&walk, text, size);
        ck_assert(strlen(text) == size - 1 && memcmp(text, line, size - 1) == 0);
        ck_assert(text[size] == '?');
    }
    p9_describe(&(struct p9_message){.type = P9_RLERROR, .ecode = 2}, text, sizeof text);
    ck_assert_str_eq(text, "Rlerror tag=0 ecode=2 (ENOENT)");
}

void unit_add_tests(TCase *tests)
{
    tcase_add_test(tests, every_type_has_an_example);
    tcase_add_test(tests, messages_encode_to_the_specified_bytes);
    tcase_add_test(tests, messages_decode_from_the_specified_bytes);
    tcase_add_test(tests, every_truncation_is_an_error);
    tcase_add_test(tests, a_byte_too_many_is_an_error);
    tcase_add_test(tests, only_a_whole_fixed_part_with_a_payload_is_a_head);
    tcase_add_test(tests, counts_that_lie_are_errors);
    tcase_add_test(tests, a_walk_has_at_most_16_names);
    tcase_add_test(tests, an_unknown_type_keeps_its_tag);
    tcase_add_test(tests, peek_checks_the_size);
    tcase_add_loop_test(tests, entries_match_the_specified_bytes, 0, 2);
    tcase_add_loop_test(tests, changes_match_the_specified_bytes, 0, 2);
    tcase_add_test(tests, steps_are_whole_messages_in_a_row);
    tcase_add_test(tests, a_description_is_one_line_cut_to_fit);
}
