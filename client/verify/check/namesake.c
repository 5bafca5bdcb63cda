#include "client/verify/check/namesake.h"

#include "client/verify/format/contents.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MAX_LEVELS = 3,      /* of directories above the file */
    MAX_ENTRIES = 65536, /* in each */
};

/* Tries other names for the part of `path` from `start` up to `end`. */
static bool try_names(const char *path, int start, int end, uint64_t file, char found[PATH_MAX])
{
    const struct dirent *entry;
    bool matched = false;

    snprintf(found, PATH_MAX, "%.*s.", start, path);
    DIR *directory = opendir(found);
    if (!directory)
        return false;
    for (int i = 0; !matched && i < MAX_ENTRIES && (entry = readdir(directory)); i++) {
        matched = entry->d_type != DT_REG &&
                  snprintf(found, PATH_MAX, "%.*s%s%s", start, path, entry->d_name, path + end) <
                      PATH_MAX &&
                  stamp_file_id(found) == file;
    }
    closedir(directory);
    return matched;
}

static bool find_path(const char *path, uint64_t file, char found[PATH_MAX])
{
    int end = (int)(basename(path) - path) - 1;

    for (int level = 0; level < MAX_LEVELS && end > 0; level++) {
        int start = end;
        while (start > 0 && path[start - 1] != '/')
            start--;
        if (try_names(path, start, end, file, found))
            return true;
        end = start - 1;
    }
    return false;
}

static bool read_stamp(const char *path, uint64_t offset, struct stamp *stamp)
{
    uint8_t bytes[STAMP_SIZE];
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    if (fd < 0)
        return false;
    ssize_t length = pread(fd, bytes, sizeof bytes, (off_t)offset);
    close(fd);
    return length == sizeof bytes && contents_decode_stamp(stamp, bytes);
}

char *namesake_find_swapped(const char *path, const struct stamp *stamp)
{
    char other[PATH_MAX], third[PATH_MAX];
    struct stamp held;

    if (!find_path(path, stamp->file, other) || !read_stamp(other, stamp->offset, &held) ||
        held.file == stamp->file)
        return NULL;
    /* This finds `path` itself after a swap, and a third path after a longer rotation. */
    return find_path(other, held.file, third) ? strdup(other) : NULL;
}
