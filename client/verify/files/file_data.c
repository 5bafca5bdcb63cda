#include "client/verify/files/file_data.h"

#include "client/verify/base/mix.h"
#include "common/base.h"

#include <endian.h>
#include <string.h>

enum {
    WORD = sizeof(uint64_t),
    HEADER_WORDS = 3,
};

void file_data_fill(uint8_t *data, size_t length, struct file_identity identity)
{
    uint64_t first = ((uint64_t)identity.clone << 32 | identity.index) ^ mix(identity.run, 0);
    uint64_t key = mix(identity.run, first);
    uint64_t header[] = {htole64(first), htole64(identity.run ^ mix(first, 0))};
    size_t at = MIN(length, sizeof header);

    memcpy(data, header, at);
    for (; at + WORD <= length; at += WORD) {
        uint64_t word = htole64(mix(key, at / WORD));
        memcpy(data + at, &word, WORD);
    }
    uint64_t last = htole64(mix(key, at / WORD));
    memcpy(data + at, &last, length - at);
}

bool file_data_identify(const uint8_t *data, size_t length, struct file_identity *identity)
{
    uint64_t words[HEADER_WORDS];
    uint8_t expected[sizeof words];

    if (length < sizeof words)
        return false;
    memcpy(words, data, sizeof words);
    uint64_t first = le64toh(words[0]), run = le64toh(words[1]) ^ mix(first, 0);
    uint64_t number = first ^ mix(run, 0);
    *identity = (struct file_identity){run, (uint32_t)(number >> 32), (uint32_t)number};
    file_data_fill(expected, sizeof expected, *identity);
    return memcmp(expected, data, sizeof expected) == 0;
}

size_t file_data_first_difference(const uint8_t *one, const uint8_t *other, size_t length)
{
    size_t at = 0;

    if (memcmp(one, other, length) == 0)
        return length;
    while (one[at] == other[at])
        at++;
    return at;
}
