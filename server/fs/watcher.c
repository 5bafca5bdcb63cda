#include "server/fs/watcher.h"

#include "common/base.h"
#include "proto/codec.h"
#include "proto/convert.h"
#include "server/fs/hostfs.h"

#include <errno.h>
#include <limits.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

#define READ_SIZE (16 * KIB)
#define LARGEST_EVENT (sizeof(struct inotify_event) + NAME_MAX + 1)
#define MOST_READ_AHEAD (8 * MIB)
/* Between reads that no Tchanges waits for, so that the kernel merges a busy file's events. */
#define READ_AHEAD_PAUSE (4 * MILLISECOND)

enum {
    READS_PER_TURN = 8, /* at most 8192 events, or about a millisecond */
};

enum watcher_field {
    WATCHER_FD = 1,
    WATCHER_HAS_EVENTS = 2,
    WATCHER_CHANGES = 3,
    WATCHER_REPORTED = 4,
    WATCHER_READ_POSITION = 5,
    WATCHER_DRAIN_END = 6,
    WATCHER_LOST_CHANGES = 7,
};

static const struct {
    uint32_t mask;
    uint8_t what;
    uint16_t events;
} event_kinds[] = {
    {IN_CREATE, P9_CHANGE_NAME, P9_EVENT_CREATE},
    {IN_DELETE, P9_CHANGE_NAME, P9_EVENT_DELETE},
    {IN_MOVED_FROM, P9_CHANGE_NAME, P9_EVENT_MOVED_FROM},
    {IN_MOVED_TO, P9_CHANGE_NAME, P9_EVENT_MOVED_TO},
    {IN_ATTRIB, P9_CHANGE_ATTRIBUTES, P9_EVENT_ATTRIB},
    /* Renaming a directory moves its ctime, and its parent may not be watched. */
    {IN_MOVE_SELF, P9_CHANGE_ATTRIBUTES, 0},
    {IN_MODIFY, P9_CHANGE_DATA | P9_CHANGE_ATTRIBUTES, P9_EVENT_MODIFY},
    {IN_CLOSE_WRITE, P9_CHANGE_CLOSE_WRITE, P9_EVENT_CLOSE_WRITE},
    {IN_IGNORED, P9_CHANGE_UNWATCHED, 0},
    {IN_Q_OVERFLOW, P9_CHANGE_OVERFLOW, 0},
    {IN_ISDIR, 0, P9_EVENT_IS_DIRECTORY},
};

/* Returns whether it is the session's own. */
static bool queue_event(struct watcher *watcher, const struct inotify_event *event)
{
    const char *name = event->len ? event->name : "";
    size_t length = strlen(name);
    struct change change = {.move = event->cookie, .wd = event->wd};

    for (size_t i = 0; i < ARRAY_LENGTH(event_kinds); i++) {
        if (event->mask & event_kinds[i].mask) {
            change.what |= event_kinds[i].what;
            change.events |= event_kinds[i].events;
        }
    }
    if (change.what == 0) /* IN_UNMOUNT, which IN_IGNORED follows */
        return false;
    if (length <= P9_NAME_MAX) {
        memcpy(change.name, name, length + 1);
        if (watcher->ops->is_own(watcher, &change))
            change.events |= P9_EVENT_OWN;
        if (change_queue_add(&watcher->changes, &change, watcher->read_position) == 0)
            return change.events & P9_EVENT_OWN;
    }
    watcher->lost_changes = true;
    if (event->mask & IN_IGNORED)
        watcher->ended_watches++;
    return false;
}

/* Returns false if that emptied the kernel's queue. */
static bool read_events(struct watcher *watcher)
{
    _Alignas(struct inotify_event) char events[READ_SIZE];
    ssize_t length = read(watcher->fd, events, sizeof events);

    for (ssize_t at = 0; at < length;) {
        const struct inotify_event *event = (const void *)(events + at);
        size_t size = sizeof *event + event->len;
        watcher->own_run = queue_event(watcher, event) ? watcher->own_run + size : 0;
        watcher->read_position += size;
        at += (ssize_t)size;
    }
    return length > (ssize_t)(sizeof events - LARGEST_EVENT);
}

static bool may_read_ahead(const struct watcher *watcher)
{
    return watcher->changes.has_events && watcher->changes.wire_size < MOST_READ_AHEAD;
}

/* Returns whether there was anything. */
static bool read_ahead(struct watcher *watcher)
{
    uint64_t start = watcher->read_position;
    bool more = true;

    for (int reads = 0; more && reads < READS_PER_TURN && may_read_ahead(watcher); reads++)
        more = read_events(watcher);
    return watcher->read_position > start;
}

static void set_timer(struct watcher *watcher)
{
    struct timeval pause = clock_timeval(READ_AHEAD_PAUSE);

    evtimer_add(watcher->timer, &pause);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
    struct watcher *watcher = context;

    (void)fd, (void)what;
    if (read_ahead(watcher))
        set_timer(watcher);
    else if (may_read_ahead(watcher))
        event_add(watcher->readable, NULL);
    watcher->ops->on_changes(watcher);
}

static void free_events(struct watcher *watcher)
{
    if (watcher->readable)
        event_free(watcher->readable);
    if (watcher->timer)
        event_free(watcher->timer);
    watcher->readable = watcher->timer = NULL;
}

/* Takes the inotify descriptor. */
static int start_with(struct watcher *watcher, int fd, struct event_base *base,
                      const struct watcher_ops *ops)
{
    watcher->fd = fd;
    watcher->readable = event_new(base, watcher->fd, EV_READ, on_ready, watcher);
    watcher->timer = evtimer_new(base, on_ready, watcher);
    if (!watcher->readable || !watcher->timer) {
        free_events(watcher);
        close(watcher->fd);
        return -ENOMEM;
    }
    watcher->ops = ops;
    change_queue_init(&watcher->changes, watcher->changes.has_events);
    watcher_await(watcher); /* a Tchanges may be waiting already */
    return 0;
}

int watcher_start(struct watcher *watcher, struct event_base *base, const struct watcher_ops *ops)
{
    if (watcher->readable)
        return 0;
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return fd < 0 ? -errno : start_with(watcher, fd, base, ops);
}

void watcher_set_events(struct watcher *watcher, bool has_events)
{
    if (has_events == watcher->changes.has_events)
        return;
    if (watcher->changes.count > 0)
        watcher_report_overflow(watcher);
    change_queue_clear(&watcher->changes);
    change_queue_init(&watcher->changes, has_events);
}

void watcher_stop(struct watcher *watcher, struct deferred_close *closes, struct work_queue *queue)
{
    if (!watcher->readable)
        return;
    free_events(watcher);
    change_queue_clear(&watcher->changes);
    /* Closing an inotify descriptor waits for an SRCU grace period in the kernel. */
    deferred_close_fd(closes, queue, watcher->fd, true);
}

void watcher_await(struct watcher *watcher)
{
    if (!watcher->readable)
        return;
    event_add(watcher->readable, NULL);
    if (watcher->changes.count > 0) /* half of a rename is waiting for the other */
        set_timer(watcher);
}

void watcher_catch_up(struct watcher *watcher)
{
    if (watcher->readable && read_ahead(watcher))
        event_active(watcher->timer, EV_TIMEOUT, 0);
}

bool watcher_drain(struct watcher *watcher, size_t room)
{
    bool more = watcher->readable;

    for (int reads = 0; more && watcher->changes.wire_size < room; reads++) {
        if (reads == READS_PER_TURN) {
            /* The end is fixed once, or a writer that never pauses would keep the reply back. */
            if (watcher->drain_end == 0)
                watcher->drain_end = watcher_end_position(watcher);
            if (watcher->read_position < watcher->drain_end)
                return false;
            break;
        }
        more = read_events(watcher);
    }
    watcher->drain_end = 0;
    return true;
}

size_t watcher_change_count(const struct watcher *watcher)
{
    return watcher->changes.count + watcher->lost_changes;
}

bool watcher_take(struct watcher *watcher, size_t *room, struct change *change)
{
    size_t size = change_queue_record_size(&watcher->changes);

    if (!watcher->lost_changes || *room < size)
        return change_queue_take(&watcher->changes, room, change);
    watcher->lost_changes = false;
    *change = (struct change){.what = P9_CHANGE_OVERFLOW, .wd = -1};
    *room -= size;
    return true;
}

void watcher_mark_reported(struct watcher *watcher)
{
    watcher->reported = change_queue_oldest(&watcher->changes, watcher->read_position);
}

uint64_t watcher_end_position(const struct watcher *watcher)
{
    int queued = 0;

    if (watcher->readable)
        ioctl(watcher->fd, FIONREAD, &queued);
    return watcher->read_position + (uint64_t)queued;
}

uint64_t watcher_end_of_others(const struct watcher *watcher)
{
    uint64_t end = watcher_end_position(watcher);

    return end > watcher->read_position ? end : end - watcher->own_run;
}

void watcher_report_overflow(struct watcher *watcher)
{
    if (!watcher->readable)
        return;
    watcher->lost_changes = true;
    event_active(watcher->readable, EV_READ, 0);
}

int watcher_subscribe(int watcher_fd, int directory, bool with_close_write)
{
    uint32_t mask = IN_CREATE | IN_DELETE | IN_MOVE | IN_MOVE_SELF | IN_MODIFY | IN_ATTRIB |
                    IN_ONLYDIR | IN_EXCL_UNLINK;
    struct statfs filesystem;

    if (with_close_write)
        mask |= IN_CLOSE_WRITE;
    if (fstatfs(directory, &filesystem) != 0)
        return -errno;
    if (!p9_filesystem_is_local((uint32_t)filesystem.f_type))
        return -EREMOTE;
    /* inotify checks for read permission, and the "." adds search permission. */
    int wd = inotify_add_watch(watcher_fd, hostfs_path(directory, ".").text, mask);
    return wd < 0 ? -errno : wd;
}

struct watch *watcher_find(const struct watcher *watcher, int wd)
{
    struct table_entry *entry = table_find(&watcher->watches, &wd, sizeof wd);

    return entry ? CONTAINER_OF(entry, struct watch, entry) : NULL;
}

static void unhash(struct watcher *watcher, struct watch *watch)
{
    table_remove(&watcher->watches, &watch->entry);
    watch->wd = -1;
}

int watcher_add(struct watcher *watcher, struct watch *watch, int wd)
{
    struct watch *previous = watcher_find(watcher, wd);

    if (previous && previous->mount_id != watch->mount_id)
        return -EBUSY;
    if (previous)
        unhash(watcher, previous);
    watch->wd = wd;
    int error = table_add(&watcher->watches, &watch->entry, &watch->wd, sizeof wd);
    if (error) {
        watcher_end(watcher, watch);
        watch->wd = -1;
    }
    return error;
}

void watcher_remove(struct watcher *watcher, struct watch *watch)
{
    if (watch->wd < 0)
        return;
    watcher_end(watcher, watch);
    unhash(watcher, watch);
    watcher->ended_watches++;
}

void watcher_end(const struct watcher *watcher, const struct watch *watch)
{
    if (!watcher->is_foreign)
        inotify_rm_watch(watcher->fd, watch->wd);
}

void watcher_save(struct state *state, unsigned field, const struct watcher *watcher)
{
    size_t start = state_begin(state, field);

    state_put_fd(state, WATCHER_FD, watcher->readable ? watcher->fd : -1);
    state_put(state, WATCHER_HAS_EVENTS, watcher->changes.has_events);
    change_queue_save(state, WATCHER_CHANGES, &watcher->changes);
    state_put(state, WATCHER_REPORTED, watcher->reported);
    state_put(state, WATCHER_READ_POSITION, watcher->read_position);
    state_put(state, WATCHER_DRAIN_END, watcher->drain_end);
    state_put(state, WATCHER_LOST_CHANGES, watcher->lost_changes);
    state_end(state, start);
}

void watcher_restore(const struct record *parent, unsigned field, struct watcher *watcher,
                     struct event_base *base, const struct watcher_ops *ops)
{
    struct record saved;

    record_open(&saved, parent, field);
    change_queue_init(&watcher->changes, record_get(&saved, WATCHER_HAS_EVENTS));
    int fd = record_take_fd(&saved, WATCHER_FD);
    if (fd < 0)
        return;
    state_fail(saved.state, start_with(watcher, fd, base, ops));
    change_queue_restore(&saved, WATCHER_CHANGES, &watcher->changes);
    watcher->reported = record_get(&saved, WATCHER_REPORTED);
    watcher->read_position = record_get(&saved, WATCHER_READ_POSITION);
    watcher->drain_end = record_get(&saved, WATCHER_DRAIN_END);
    watcher->lost_changes = record_get(&saved, WATCHER_LOST_CHANGES);
}
