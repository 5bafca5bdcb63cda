#include "client/verify/engine/probe.h"

#include "client/verify/format/contents.h"

#include <stdalign.h>

enum probe_result probe_page(struct engine *engine, const struct engine_file *file, uint64_t offset,
                             struct stamp_tag *tag)
{
    alignas(PROBE_SIZE) uint8_t page[PROBE_SIZE] = {0};
    size_t start = (size_t)(offset % PROBE_SIZE);
    struct engine_io io = {
        .file = file, .direction = DIRECTION_READ, .range = {offset - start, page, sizeof page}};
    struct stamp stamp;

    while (io.range.offset < file->size) {
        engine->ops->submit(engine, &io);
        engine_reap(engine, true);
        if (io.result < 0)
            return PROBE_FAILED;
        if (io_range_advance(&io.range, (size_t)io.result, false) != IO_SHORT)
            break;
    }
    if (page[0] == 0 && memcmp(page, page + 1, sizeof page - 1) == 0)
        return PROBE_ZEROS;
    /* Byte by byte, since an interval may have any length. */
    for (size_t at = start; at + STAMP_SIZE <= sizeof page; at++) {
        if (contents_decode_stamp(&stamp, page + at)) {
            *tag = stamp_tag_of(&stamp);
            return PROBE_STAMPED;
        }
        if (contents_decode_tag(tag, page + at))
            return PROBE_STAMPED;
    }
    return PROBE_FOREIGN;
}
