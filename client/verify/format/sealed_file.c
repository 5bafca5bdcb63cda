#include "client/verify/format/sealed_file.h"

#include "client/verify/format/stamp.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define TRAILER "end %08" PRIx32 "\n"

static int write_durably(const char *path, const char *text, size_t length)
{
    if (unlink(path) != 0 && errno != ENOENT)
        return -errno;
    FILE *output = fopen(path, "wxe");
    if (!output)
        return -errno;
    fwrite(text, 1, length, output);
    fprintf(output, TRAILER, stamp_crc(text, length));
    int error = fflush(output) != 0 || ferror(output) ? -errno : 0;
    if (!error)
        error = fsync(fileno(output)) != 0 ? -errno : 0;
    if (fclose(output) != 0 && !error)
        error = -errno;
    return error;
}

int sealed_file_replace(const char *path, const char *text, size_t length)
{
    char other[PATH_MAX];

    if ((size_t)snprintf(other, sizeof other, "%s.new", path) >= sizeof other)
        return -ENAMETOOLONG;
    int error = write_durably(other, text, length);
    if (!error)
        error = rename(other, path) != 0 ? -errno : 0;
    if (error) {
        unlink(other);
        return error;
    }
    snprintf(other, sizeof other, "%.*s.", (int)(basename(path) - path), path);
    int directory = open(other, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory < 0)
        return -errno;
    /* EINVAL: this file system cannot sync a directory. */
    error = fsync(directory) != 0 && errno != EINVAL ? -errno : 0;
    close(directory);
    return error;
}

bool sealed_file_is_intact(const char *bytes, size_t length)
{
    char trailer[SEALED_FILE_TRAILER_SIZE + 1];

    if (length <= SEALED_FILE_TRAILER_SIZE)
        return false;
    length -= SEALED_FILE_TRAILER_SIZE;
    snprintf(trailer, sizeof trailer, TRAILER, stamp_crc(bytes, length));
    return memcmp(bytes + length, trailer, SEALED_FILE_TRAILER_SIZE) == 0 &&
           bytes[length - 1] == '\n' && !memchr(bytes, '\0', length);
}

int sealed_file_append(const char *path, const char *text, size_t length)
{
    int fd = open(path, O_WRONLY | O_APPEND | O_DSYNC | O_CLOEXEC);

    if (fd < 0)
        return -errno;
    ssize_t written = write(fd, text, length);
    int error = written < 0 ? -errno : 0;
    if (close(fd) != 0 && !error)
        error = -errno;
    return !error && (size_t)written < length ? -ENOSPC : error;
}

size_t sealed_file_length(const char *bytes, size_t length)
{
    const char *newline = memmem(bytes, length, "\nend ", strlen("\nend "));
    size_t end = newline ? (size_t)(newline + 1 - bytes) + SEALED_FILE_TRAILER_SIZE : 0;

    return end <= length ? end : 0;
}
