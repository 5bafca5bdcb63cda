#include "server/quota/defaults.h"

#include "common/base.h"

#include <unistd.h>

enum {
    CONNECTIONS = 4096 + 256, /* of which one peer's share is 4096 */
};

void defaults_fill_in(struct limits *limits, size_t descriptors, size_t own_descriptors)
{
    const uint64_t totals[RESOURCE_KINDS] = {
        [RESOURCE_CONNECTIONS] = CONNECTIONS,
        [RESOURCE_DESCRIPTORS] = descriptors - MIN(own_descriptors, descriptors / 2),
        [RESOURCE_MEMORY] = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize() / 2,
    };

    /* Whoever sets --max-connections alone expects to be able to make that many. */
    if (limits->peer[RESOURCE_CONNECTIONS] == 0)
        limits->peer[RESOURCE_CONNECTIONS] = limits->total[RESOURCE_CONNECTIONS];
    for (size_t i = 0; i < RESOURCE_KINDS; i++) {
        if (limits->total[i] == 0)
            limits->total[i] = totals[i];
    }
    /* An open file takes two descriptors, its own and its node's, so this lets one connection have
     * half of them. */
    if (limits->open_files == 0)
        limits->open_files = descriptors / 4;
}
