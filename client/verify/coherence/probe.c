#include "client/verify/coherence/probe.h"

#include "client/verify/base/mix.h"
#include "client/verify/base/units.h"
#include "client/verify/base/whole_io.h"
#include "client/verify/files/file_data.h"
#include "common/base.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Between two looks, probe_await sleeps for a small share of the time so far, within these bounds.
 */
#define SHORTEST_SLEEP (20 * MICROSECOND)
#define LONGEST_SLEEP (10 * MILLISECOND)

enum {
    SLEEP_SHARE = 32,
    PATH_SIZE = PATH_MAX + PROBE_NAME_SIZE,
};

size_t probe_draw(struct probe *probe, size_t least, size_t most)
{
    return least + (size_t)(mix(probe->seed, probe->draws++) % (most - least + 1));
}

void probe_remember(struct probe *probe)
{
    probe->previous.length = probe->expected.length;
    memcpy(probe->previous.data, probe->expected.data, probe->expected.length);
}

const uint8_t *probe_renew(struct probe *probe, size_t offset, size_t length)
{
    struct contents *expected = &probe->expected;

    assert(offset <= expected->length && offset + length <= PROBE_MAX_FILE);
    probe_remember(probe);
    file_data_fill(expected->data + offset, length,
                   (struct file_identity){probe->run, 0, probe->versions++});
    expected->length = MAX(expected->length, offset + length);
    return expected->data + offset;
}

static const char *path_through(const struct probe *probe, const struct side *side,
                                char path[PATH_SIZE])
{
    snprintf(path, PATH_SIZE, "%s/%s", side->path, probe->name);
    return path;
}

bool probe_fault(struct probe *probe, const struct side *side, const char *kind, const char *detail)
{
    char path[PATH_SIZE];

    tally_fault(&probe->tally, path_through(probe, side, path), kind, "%s", detail);
    return false;
}

bool probe_succeeded(struct probe *probe, const struct side *side, const char *what, int error)
{
    char text[PATH_SIZE];

    if (error == -ENOENT || error == -ESTALE) {
        snprintf(text, sizeof text, "cannot %s it: %s", what, strerror(-error));
        return probe_fault(probe, side, error == -ENOENT ? "missing" : "stale", text);
    }
    if (error)
        tally_fail(&probe->tally, what, path_through(probe, side, text), error, NULL);
    return !error;
}

bool probe_call(struct probe *probe, const struct side *side, const char *what, long result)
{
    return probe_succeeded(probe, side, what, result < 0 ? -errno : 0);
}

int probe_open(struct probe *probe, const struct side *side, const char *name, int flags)
{
    int fd = openat(side->directory, name, flags | O_NOFOLLOW | O_CLOEXEC, 0666);

    probe_call(probe, side, "open", fd);
    return fd;
}

bool probe_close(struct probe *probe, const struct side *side, int fd)
{
    return fd < 0 || probe_call(probe, side, "close", close(fd));
}

bool probe_write(struct probe *probe, const struct side *side, const char *name, int flags,
                 size_t offset, size_t length)
{
    int fd = probe_open(probe, side, name, O_WRONLY | flags);

    if (fd < 0)
        return false;
    /* An append is not told where the file ends: that is what it has to find. */
    bool written = probe_succeeded(
        probe, side, "write",
        whole_write(fd, probe->expected.data + offset, length, flags & O_APPEND ? 0 : offset));
    return probe_close(probe, side, fd) && written;
}

bool probe_read_from(struct probe *probe, const struct side *side, int fd)
{
    probe->found.length = sizeof probe->found.data;
    return probe_succeeded(probe, side, "read",
                           whole_read(fd, probe->found.data, &probe->found.length));
}

bool probe_read(struct probe *probe, const struct side *side)
{
    int fd = probe_open(probe, side, probe->name, O_RDONLY);
    struct stat status;

    if (fd < 0)
        return false;
    bool good =
        probe_call(probe, side, "stat", fstat(fd, &status)) && probe_read_from(probe, side, fd);
    if (good && (uint64_t)status.st_size != probe->found.length &&
        probe->found.length <= PROBE_MAX_FILE) {
        char detail[128];
        snprintf(detail, sizeof detail,
                 "after a new open its size is %" PRId64 ", but reading gives %zu bytes",
                 (int64_t)status.st_size, probe->found.length);
        good = probe_fault(probe, side, "stale", detail);
    }
    return probe_close(probe, side, fd) && good;
}

/* Whether the first difference, at `at`, is as the file was before its last change. */
static bool is_stale_at(const struct probe *probe, size_t at)
{
    const struct contents *found = &probe->found, *previous = &probe->previous;

    if (at == found->length || at == probe->expected.length)
        return found->length == previous->length;
    return at < previous->length && found->data[at] == previous->data[at];
}

bool probe_compare(struct probe *probe, const struct side *side, const char *kind,
                   const char *after)
{
    const struct contents *expected = &probe->expected, *found = &probe->found;
    size_t common = MIN(expected->length, found->length);
    size_t at = file_data_first_difference(expected->data, found->data, common);
    char detail[256];

    probe->tally.checked_bytes += common;
    if (at == common && expected->length == found->length)
        return true;
    if (expected->length != found->length)
        snprintf(detail, sizeof detail, "after %s, it has %zu bytes, and should have %zu", after,
                 found->length, expected->length);
    else
        snprintf(detail, sizeof detail, "after %s, byte %zu is 0x%02x, and should be 0x%02x", after,
                 at, found->data[at], expected->data[at]);
    if (!kind)
        kind = is_stale_at(probe, at) ? "stale" : "corrupt";
    return probe_fault(probe, side, kind, detail);
}

int probe_await(const struct probe *probe, uint64_t patience, probe_condition_fn *condition,
                const void *context)
{
    uint64_t began = clock_now();
    int result;

    while ((result = condition(context)) == 0) {
        uint64_t waited = clock_now() - began;
        if (*probe->interrupted)
            return -EINTR;
        if (waited >= patience)
            return -ETIME;
        long duration = (long)MIN(MAX(waited / SLEEP_SHARE, SHORTEST_SLEEP), LONGEST_SLEEP);
        nanosleep(&(struct timespec){.tv_nsec = duration}, NULL);
    }
    return MIN(result, 0);
}

bool probe_awaited(struct probe *probe, const struct side *side, int result, const char *kind,
                   const char *what)
{
    char detail[256];

    if (result == -EINTR && *probe->interrupted)
        return false;
    if (result != -ETIME)
        return probe_succeeded(probe, side, "wait for", result);
    snprintf(detail, sizeof detail, "%s after %s", what, units_time((double)probe->patience).text);
    return probe_fault(probe, side, kind, detail);
}

int probe_exists(int directory, const char *name)
{
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return 1;
    return errno == ENOENT || errno == ESTALE ? 0 : -errno;
}

static int reader_has_name(const void *context)
{
    const struct probe *probe = context;

    return probe_exists(probe->reader->directory, probe->name);
}

bool probe_start_file(struct probe *probe, size_t length)
{
    snprintf(probe->name, sizeof probe->name, "f%" PRIu32, probe->files);
    snprintf(probe->other_name, sizeof probe->other_name, "g%" PRIu32, probe->files++);
    probe->tally.checked_files++;
    probe->expected.length = 0;
    probe_renew(probe, 0, length);
    if (!probe_write(probe, probe->writer, probe->name, O_CREAT | O_EXCL, 0, length))
        return false;
    int result = probe_await(probe, probe->patience, reader_has_name, probe);
    return probe_awaited(probe, probe->reader, result, "invisible", "the new name does not show") &&
           probe_read(probe, probe->reader) &&
           probe_compare(probe, probe->reader, NULL, "its creation and close elsewhere");
}

void probe_end_file(struct probe *probe)
{
    const char *names[] = {probe->name, probe->other_name};

    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (unlinkat(probe->writer->directory, names[i], 0) != 0 && errno != ENOENT)
            probe_call(probe, probe->writer, "remove", -1);
    }
}
