#include "client/verify/format/stamp.h"

#include "common/base.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC UINT32_C(0x0156504e) /* "NPV", and version 1 */

/* A stamp and a tag are arrays of little-endian 64-bit words. These are the indexes. */
enum {
    STAMP_FORMAT,
    STAMP_RUN,
    STAMP_FILE,
    STAMP_OFFSET,
    STAMP_GENERATION,
    STAMP_CHECK
};
enum {
    TAG_OFFSET,
    TAG_OWNER,
    TAG_CHECK
};
enum {
    CHECKED_SIZE = STAMP_SIZE - 4
};

static void store(uint8_t *sector, size_t word, uint64_t value)
{
    value = htole64(value);
    memcpy(sector + 8 * word, &value, sizeof value);
}

static uint64_t load(const uint8_t *sector, size_t word)
{
    uint64_t value;

    memcpy(&value, sector + 8 * word, sizeof value);
    return le64toh(value);
}

static uint64_t join(uint32_t low, uint32_t high)
{
    return (uint64_t)high << 32 | low;
}

uint32_t stamp_crc(const void *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;

    for (size_t at = 0, step; at < length; at += step) {
        step = MIN(length - at, 1024 * MIB);
        crc = crc32_iscsi((uint8_t *)unconst(bytes) + at, (int)step, crc);
    }
    return ~crc;
}

uint64_t stamp_new_run(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t milliseconds = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / MILLISECOND;
    /* The nanoseconds keep runs that start in the same millisecond distinct and in order. */
    return milliseconds << 20 | (uint64_t)now.tv_nsec % MILLISECOND;
}

uint64_t stamp_file_id(const char *path)
{
    const char *name = basename(path);

    return join(stamp_crc(path, strlen(path)), stamp_crc(name, strlen(name)));
}

struct stamp_tag stamp_tag_of(const struct stamp *stamp)
{
    uint32_t run = (uint32_t)(stamp->run * UINT64_C(0x9e3779b97f4a7c15) >> 32);

    return (struct stamp_tag){stamp->offset, run ^ (uint32_t)stamp->file, stamp_name(stamp->file),
                              (uint32_t)stamp->generation};
}

/* A sum with odd factors changes whenever one field does, and costs far less than a CRC. */
static uint32_t tag_check(const struct stamp_tag *tag)
{
    return MAGIC + (uint32_t)tag->offset * 0x9e3779b1U +
           (uint32_t)(tag->offset >> 32) * 0x85ebca77U + tag->writer * 0xc2b2ae3dU +
           tag->name * 0x27d4eb2fU + tag->generation * 0x165667b1U;
}

void stamp_apply(uint8_t *data, size_t length, const struct stamp *first)
{
    const struct stamp stamp = *first; /* a copy cannot alias the data, so it stays in registers */
    struct stamp_tag tag = stamp_tag_of(&stamp);

    for (size_t at = 0; at < length; at += stamp.interval) {
        uint8_t *interval = data + at;
        store(interval, STAMP_FORMAT, join(MAGIC, stamp.interval));
        store(interval, STAMP_RUN, stamp.run);
        store(interval, STAMP_FILE, stamp.file);
        store(interval, STAMP_OFFSET, stamp.offset + at);
        store(interval, STAMP_GENERATION, stamp.generation);
        store(interval, STAMP_CHECK, stamp.pattern);
        for (size_t sector = STAMP_SECTOR; sector < stamp.interval; sector += STAMP_SECTOR) {
            tag.offset = stamp.offset + at + sector;
            store(interval + sector, TAG_OFFSET, tag.offset);
            store(interval + sector, TAG_OWNER, join(tag.writer, tag.name));
            store(interval + sector, TAG_CHECK, join(tag.generation, tag_check(&tag)));
        }
        store(interval, STAMP_CHECK, join(stamp.pattern, stamp_crc(interval, CHECKED_SIZE)));
    }
}

bool stamp_decode(struct stamp *stamp, const uint8_t *sector)
{
    uint64_t format = load(sector, STAMP_FORMAT), check = load(sector, STAMP_CHECK);

    if ((uint32_t)format != MAGIC || check >> 32 != stamp_crc(sector, CHECKED_SIZE))
        return false;
    *stamp = (struct stamp){
        load(sector, STAMP_RUN),        load(sector, STAMP_FILE), load(sector, STAMP_OFFSET),
        load(sector, STAMP_GENERATION), (uint32_t)check,          (uint32_t)(format >> 32)};
    return true;
}

bool stamp_decode_tag(struct stamp_tag *tag, const uint8_t *sector)
{
    uint64_t owner = load(sector, TAG_OWNER), check = load(sector, TAG_CHECK);

    *tag = (struct stamp_tag){load(sector, TAG_OFFSET), (uint32_t)owner, (uint32_t)(owner >> 32),
                              (uint32_t)check};
    return tag->offset % STAMP_SECTOR == 0 && check >> 32 == tag_check(tag);
}

uint64_t stamp_peek_generation(const uint8_t *interval)
{
    return load(interval, STAMP_GENERATION);
}
