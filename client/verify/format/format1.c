#include "client/verify/format/format1.h"

#include "common/base.h"

#define MAGIC UINT32_C(0x0156504e) /* "NPV", and version 1 */

/* The words of a stamp and of a tag. */
enum {
    STAMP_MAGIC,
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

/* A sum with odd factors changes whenever one field does, and costs far less than a CRC. */
static uint32_t tag_check(const struct stamp_tag *tag)
{
    return MAGIC + (uint32_t)tag->offset * 0x9e3779b1U +
           (uint32_t)(tag->offset >> 32) * 0x85ebca77U + tag->writer * 0xc2b2ae3dU +
           tag->name * 0x27d4eb2fU + (uint32_t)tag->generation * 0x165667b1U;
}

void format1_stamp(const struct stamp *first, size_t at, uint8_t *data, size_t length)
{
    const struct stamp stamp = *first; /* a copy cannot alias the data, so it stays in registers */
    struct stamp_tag tag = stamp_tag_of(&stamp);
    size_t checked = at ? stamp.interval - at : 0; /* where the next stamp without a CRC is */

    if (stamp.interval < STAMP_SIZE)
        return;
    for (size_t start = 0, end; start + STAMP_SIZE <= length; start = end, at = 0) {
        uint8_t *interval = data + start;
        end = MIN(length, start + stamp.interval - at);
        if (at == 0) {
            stamp_store(interval, STAMP_MAGIC, stamp_join(MAGIC, stamp.interval));
            stamp_store(interval, STAMP_RUN, stamp.run);
            stamp_store(interval, STAMP_FILE, stamp.file);
            stamp_store(interval, STAMP_OFFSET, stamp.offset + start);
            stamp_store(interval, STAMP_GENERATION, stamp.generation);
            stamp_store(interval, STAMP_CHECK, stamp.pattern);
        }
        for (size_t sector = at ? start : start + STAMP_SECTOR; sector + STAMP_SECTOR <= end;
             sector += STAMP_SECTOR) {
            tag.offset = stamp.offset + sector;
            stamp_store(data + sector, TAG_OFFSET, tag.offset);
            stamp_store(data + sector, TAG_OWNER, stamp_join(tag.writer, tag.name));
            stamp_store(data + sector, TAG_CHECK,
                        stamp_join((uint32_t)tag.generation, tag_check(&tag)));
        }
    }
    /* In a loop of their own, so that no CRC has to wait for the stores that it reads. */
    for (; checked + STAMP_SIZE <= length; checked += stamp.interval)
        stamp_store(data + checked, STAMP_CHECK,
                    stamp_join(stamp.pattern, stamp_crc(data + checked, CHECKED_SIZE)));
}

bool format1_decode_stamp(struct stamp *stamp, const uint8_t *sector)
{
    uint64_t magic = stamp_load(sector, STAMP_MAGIC), check = stamp_load(sector, STAMP_CHECK);

    if ((uint32_t)magic != MAGIC || check >> 32 != stamp_crc(sector, CHECKED_SIZE))
        return false;
    *stamp = (struct stamp){.run = stamp_load(sector, STAMP_RUN),
                            .file = stamp_load(sector, STAMP_FILE),
                            .offset = stamp_load(sector, STAMP_OFFSET),
                            .generation = stamp_load(sector, STAMP_GENERATION),
                            .pattern = (uint32_t)check,
                            .interval = (uint32_t)(magic >> 32),
                            .format = STAMP_FORMAT_1};
    return true;
}

bool format1_decode_tag(struct stamp_tag *tag, const uint8_t *sector)
{
    uint64_t owner = stamp_load(sector, TAG_OWNER), check = stamp_load(sector, TAG_CHECK);

    *tag = (struct stamp_tag){stamp_load(sector, TAG_OFFSET), (uint32_t)owner,
                              (uint32_t)(owner >> 32), (uint32_t)check, STAMP_FORMAT_1};
    return tag->offset < STAMP_MAX_EXTENT && check >> 32 == tag_check(tag);
}

uint64_t format1_peek_generation(const uint8_t *interval)
{
    return stamp_load(interval, STAMP_GENERATION);
}
