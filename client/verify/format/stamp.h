/* The headers in the data that say where and when it was written. A file is cut into intervals
 * (--verify_interval) of 512-byte sectors. Each interval starts with a stamp, and each further
 * sector with a shorter tag. ninepin-verify(1) specifies their bytes.
 *
 * Any thread; the data is borrowed for a call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The limits of the formats, which jobs and state files share: where the last interval may end, and
 * how long one may be. */
#define STAMP_MAX_EXTENT (UINT64_C(1) << 60)
#define STAMP_MAX_INTERVAL (1U << 30)

enum {
    STAMP_SECTOR = 512,
    STAMP_SIZE = 48,
    STAMP_TAG_SIZE = 24,
};

struct stamp {
    uint64_t run;  /* the invocation that wrote it; later runs have higher numbers */
    uint64_t file; /* from stamp_file_id */
    uint64_t offset;
    uint64_t generation; /* the pass that wrote it, from 1 */
    uint32_t pattern;    /* pattern.id */
    uint32_t interval;   /* its length in bytes */
};

/* What a tag keeps of a stamp, with the offset of its own sector. */
struct stamp_tag {
    uint64_t offset;
    uint32_t writer; /* a digest of the run and the path */
    uint32_t name;
    uint32_t generation;
};

/* CRC32C. */
uint32_t stamp_crc(const void *bytes, size_t length);

uint64_t stamp_new_run(void);
uint64_t stamp_file_id(const char *path);

/* The half of a file's id that depends only on the last part of its path, and so is the same
 * through a mount and on the server. */
static inline uint32_t stamp_name(uint64_t file)
{
    return (uint32_t)(file >> 32);
}

struct stamp_tag stamp_tag_of(const struct stamp *stamp);

/* Stamps and tags whole intervals, the first of which is `first`. Leaves the other bytes alone. */
void stamp_apply(uint8_t *data, size_t length, const struct stamp *first);

/* Each returns whether the sector starts with an undamaged stamp or tag. */
bool stamp_decode(struct stamp *stamp, const uint8_t *sector);
bool stamp_decode_tag(struct stamp_tag *tag, const uint8_t *sector);

/* The generation that an interval claims, without a look at its checksum. */
uint64_t stamp_peek_generation(const uint8_t *interval);

/* The size of the stamp or tag in the sector that starts `at` bytes into an interval. */
static inline size_t stamp_size_at(size_t at)
{
    return at ? STAMP_TAG_SIZE : STAMP_SIZE;
}
