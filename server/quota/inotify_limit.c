#include "server/quota/inotify_limit.h"

#include "common/base.h"
#include "common/value.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int open_sysctl(const char *prefix, const char *kind)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/sys/%s%s", prefix, kind);
    return open(path, O_RDONLY | O_CLOEXEC);
}

void inotify_limit_open(struct inotify_limit *limit, const char *kind)
{
    limit->fds[0] = open_sysctl("fs/inotify/max_user_", kind);
    limit->fds[1] = open_sysctl("user/max_inotify_", kind);
    inotify_limit_refresh(limit);
}

void inotify_limit_refresh(struct inotify_limit *limit)
{
    uint64_t least = INT32_MAX; /* the most that Linux allows */

    for (size_t i = 0; i < ARRAY_LENGTH(limit->fds); i++) {
        char text[32] = "";
        uint64_t value;
        if (pread(limit->fds[i], text, sizeof text - 1, 0) < 0)
            continue;
        text[strcspn(text, "\n")] = '\0';
        if (value_parse_number(text, INT32_MAX, &value) == 0)
            least = MIN(least, value);
    }
    limit->share = least - least / 4;
}

void inotify_limit_close(struct inotify_limit *limit)
{
    for (size_t i = 0; i < ARRAY_LENGTH(limit->fds); i++) {
        if (limit->fds[i] >= 0)
            close(limit->fds[i]);
    }
}
