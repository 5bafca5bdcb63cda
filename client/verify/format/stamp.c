#include "client/verify/format/stamp.h"

#include "common/base.h"

#include <stdlib.h>
#include <string.h>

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

    return stamp_join(stamp_crc(path, strlen(path)), stamp_crc(name, strlen(name)));
}

struct stamp_tag stamp_tag_of(const struct stamp *stamp)
{
    uint32_t run = (uint32_t)(stamp->run * UINT64_C(0x9e3779b97f4a7c15) >> 32);

    return (struct stamp_tag){stamp->offset, run ^ (uint32_t)stamp->file, stamp_name(stamp->file),
                              stamp->generation, stamp->format};
}
