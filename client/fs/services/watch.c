#include "client/fs/services/watch.h"

#include "client/fs/cache/cache.h"
#include "client/fs/services/fid_lookup.h"
#include "proto/codec.h"
#include "proto/convert.h"

#include <errno.h>

/* Between batches, so that the server can merge the changes of a busy file. */
#define PACE (8 * MILLISECOND)
#define REFUSAL_LIFETIME (10 * SECOND)
#define BATCH_SIZE (64 * KIB)

static bool is_wanted(const struct mount *mount)
{
    return mount->options->cache == CACHE_AUTO && mount_has_dialect(mount);
}

void watch_add_step(struct request *request, struct inode *directory, const struct fid *fid)
{
    if (!is_wanted(request->mount) || directory->watch == WATCH_VOUCHED ||
        (directory->watch == WATCH_REFUSED &&
         request->arrived < directory->watch_asked + REFUSAL_LIFETIME))
        return;
    request->watching = inode_hold(directory);
    request_step(request, P9_TWATCH, fid)->cookie = directory->key;
}

void watch_note_reply(struct request *request)
{
    const struct p9_message *reply = request_reply(request, P9_TWATCH);
    struct inode *directory = request->watching;

    if (!reply || (reply->vouched && directory->watch == WATCH_VOUCHED))
        return;
    cache_distrust(request->mount, directory);
    /* The end of this very watch may have been reported before its start. */
    bool ended = directory->watch == WATCH_REFUSED && directory->watch_asked > request->asked;
    directory->watch = reply->vouched && !ended ? WATCH_VOUCHED : WATCH_REFUSED;
    directory->watch_asked = request->asked;
}

bool watch_has_barrier(const struct mount *mount)
{
    return is_wanted(mount) && mount_has_feature(mount, P9_FEATURE_BARRIER);
}

void watch_distrust_all(struct mount *mount)
{
    struct inode *inode;

    LIST_FOREACH (inode, &mount->all_inodes, link) {
        cache_distrust(mount, inode);
        /* Before Linux 6.2 a directory's name can only be dropped, which is for those that are
         * wrong. */
        if (!mount->device.can_expire && inode_is_directory(inode))
            fid_lookup_check_name(mount, inode);
    }
}

static void apply_to_inode(struct mount *mount, struct inode *inode, const struct p9_change *change)
{
    bool data = change->what & P9_CHANGE_DATA;

    /* Our own changes come back too, and by now we usually know their result. */
    if (!change->attributes.valid || !cache_matches(inode, &change->attributes) ||
        (data && !LIST_EMPTY(&inode->handles)))
        cache_drop_attributes(mount, inode);
    else if (change->what & P9_CHANGE_ATTRIBUTES)
        inode->changed_at =
            clock_now(); /* an extended attribute may have changed within one tick */
    if (data)
        cache_drop_data(mount, inode);
}

static void apply_to_entry(struct mount *mount, struct inode *directory, const char *text,
                           const struct p9_change *change)
{
    struct dentry *name = dentry_find(mount, directory, text);
    bool absent = change->what & P9_CHANGE_ABSENT;
    bool described = !absent && change->attributes.valid;
    struct inode *inode = described ? inode_find(mount, &change->attributes) : NULL;

    if (change->what & P9_CHANGE_NAME) {
        cache_drop_attributes(mount, directory);
        cache_drop_data(mount, directory);
    }
    if (name && name->inode && !absent && !described && !(change->what & P9_CHANGE_NAME))
        inode = name->inode;
    else if (name && (name->inode ? name->inode != inode : !absent))
        cache_drop_name(mount, name);
    if (!inode)
        return;
    inode_hold(inode);
    /* An open file that was moved can then be found again after a reconnection. */
    if (TAILQ_EMPTY(&inode->names))
        dentry_set(mount, directory, text, inode);
    apply_to_inode(mount, inode, change);
    inode_release(mount, inode);
}

static void apply(struct mount *mount, const struct p9_change *change)
{
    struct inode *directory = inode_with_key(mount, change->cookie);
    char text[P9_NAME_MAX + 1];

    if (change->what & P9_CHANGE_OVERFLOW)
        watch_distrust_all(mount);
    if (change->what & P9_CHANGE_OVERFLOW || !directory || !inode_is_directory(directory))
        return;
    inode_hold(directory);
    directory->entries_changed_at = clock_now();
    if (change->what & P9_CHANGE_UNWATCHED) {
        cache_distrust(mount, directory);
        directory->watch = WATCH_REFUSED;
        directory->watch_asked = directory->entries_changed_at;
    } else if (change->name.length == 0) {
        apply_to_inode(mount, directory, change);
    } else if (p9_name_check(change->name) == 0) {
        memcpy(text, change->name.data, change->name.length);
        text[change->name.length] = '\0';
        apply_to_entry(mount, directory, text, change);
    }
    inode_release(mount, directory);
}

static void on_changes(struct rpc_call *call, int error, const struct p9_message *reply)
{
    struct mount *mount = CONTAINER_OF(call, struct mount, watcher.call);
    struct timeval pause = clock_timeval(error ? SECOND : PACE);
    struct p9_change change;

    mount->watcher.listening = false;
    if (error == -ENOTCONN)
        return;
    mount->statfs.expires = 0;
    for (struct p9_payload rest = error ? (struct p9_payload){0} : reply->payload;
         !error && rest.count > 0;) {
        if (!(error = p9_decode_change(&change, &rest)))
            apply(mount, &change);
    }
    if (error)
        watch_distrust_all(mount);
    /* A batch that is nearly full has more behind it. */
    if (!error && (reply->payload.count > call->request.count / 2 || mount->watcher.hurried > 0))
        watcher_listen(mount);
    else
        evtimer_add(mount->watcher.pause, &pause);
}

void watcher_listen(struct mount *mount)
{
    struct session *session = &mount->reconnector.session;
    struct watcher *watcher = &mount->watcher;

    if (watcher->listening || mount->reconnector.state != RECONNECTOR_UP || mount->stopping ||
        !is_wanted(mount))
        return;
    watcher->listening = true;
    watcher->call = (struct rpc_call){
        .request = {.type = P9_TCHANGES,
                    .count = (uint32_t)MIN(BATCH_SIZE, session_io_size(session, 0))},
        .done = on_changes};
    rpc_submit(session->rpc, &watcher->call);
}

void watcher_hurry(struct mount *mount)
{
    mount->watcher.hurried++;
    watcher_listen(mount);
}

void watcher_relax(struct mount *mount)
{
    mount->watcher.hurried--;
}

static void on_pause_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    watcher_listen(context);
}

int watcher_open(struct mount *mount)
{
    mount->watcher.pause = evtimer_new(mount->base, on_pause_over, mount);
    return mount->watcher.pause ? 0 : -ENOMEM;
}

void watcher_close(struct watcher *watcher)
{
    if (watcher->pause)
        event_free(watcher->pause);
}
