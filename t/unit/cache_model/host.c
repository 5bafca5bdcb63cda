/* The host's files, inotify, and the server's part in watches. */
#include "t/unit/cache_model/model.h"

const char *const model_names[NAMES] = {"a", "b", "c"};

void host_init(struct host *host, bool has_unwatchable_directory)
{
    host->file_count = DIRECTORIES;
    for (int directory = 0; directory < DIRECTORIES; directory++) {
        host->can_watch[directory] = directory < DIRECTORIES - 1 || !has_unwatchable_directory;
        for (int name = 0; name < NAMES; name++)
            host->entries[directory][name] = NO_FILE;
    }
}

struct p9_attributes host_attributes(const struct host *host, int file)
{
    const struct host_file *found = &host->files[file];
    bool is_directory = file < DIRECTORIES;

    return (struct p9_attributes){.valid = P9_GETATTR_BASIC | P9_GETATTR_SETTLED,
                                  .qid.path = (uint64_t)file,
                                  .mode = (is_directory ? S_IFDIR : S_IFREG) |
                                          (uint32_t)(found->mode_version & ACCESSPERMS),
                                  .nlink = is_directory ? 2 : found->links,
                                  .mtime.seconds = found->data_version,
                                  .ctime.seconds = found->ctime};
}

static void queue_event(struct host *host, int directory, int name, uint8_t what)
{
    REQUIRE(host->event_count < BACKLOG);
    host->events[host->event_count++] = (struct host_event){directory, name, what};
}

static void raise_event(struct host *host, int directory, int name, uint8_t what)
{
    if (host->is_watched[directory])
        queue_event(host, directory, name, what);
}

static void set_entry(struct host *host, int directory, int name, int file)
{
    int old = host->entries[directory][name];

    if (old != NO_FILE) {
        host->files[old].links--;
        host->files[old].ctime++;
    }
    if (file != NO_FILE) {
        host->files[file].links++;
        host->files[file].ctime++;
    }
    host->entries[directory][name] = file;
    raise_event(host, directory, name, P9_CHANGE_NAME);
}

bool host_create(struct host *host, int directory, int name)
{
    if (host->entries[directory][name] != NO_FILE || host->file_count == FILES)
        return false;
    set_entry(host, directory, name, host->file_count++);
    return true;
}

/* A link that is gone again before the server has looked at it cannot be traced to its file. So
 * the server looks at once. */
bool host_link(struct host *host, int directory, int name, int new_name)
{
    if (host->entries[directory][name] == NO_FILE || host->entries[directory][new_name] != NO_FILE)
        return false;
    set_entry(host, directory, new_name, host->entries[directory][name]);
    while (host->event_count > 0)
        host_report(host);
    return true;
}

bool host_unlink(struct host *host, int directory, int name)
{
    if (host->entries[directory][name] == NO_FILE)
        return false;
    set_entry(host, directory, name, NO_FILE);
    return true;
}

/* A file's links stay in one directory, since a change through one in another is not announced. */
bool host_rename(struct host *host, int directory, int name, int new_directory, int new_name)
{
    int file = host->entries[directory][name];

    if (file == NO_FILE || host->entries[new_directory][new_name] == file ||
        (directory != new_directory && host->files[file].links > 1))
        return false;
    set_entry(host, directory, name, NO_FILE);
    set_entry(host, new_directory, new_name, file);
    return true;
}

static bool announce(struct host *host, int file, uint8_t what)
{
    if (file < DIRECTORIES) {
        raise_event(host, file, NO_FILE, what);
        return true;
    }
    for (int place = 0; place < DIRECTORIES * NAMES; place++) {
        if (host->entries[place / NAMES][place % NAMES] == file) {
            raise_event(host, place / NAMES, place % NAMES, what);
            return true;
        }
    }
    return false;
}

bool host_change(struct host *host, int file, uint64_t *version)
{
    bool is_data = version == &host->files[file].data_version;

    if (!announce(host, file, P9_CHANGE_ATTRIBUTES | (is_data ? P9_CHANGE_DATA : 0)))
        return false;
    ++*version;
    host->files[file].ctime++;
    return true;
}

static void discard_events(struct host *host, int directory)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < host->event_count; i++) {
        if (host->events[i].directory != directory || host->events[i].what == P9_CHANGE_OVERFLOW)
            host->events[kept++] = host->events[i];
    }
    host->event_count = kept;
}

/* A second Twatch replaces the first, whose events are lost. */
bool host_watch(struct host *host, int directory)
{
    if (host->is_watched[directory])
        discard_events(host, directory);
    host->is_watched[directory] = host->can_watch[directory];
    return host->is_watched[directory];
}

void host_end_watch(struct host *host, int directory)
{
    raise_event(host, directory, NO_FILE, P9_CHANGE_UNWATCHED);
    host->is_watched[directory] = false;
}

void host_overflow(struct host *host)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < host->event_count; i++) {
        if (host->events[i].what == P9_CHANGE_UNWATCHED)
            host->events[kept++] = host->events[i];
    }
    host->event_count = kept;
    queue_event(host, 0, NO_FILE, P9_CHANGE_OVERFLOW);
}

void host_disconnect(struct host *host)
{
    host->event_count = host->report_count = 0;
    memset(host->is_watched, 0, sizeof host->is_watched);
}

void host_report(struct host *host)
{
    if (host->event_count == 0)
        return;
    struct host_event event = host->events[0];
    memmove(host->events, host->events + 1, --host->event_count * sizeof event);
    int file = event.name == NO_FILE ? event.directory : host->entries[event.directory][event.name];
    struct p9_change report = {.cookie = (uint64_t)event.directory, .what = event.what};
    if (event.name != NO_FILE)
        report.name = p9_string_of(model_names[event.name]);
    if (file == NO_FILE)
        report.what |= P9_CHANGE_ABSENT;
    else
        report.attributes = host_attributes(host, file);
    REQUIRE(host->report_count < BACKLOG);
    host->reports[host->report_count++] = report;
}
