/* What the headers in the data say: where and when it was written. A file is cut into intervals
 * (--verify_interval), and those into sectors. Each interval starts with a stamp, and each further
 * sector with a shorter tag. contents.h writes and reads them, and ninepin-verify-formats(7)
 * specifies their bytes.
 *
 * Any thread; the data is borrowed for a call. */
#pragma once

#include "common/base.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The limits of the formats, which jobs and state files share: where the last interval may end, and
 * how long one may be. */
#define STAMP_MAX_EXTENT (UINT64_C(1) << 60)
#define STAMP_MAX_INTERVAL (1U << 30)

enum {
    STAMP_SECTOR = 512,
    STAMP_MAX_SECTOR = 2 * STAMP_SECTOR - 1, /* see stamp_sector_length */
    STAMP_SIZE = 48,
    STAMP_MIN_INTERVAL = 64, /* that can be checked */
};

enum stamp_format {
    STAMP_FORMAT_1 = 1, /* one pattern everywhere: for --verify_pattern */
    STAMP_FORMAT_2,     /* other bytes in every sector */
};

struct stamp {
    uint64_t run;  /* the invocation that wrote it; later runs have higher numbers */
    uint64_t file; /* from stamp_file_id */
    uint64_t offset;
    uint64_t generation; /* the pass that wrote it, from 1 */
    uint32_t pattern;    /* pattern.id; format 2 has no use for it */
    uint32_t interval;   /* its length in bytes */
    enum stamp_format format;
};

/* What a tag keeps of a stamp, with the offset of its own sector. */
struct stamp_tag {
    uint64_t offset;
    uint32_t writer; /* a digest of the run and the path */
    uint32_t name;
    uint64_t generation; /* a tag of format 1 stores only the low half */
    enum stamp_format format;
};

/* CRC32C. Inline, so that the loop folds away for each stamp of format 1. */
static inline uint32_t stamp_crc(const void *bytes, size_t length)
{
    uint32_t crc = UINT32_MAX;

    for (size_t at = 0, step; at < length; at += step) {
        step = MIN(length - at, 1024 * MIB);
        crc = crc32_iscsi((uint8_t *)unconst(bytes) + at, (int)step, crc);
    }
    return ~crc;
}

uint64_t stamp_new_run(void);
uint64_t stamp_file_id(const char *path);

/* The half of a file's id that depends only on the last part of its path, and so is the same
 * through a mount and on the server. */
static inline uint32_t stamp_name(uint64_t file)
{
    return (uint32_t)(file >> 32);
}

struct stamp_tag stamp_tag_of(const struct stamp *stamp);

/* The length of the sector that starts `at` bytes into an interval. If the interval is no multiple
 * of 512, its last sector takes the odd bytes too, so that each has room for a tag. */
static inline size_t stamp_sector_length(size_t interval, size_t at)
{
    return interval - at <= STAMP_MAX_SECTOR ? interval - at : STAMP_SECTOR;
}

/* For the formats, whose stamps and tags are arrays of little-endian 64-bit words. */

static inline void stamp_store(uint8_t *sector, size_t word, uint64_t value)
{
    value = htole64(value);
    memcpy(sector + 8 * word, &value, sizeof value);
}

static inline uint64_t stamp_load(const uint8_t *sector, size_t word)
{
    uint64_t value;

    memcpy(&value, sector + 8 * word, sizeof value);
    return le64toh(value);
}

static inline uint64_t stamp_join(uint32_t low, uint32_t high)
{
    return (uint64_t)high << 32 | low;
}
