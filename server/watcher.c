#include "server/watcher.h"

#include "common/base.h"
#include "server/host.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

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
    if (watcher->asker)
        watcher_await(watcher);
    return 0;
}

void watcher_stop(struct watcher *watcher, struct disposal *disposal, struct lane *lane)
{
    if (!watcher->readable)
        return;
    event_free(watcher->readable);
    watcher->readable = NULL;
    disposal_close(disposal, lane, watcher->fd, true); /* waits for a grace period */
}

void watcher_await(struct watcher *watcher)
{
    if (watcher->readable)
        event_add(watcher->readable, NULL);
}

/* Whether every change must pass through this kernel. */
static bool is_local(uint32_t type)
{
    static const uint32_t local[] = {
        EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,     F2FS_SUPER_MAGIC,
        TMPFS_MAGIC,      RAMFS_MAGIC,     OVERLAYFS_SUPER_MAGIC, SQUASHFS_MAGIC,
        ZFS_MAGIC,        BCACHEFS_MAGIC,  EROFS_SUPER_MAGIC_V1,
    };

    for (size_t i = 0; i < ARRAY_LENGTH(local); i++) {
        if (local[i] == type)
            return true;
    }
    return false;
}

int watcher_subscribe(int watcher_fd, int directory)
{
    const uint32_t events = IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_ATTRIB;
    struct statfs filesystem;

    if (fstatfs(directory, &filesystem) != 0)
        return -errno;
    if (!is_local((uint32_t)filesystem.f_type))
        return -EREMOTE;
    /* inotify checks for read permission, and the "." adds search permission. */
    int descriptor = inotify_add_watch(watcher_fd, host_path(directory, ".").text,
                                       events | IN_ONLYDIR | IN_EXCL_UNLINK);
    return descriptor < 0 ? -errno : descriptor;
}

struct watch *watcher_find(const struct watcher *watcher, int descriptor)
{
    struct table_entry *entry = table_find(&watcher->watches, &descriptor, sizeof descriptor);

    return entry ? CONTAINER_OF(entry, struct watch, entry) : NULL;
}

static void unlist(struct watcher *watcher, struct watch *watch)
{
    table_remove(&watcher->watches, &watch->entry);
    watch->descriptor = -1;
}

int watcher_add(struct watcher *watcher, struct watch *watch, int descriptor)
{
    struct watch *previous = watcher_find(watcher, descriptor);

    if (previous)
        unlist(watcher, previous);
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
    unlist(watcher, watch);
    watcher->endings++;
}
