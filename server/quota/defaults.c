#include "server/quota/defaults.h"

#include "common/base.h"
#include "common/value.h"

#include <string.h>
#include <unistd.h>

enum {
    CONNECTIONS = 4096 + 256, /* of which one peer's share is 4096 */
};

/* Returns INT32_MAX, the most that Linux allows, if the file is missing, or holds no number. */
static uint64_t read_limit(const char *path)
{
    FILE *file = fopen(path, "re");
    char text[32] = "";
    uint64_t limit;

    if (!file)
        return INT32_MAX;
    if (fgets(text, sizeof text, file))
        text[strcspn(text, "\n")] = '\0';
    fclose(file);
    return value_parse_number(text, INT32_MAX, &limit) == 0 ? limit : INT32_MAX;
}

/* The kernel counts inotify for each user, and for each user namespace. A quarter is left for the
 * other programs of the server's user. */
static uint64_t inotify_share(const char *host_path, const char *namespace_path)
{
    uint64_t on_host = read_limit(host_path);
    uint64_t in_namespace = read_limit(namespace_path);
    uint64_t limit = MIN(on_host, in_namespace);

    return limit - limit / 4;
}

void defaults_fill_in(struct limits *limits, size_t descriptors, size_t own_descriptors)
{
    const uint64_t totals[RESOURCE_KINDS] = {
        [RESOURCE_CONNECTIONS] = CONNECTIONS,
        [RESOURCE_DESCRIPTORS] = descriptors - MIN(own_descriptors, descriptors / 2),
        [RESOURCE_MEMORY] = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize() / 2,
        [RESOURCE_WATCHES] = inotify_share("/proc/sys/fs/inotify/max_user_watches",
                                           "/proc/sys/user/max_inotify_watches"),
        [RESOURCE_INSTANCES] = inotify_share("/proc/sys/fs/inotify/max_user_instances",
                                             "/proc/sys/user/max_inotify_instances"),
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
