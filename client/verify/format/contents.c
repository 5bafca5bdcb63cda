#include "client/verify/format/contents.h"

#include "client/verify/format/format1.h"
#include "client/verify/format/format2.h"
#include "common/base.h"

void contents_fill(const struct pattern *pattern, const struct stamp *first, size_t at,
                   uint8_t *data, size_t length)
{
    if (first->format == STAMP_FORMAT_1) {
        for (size_t done = 0, from = at, step; done < length; done += step, from = 0) {
            step = MIN(length - done, pattern->interval - from);
            memcpy(data + done, pattern->bytes + from, step);
        }
    }
    contents_refresh(pattern, first, at, data, length);
}

void contents_refresh(const struct pattern *pattern, const struct stamp *first, size_t at,
                      uint8_t *data, size_t length)
{
    if (first->format == STAMP_FORMAT_1)
        format1_stamp(first, at, data, length);
    else
        format2_fill(pattern->table, first, at, data, length);
}

bool contents_decode_stamp(struct stamp *stamp, const uint8_t *sector)
{
    return format2_decode_stamp(stamp, sector) || format1_decode_stamp(stamp, sector);
}

bool contents_decode_tag(struct stamp_tag *tag, const uint8_t *sector)
{
    return format2_decode_tag(tag, sector) || format1_decode_tag(tag, sector);
}

uint64_t contents_peek_generation(enum stamp_format format, const uint8_t *interval)
{
    return format == STAMP_FORMAT_1 ? format1_peek_generation(interval)
                                    : format2_peek_generation(interval);
}

size_t contents_header_size(enum stamp_format format, size_t at)
{
    if (at == 0)
        return STAMP_SIZE;
    return format == STAMP_FORMAT_1 ? FORMAT1_TAG_SIZE : FORMAT2_TAG_SIZE;
}
