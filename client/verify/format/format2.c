#include "client/verify/format/format2.h"

#include "client/verify/base/mix.h"
#include "common/base.h"

#define MAGIC UINT32_C(0x0256504e) /* "NPV", and version 2 */

/* The words of a stamp and of a tag. */
enum {
    STAMP_MAGIC,
    STAMP_SEAL,
    STAMP_RUN,
    STAMP_FILE,
    STAMP_OFFSET,
    STAMP_GENERATION,
};
enum {
    TAG_SEAL,
    TAG_OWNER,
    TAG_OFFSET,
    TAG_GENERATION,
};

typedef uint64_t word_pair __attribute__((vector_size(16)));

enum {
    CHUNK_PAIRS = 8,
    CHUNK_SIZE = CHUNK_PAIRS * sizeof(word_pair),
};

void format2_make_table(uint8_t table[FORMAT2_TABLE_SIZE])
{
    for (size_t word = 0; word < FORMAT2_TABLE_SIZE / 8; word++)
        stamp_store(table, word, mix(0, word));
}

/* mix is one-to-one in each argument, so a change in any one field changes the seal. */
static uint64_t seal_of(uint64_t owner, uint64_t offset, uint64_t generation)
{
    return mix(mix(owner, offset), generation);
}

/* Takes the place of a tag's owner in the seal of a stamp, which has more fields to cover. */
static uint64_t digest_of(const struct stamp *stamp)
{
    return mix(mix(stamp->run, stamp->file), stamp->interval);
}

static void store_masked(uint8_t *sector, size_t word, uint64_t seal, uint64_t value)
{
    stamp_store(sector, word, value ^ mix(seal, word));
}

static uint64_t load_masked(const uint8_t *sector, size_t word, uint64_t seal)
{
    return stamp_load(sector, word) ^ mix(seal, word);
}

/* Loads a whole chunk before it stores any of it. With loads and stores in turn, it ran at a third
 * of the speed on an AMD EPYC. */
static inline void copy_chunk(const uint8_t *source, word_pair key, uint8_t *destination)
{
    word_pair pairs[CHUNK_PAIRS];

#pragma GCC unroll 8
    for (size_t i = 0; i < CHUNK_PAIRS; i++) {
        memcpy(&pairs[i], source + i * sizeof key, sizeof key);
        pairs[i] ^= key;
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < CHUNK_PAIRS; i++)
        memcpy(destination + i * sizeof key, &pairs[i], sizeof key);
}

static void fill_body(const uint8_t *table, uint64_t seal, uint8_t *sector, size_t length)
{
    const uint8_t *source = table + 8 * (seal >> (64 - FORMAT2_PLACE_BITS));
    word_pair key = {htole64(seal), htole64(seal)};
    size_t at = 0;

    for (; at + CHUNK_SIZE <= length; at += CHUNK_SIZE)
        copy_chunk(source + at, key, sector + at);
    for (; at < length; at++)
        sector[at] = source[at] ^ (uint8_t)(seal >> at % 8 * 8);
}

static void store_stamp(uint8_t *sector, uint64_t seal, const struct stamp *stamp)
{
    stamp_store(sector, STAMP_MAGIC, stamp_join(MAGIC, stamp->interval));
    stamp_store(sector, STAMP_SEAL, seal);
    store_masked(sector, STAMP_RUN, seal, stamp->run);
    store_masked(sector, STAMP_FILE, seal, stamp->file);
    store_masked(sector, STAMP_OFFSET, seal, stamp->offset);
    store_masked(sector, STAMP_GENERATION, seal, stamp->generation);
}

static void store_tag(uint8_t *sector, uint64_t seal, uint64_t owner, const struct stamp *stamp)
{
    stamp_store(sector, TAG_SEAL, seal);
    store_masked(sector, TAG_OWNER, seal, owner);
    store_masked(sector, TAG_OFFSET, seal, stamp->offset);
    store_masked(sector, TAG_GENERATION, seal, stamp->generation);
}

void format2_fill(const uint8_t *table, const struct stamp *first, size_t at, uint8_t *data,
                  size_t length)
{
    struct stamp stamp = *first;
    struct stamp_tag tag = stamp_tag_of(&stamp);
    uint64_t owner = stamp_join(tag.writer, tag.name), digest = digest_of(&stamp);

    while (length > 0) {
        size_t size = MIN(length, stamp_sector_length(stamp.interval, at));
        uint64_t seal = seal_of(at ? owner : digest, stamp.offset, stamp.generation);
        fill_body(table, seal, data, size);
        if (size >= STAMP_SIZE && at == 0)
            store_stamp(data, seal, &stamp);
        else if (size >= STAMP_SIZE)
            store_tag(data, seal, owner, &stamp);
        at = at + size == stamp.interval ? 0 : at + size;
        stamp.offset += size;
        data += size;
        length -= size;
    }
}

bool format2_decode_stamp(struct stamp *stamp, const uint8_t *sector)
{
    uint64_t magic = stamp_load(sector, STAMP_MAGIC), seal = stamp_load(sector, STAMP_SEAL);

    if ((uint32_t)magic != MAGIC)
        return false;
    *stamp = (struct stamp){.run = load_masked(sector, STAMP_RUN, seal),
                            .file = load_masked(sector, STAMP_FILE, seal),
                            .offset = load_masked(sector, STAMP_OFFSET, seal),
                            .generation = load_masked(sector, STAMP_GENERATION, seal),
                            .interval = (uint32_t)(magic >> 32),
                            .format = STAMP_FORMAT_2};
    return seal == seal_of(digest_of(stamp), stamp->offset, stamp->generation);
}

bool format2_decode_tag(struct stamp_tag *tag, const uint8_t *sector)
{
    uint64_t seal = stamp_load(sector, TAG_SEAL), owner = load_masked(sector, TAG_OWNER, seal);

    *tag = (struct stamp_tag){.offset = load_masked(sector, TAG_OFFSET, seal),
                              .writer = (uint32_t)owner,
                              .name = (uint32_t)(owner >> 32),
                              .generation = load_masked(sector, TAG_GENERATION, seal),
                              .format = STAMP_FORMAT_2};
    return seal == seal_of(owner, tag->offset, tag->generation);
}

uint64_t format2_peek_generation(const uint8_t *interval)
{
    return load_masked(interval, STAMP_GENERATION, stamp_load(interval, STAMP_SEAL));
}
