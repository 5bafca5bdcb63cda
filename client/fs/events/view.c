#include "client/fs/events/view.h"

#include <stdlib.h>

enum {
    MOST_IDLE_VIEWS = 4096, /* each waits for a report, which is seldom more than a trip away */
};

_Static_assert(offsetof(struct name_view, name) ==
                   offsetof(struct name_view, directory_key) + sizeof(uint64_t),
               "the directory and the name form one key");

struct name_view *view_find(const struct replay *replay, const struct inode *directory,
                            const char *name)
{
    struct {
        uint64_t directory_key;
        char name[P9_NAME_MAX];
    } key;
    size_t length = strnlen(name, sizeof key.name);

    key.directory_key = directory->key;
    memcpy(key.name, name, length);
    struct table_entry *entry = table_find(&replay->views, &key, sizeof(uint64_t) + length);
    return entry ? CONTAINER_OF(entry, struct name_view, entry) : NULL;
}

void view_set(struct name_view *view, struct inode *occupant)
{
    if (view->occupant)
        LIST_REMOVE(view, occupant_link);
    view->occupant = occupant;
    if (occupant)
        LIST_INSERT_HEAD(&occupant->views, view, occupant_link);
}

static struct inode *cached_occupant(const struct replay *replay, struct inode *directory,
                                     const char *name)
{
    const struct dentry *dentry = dentry_find(&replay->fs->cache, directory, name);

    return dentry ? dentry->inode : NULL;
}

static void free_view(struct replay *replay, struct name_view *view)
{
    view_set(view, NULL);
    table_remove(&replay->views, &view->entry);
    free(view);
}

static void end_idleness(struct replay *replay, struct name_view *view)
{
    TAILQ_REMOVE(&replay->idle_views, view, idle_link);
    replay->idle_view_count--;
}

static void trim_idle(struct replay *replay, size_t count)
{
    while (replay->idle_view_count > count) {
        struct name_view *oldest = TAILQ_FIRST(&replay->idle_views);
        end_idleness(replay, oldest); // NOLINT(clang-analyzer-unix.Malloc): it unlinks
        free_view(replay, oldest);
    }
}

struct name_view *view_get(struct replay *replay, struct inode *directory, const char *name)
{
    struct name_view *view = view_find(replay, directory, name);
    size_t length = strlen(name);

    if (view) {
        if (view->pending == 0)
            end_idleness(replay, view);
        view->pending++;
        return view;
    }
    view = malloc(sizeof *view + length + 1);
    if (!view)
        return NULL;
    *view = (struct name_view){.pending = 1, .directory_key = directory->key};
    memcpy(view->name, name, length + 1);
    if (table_add(&replay->views, &view->entry, &view->directory_key, sizeof(uint64_t) + length)) {
        free(view);
        return NULL;
    }
    view_set(view, cached_occupant(replay, directory, name));
    return view;
}

static void put_and_keep(struct replay *replay, struct name_view *view)
{
    view->pending--;
    if (view->pending > 0)
        return;
    TAILQ_INSERT_TAIL(&replay->idle_views, view, idle_link);
    replay->idle_view_count++;
    trim_idle(replay, MOST_IDLE_VIEWS);
}

void view_put(struct replay *replay, struct inode *directory, struct name_view *view)
{
    if (!view)
        return;
    if (view->pending > 1 || view->awaits_own_report ||
        (view->occupant && view->occupant != cached_occupant(replay, directory, view->name)))
        put_and_keep(replay, view);
    else
        free_view(replay, view);
}

/* Only where a report is sure to follow. */
static struct name_view *get_if_watched(struct replay *replay, struct inode *directory,
                                        const char *name)
{
    if (!fs_raises_events(replay->fs) || cache_watch_state(directory) != WATCH_ACTIVE)
        return NULL;
    return view_get(replay, directory, name);
}

void view_keep(struct replay *replay, const struct dentry *dentry)
{
    struct name_view *view = get_if_watched(replay, dentry->parent, dentry->name);

    if (!view)
        return;
    view->lost_dentries++;
    put_and_keep(replay, view);
}

void view_note_own_change(struct replay *replay, struct inode *directory, const char *name)
{
    struct name_view *view = get_if_watched(replay, directory, name);

    if (!view)
        return;
    view->awaits_own_report = true;
    put_and_keep(replay, view);
}

void view_forget_inode(struct inode *inode)
{
    while (!LIST_EMPTY(&inode->views))
        view_set(LIST_FIRST(&inode->views), NULL);
}

void view_drop_idle(struct replay *replay)
{
    trim_idle(replay, 0);
}
