#include "common/abbreviation.h"

#include <assert.h>
#include <string.h>

void abbreviations_append(struct option *options, const struct abbreviation *abbreviations,
                          size_t count)
{
    struct option *end = options;

    while (end->name)
        end++;
    for (size_t i = 0; i < count; i++) {
        const struct option *meant = options;
        while (meant < end && strcmp(meant->name, abbreviations[i].name) != 0)
            meant++;
        assert(meant < end);
        end[i] = *meant;
        end[i].name = abbreviations[i].start;
    }
}
