#include "client/fs/services/directory_watch.h"

#include "client/fs/services/fid_lookup.h"

#include <errno.h>

enum {
    MOST_IN_BACKGROUND = 256,
};

bool directory_watch_is_missing(const struct fs *fs, const struct inode *inode)
{
    enum watch_state state = cache_watch_state(inode);

    return fs_raises_events(fs) && inode_is_directory(inode) &&
           (state == WATCH_NONE || state == WATCH_PENDING);
}

static int finish_watching(struct request *request, int error)
{
    struct fs *fs = request->fs;
    struct inode *directory = request->watching;
    const struct p9_message *found = steps_reply(request, P9_TGETATTR);

    if (error == -EINTR)
        return error;
    request->has_asked_for_watch = true;
    if (found && inode_is(directory, &found->attributes))
        cache_fill_attributes(&fs->cache, directory, &found->attributes, request->ticket);
    if (cache_watch_state(directory) == WATCH_REFUSED && !fs->agent.has_logged_refusal) {
        fs->agent.has_logged_refusal = true;
        log_line("no inotify events for changes in %s, or in others that the server cannot watch",
                 inode_label(directory));
    }
    return RESTART;
}

int check_directory_watch(struct request *request, struct inode *directory)
{
    struct fid *fid = NULL;

    if (!directory_watch_is_missing(request->fs, directory) || request->has_asked_for_watch)
        return READY;
    if (cache_watch_state(directory) == WATCH_PENDING)
        return request_wait(request, &directory->waiters);
    int status = fid_lookup(request, directory, &fid);
    if (status != READY)
        return status;
    steps_add_watch(request, directory, fid);
    steps_add_getattr(request, fid);
    return steps_send(request, finish_watching);
}

static int start_in_background(struct request *request)
{
    if (cache_watch_state(request->inode) == WATCH_PENDING)
        return DONE;
    return check_directory_watch(request, request->inode);
}

static void end_in_background(struct request *request, int error)
{
    (void)error;
    request->fs->agent.background_watches--;
}

bool directory_watch_soon(struct request *cause, struct inode *inode)
{
    static const struct request_kind kind = {
        .size = sizeof(struct request), .start = start_in_background, .ended = end_in_background};
    struct fs *fs = cause->fs;

    inode->watcher_uid = cause->caller.uid;
    inode->watcher_gid = cause->caller.gid;
    if (!directory_watch_is_missing(fs, inode))
        return true;
    struct request *request = fs->agent.background_watches < MOST_IN_BACKGROUND
                                  ? request_new_internal(fs, &kind, inode)
                                  : NULL;
    if (!request)
        return false;
    fs->agent.background_watches++;
    if (caller_copy(&request->caller, steps_caller(cause)) != 0) {
        request_refuse(request, -ENOMEM);
        return false;
    }
    request_start_soon(request);
    return true;
}
