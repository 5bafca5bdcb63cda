#include "server/fs/watcher.h"

#include "common/base.h"
#include "proto/convert.h"
#include "server/fs/hostfs.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#include <unistd.h>

int watcher_start(struct watcher *watcher, struct event_base *base, event_callback_fn wake)
{
    if (watcher->readable)
        return 0;
    watcher->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (watcher->fd < 0)
        return -errno;
    watcher->readable = event_new(base, watcher->fd, EV_READ, wake, watcher);
    if (!watcher->readable) {
        close(watcher->fd);
        return -ENOMEM;
    }
    if (watcher->waiter)
        watcher_await(watcher);
    return 0;
}

void watcher_stop(struct watcher *watcher, struct deferred_close *closes,
                  struct work_queue *work_queue)
{
    if (!watcher->readable)
        return;
    event_free(watcher->readable);
    watcher->readable = NULL;
    deferred_close_fd(closes, work_queue, watcher->fd, true); /* waits for a grace period */
}

void watcher_await(struct watcher *watcher)
{
    if (watcher->readable)
        event_add(watcher->readable, NULL);
}

ssize_t watcher_take(struct watcher *watcher, void *events, size_t size)
{
    const struct inotify_event overflow = {.wd = -1, .mask = IN_Q_OVERFLOW};

    if (watcher->overflowed) {
        watcher->overflowed = false;
        memcpy(events, &overflow, sizeof overflow);
        return sizeof overflow;
    }
    ssize_t length = read(watcher->fd, events, size);
    watcher->taken += (uint64_t)MAX(length, 0);
    return length;
}

uint64_t watcher_end_of_queue(const struct watcher *watcher)
{
    int queued = 0;

    if (watcher->readable)
        ioctl(watcher->fd, FIONREAD, &queued);
    return watcher->taken + (uint64_t)queued;
}

void watcher_report_overflow(struct watcher *watcher)
{
    if (!watcher->readable)
        return;
    watcher->overflowed = true;
    event_active(watcher->readable, EV_READ, 0);
}

int watcher_subscribe(int watcher_fd, int directory)
{
    const uint32_t events = IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ATTRIB;
    struct statfs filesystem;

    if (fstatfs(directory, &filesystem) != 0)
        return -errno;
    if (!p9_filesystem_is_local((uint32_t)filesystem.f_type))
        return -EREMOTE;
    /* inotify checks for read permission, and the "." adds search permission. */
    int descriptor = inotify_add_watch(watcher_fd, hostfs_path(directory, ".").text,
                                       events | IN_ONLYDIR | IN_EXCL_UNLINK);
    return descriptor < 0 ? -errno : descriptor;
}

struct watch *watcher_find(const struct watcher *watcher, int descriptor)
{
    struct table_entry *entry = table_find(&watcher->watches, &descriptor, sizeof descriptor);

    return entry ? CONTAINER_OF(entry, struct watch, entry) : NULL;
}

static void unhash(struct watcher *watcher, struct watch *watch)
{
    table_remove(&watcher->watches, &watch->entry);
    watch->descriptor = -1;
}

int watcher_add(struct watcher *watcher, struct watch *watch, int descriptor)
{
    struct watch *previous = watcher_find(watcher, descriptor);

    if (previous && previous->mount != watch->mount)
        return -EBUSY;
    if (previous)
        unhash(watcher, previous);
    watch->descriptor = descriptor;
    int error = table_add(&watcher->watches, &watch->entry, &watch->descriptor, sizeof descriptor);
    if (error) {
        inotify_rm_watch(watcher->fd, descriptor);
        watch->descriptor = -1;
    }
    return error;
}

void watcher_remove(struct watcher *watcher, struct watch *watch)
{
    if (watch->descriptor < 0)
        return;
    inotify_rm_watch(watcher->fd, watch->descriptor);
    unhash(watcher, watch);
    watcher->endings++;
}
