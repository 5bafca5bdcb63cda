#include "client/verify/coherence/visibility.h"

#include "common/base.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_SIZE = 100,
    NEW_SIZE = 200,
    NEW_MODE = 0755,       /* no new file has an x bit */
    NEW_MTIME = 999999998, /* in 2001; even, for file systems that keep two seconds */
};

struct question {
    const struct probe *probe;
    enum visibility what;
};

static bool make_change(struct probe *probe, enum visibility what)
{
    static const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = NEW_MTIME}};
    const struct side *writer = probe->writer;
    int directory = writer->directory;

    switch (what) {
    case VISIBLE_RENAME:
        return probe_call(probe, writer, "rename",
                          renameat(directory, probe->name, directory, probe->other_name));
    case VISIBLE_REMOVAL:
        return probe_call(probe, writer, "remove", unlinkat(directory, probe->name, 0));
    case VISIBLE_SIZE:
        probe_renew(probe, 0, NEW_SIZE);
        return probe_write(probe, writer, probe->name, 0, 0, NEW_SIZE);
    case VISIBLE_MODE:
        return probe_call(probe, writer, "chmod", fchmodat(directory, probe->name, NEW_MODE, 0));
    case VISIBLE_MTIME:
        return probe_call(probe, writer, "set the time of",
                          utimensat(directory, probe->name, times, 0));
    default:
        return probe_write(probe, writer, probe->other_name, O_CREAT | O_EXCL, 0, 0);
    }
}

static int is_listed(int directory, const char *name)
{
    struct dirent **entries;
    int count = scandirat(directory, ".", &entries, NULL, NULL), listed = 0;

    if (count < 0)
        return -errno;
    for (int i = 0; i < count; i++) {
        listed |= strcmp(entries[i]->d_name, name) == 0;
        free(entries[i]);
    }
    free(entries);
    return listed;
}

static int is_gone(int directory, const char *name)
{
    int exists = probe_exists(directory, name);

    return exists < 0 ? exists : !exists;
}

static int is_renamed(int directory, const char *from, const char *to)
{
    /* Both are always asked, so that the reader has both old answers in its cache. */
    int gone = is_gone(directory, from), exists = probe_exists(directory, to);

    return MIN(gone, exists);
}

static int has_new_attribute(int directory, const char *name, enum visibility what)
{
    struct stat status;

    if (fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return -errno;
    if (what == VISIBLE_SIZE)
        return status.st_size == NEW_SIZE;
    if (what == VISIBLE_MODE)
        return (status.st_mode & ACCESSPERMS) == NEW_MODE;
    return status.st_mtime == NEW_MTIME;
}

static int shows(const void *context)
{
    const struct question *question = context;
    const struct probe *probe = question->probe;
    int directory = probe->reader->directory;

    switch (question->what) {
    case VISIBLE_NAME:
        return probe_exists(directory, probe->other_name);
    case VISIBLE_LISTING:
        return is_listed(directory, probe->other_name);
    case VISIBLE_RENAME:
        return is_renamed(directory, probe->name, probe->other_name);
    case VISIBLE_REMOVAL:
        return is_gone(directory, probe->name);
    default:
        return has_new_attribute(directory, probe->name, question->what);
    }
}

bool visibility_measure(struct probe *probe, enum visibility what)
{
    struct question question = {probe, what};

    if (!probe_start_file(probe, FIRST_SIZE))
        return false;
    /* Asked first, to put the old answer in the reader's cache. */
    int before = shows(&question);
    if (!probe_succeeded(probe, probe->reader, "look at", MIN(before, 0)) ||
        !make_change(probe, what))
        return false;
    uint64_t changed = clock_now();
    int result = probe_await(probe, probe->patience, shows, &question);
    if (result == 0)
        tally_count(&probe->tally, changed, 0);
    return probe_awaited(probe, probe->reader, result, "invisible", "the change does not show");
}
