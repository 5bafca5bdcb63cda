#include "client/verify/coherence/close_to_open.h"

#include "common/base.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* So many new bytes never equal the old by chance. */
    SMALLEST_CHANGE = 16,
    SMALLEST_FILE = 4 * SMALLEST_CHANGE,
    LARGEST_APPEND = 10000,
};

/* A client may fetch all of a small file with its open, and trust its cache only beyond that. A
 * large one is longer than any one message. */
static bool start_file(struct probe *probe)
{
    size_t most = probe_draw(probe, 0, 1) ? 8 * KIB : 256 * KIB;

    if (probe->large)
        return probe_start_file(probe, probe_draw(probe, 1280 * KIB, 1536 * KIB));
    return probe_start_file(probe, probe_draw(probe, SMALLEST_FILE, most));
}

static bool expect(struct probe *probe, const struct side *side, const char *kind,
                   const char *after)
{
    return probe_read(probe, side) && probe_compare(probe, side, kind, after);
}

bool check_create(struct probe *probe)
{
    return start_file(probe);
}

/* From anywhere into the last eighth. */
static bool overwrite(struct probe *probe)
{
    size_t size = probe->expected.length, end = probe_draw(probe, size - size / 8, size);
    size_t offset = probe_draw(probe, 0, end - SMALLEST_CHANGE), length = end - offset;

    probe_renew(probe, offset, length);
    return probe_write(probe, probe->writer, probe->name, 0, offset, length);
}

/* As cp -p and rsync --inplace may. Then only the ctime tells a cache that it is out of date. */
static bool overwrite_keeping_mtime(struct probe *probe)
{
    const struct side *writer = probe->writer;
    struct stat before;

    /* An open asks the server, so this is the time that the reader has. */
    int fd = probe_open(probe, probe->reader, probe->name, O_RDONLY);
    bool good = fd >= 0 && probe_call(probe, probe->reader, "stat", fstat(fd, &before));
    if (!probe_close(probe, probe->reader, fd) || !good || !overwrite(probe))
        return false;
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, before.st_mtim};
    return probe_call(probe, writer, "set the time of",
                      utimensat(writer->directory, probe->name, times, 0));
}

bool check_overwrite(struct probe *probe)
{
    return start_file(probe) && overwrite(probe) &&
           expect(probe, probe->reader, NULL, "a write and close elsewhere") &&
           overwrite_keeping_mtime(probe) &&
           expect(probe, probe->reader, NULL, "a write elsewhere that put the old mtime back");
}

static bool append(struct probe *probe, const struct side *side)
{
    size_t offset = probe->expected.length;
    size_t length = probe_draw(probe, SMALLEST_CHANGE, LARGEST_APPEND);

    probe_renew(probe, offset, length);
    return probe_write(probe, side, probe->name, O_APPEND, offset, length);
}

bool check_append(struct probe *probe)
{
    if (!start_file(probe) || !append(probe, probe->writer) ||
        !expect(probe, probe->reader, NULL, "an append and close elsewhere"))
        return false;
    /* This time the reader appends with the old size in its cache. */
    return append(probe, probe->writer) && append(probe, probe->reader) &&
           expect(probe, probe->writer, "lost_append", "an append through each side") &&
           expect(probe, probe->reader, "lost_append", "an append through each side");
}

static bool resize(struct probe *probe, size_t length)
{
    struct contents *expected = &probe->expected;
    int fd = probe_open(probe, probe->writer, probe->name, O_WRONLY);

    if (fd < 0)
        return false;
    if (length > expected->length)
        memset(expected->data + expected->length, 0, length - expected->length);
    expected->length = length;
    bool resized = probe_call(probe, probe->writer, "truncate", ftruncate(fd, (off_t)length));
    return probe_close(probe, probe->writer, fd) && resized;
}

bool check_truncate(struct probe *probe)
{
    if (!start_file(probe))
        return false;
    size_t length = probe->expected.length;
    size_t shorter = probe_draw(probe, SMALLEST_CHANGE, length - SMALLEST_CHANGE);
    /* Back to the size that the reader knows, with zeros where its cache has data. */
    probe_remember(probe);
    if (!resize(probe, shorter) || !resize(probe, length) ||
        !expect(probe, probe->reader, NULL, "it was cut and extended elsewhere"))
        return false;
    probe_remember(probe);
    return resize(probe, probe_draw(probe, 0, shorter)) &&
           expect(probe, probe->reader, NULL, "a truncation elsewhere");
}

bool check_rename(struct probe *probe)
{
    const struct side *writer = probe->writer;

    if (!start_file(probe))
        return false;
    size_t length = probe->expected.length;
    probe_renew(probe, 0, length);
    return probe_write(probe, writer, probe->other_name, O_CREAT | O_EXCL, 0, length) &&
           probe_call(
               probe, writer, "rename",
               renameat(writer->directory, probe->other_name, writer->directory, probe->name)) &&
           expect(probe, probe->reader, NULL, "a rename over it elsewhere");
}
