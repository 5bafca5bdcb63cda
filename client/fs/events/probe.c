#include "client/fs/events/probe.h"

#include "client/fs/services/checks.h"
#include "client/fs/services/fid_lookup.h"

#include <unistd.h>

enum {
    MOST_EARLY_PROBES = 256,
};

/* The kernel takes the size from the agent's replies, and would cut an open file's reads short by
 * an old one. And it marks a removed directory dead for good, so that needs proof: no links. */
static bool needs_probe(const struct queued_event *event)
{
    const struct inode *subject = event->subject;

    if (event->is_probed || !subject || subject->lookups == 0)
        return false;
    if (inode_is_directory(subject))
        return event->action == REPLAY_DELETE;
    return !LIST_EMPTY(&subject->handles);
}

static int finish_probe(struct request *request, int error)
{
    const struct p9_message *found = steps_reply(request, P9_TGETATTR);

    if (found && inode_is(request->inode, &found->attributes))
        cache_fill_attributes(&request->fs->cache, request->inode, &found->attributes,
                              request->ticket);
    return error;
}

static int start_probe(struct request *request)
{
    struct fid *fid = NULL;
    int status = check_writes(request, request->inode);

    if (status == READY)
        status = fid_lookup(request, request->inode, &fid);
    if (status != READY)
        return status;
    steps_add_getattr(request, fid);
    return steps_send(request, finish_probe);
}

static void end_probe(struct request *request, int error)
{
    (void)error;
    request->inode->probes--;
    request->fs->replay->probes--;
    replay_wake(request->fs->replay);
}

static void send_probe(struct replay *replay, struct inode *inode)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_probe,
                                             .ended = end_probe,
                                             .by_handle = true};
    struct request *request = request_new_internal(replay->fs, &kind, inode);

    if (!request)
        return;
    request->caller = (struct caller){.uid = geteuid(), .gid = getegid()};
    inode->probes++;
    replay->probes++;
    request_start_soon(request);
}

static void probe_subject(struct replay *replay, struct queued_event *event)
{
    if (!needs_probe(event))
        return;
    event->is_probed = true;
    send_probe(replay, event->subject);
}

void probe_early(struct replay *replay, struct queued_event *event)
{
    if (replay->probes < MOST_EARLY_PROBES)
        probe_subject(replay, event);
}

/* The kernel checks the directory's mode several times for each event, and asks the daemon each
 * time unless it has been given attributes that it may keep. No event waits for these. */
static void probe_directory(struct replay *replay, struct inode *directory)
{
    if (directory && replay->fs->settings->kernel_checks && replay->event_count >= REPLAY_BURST &&
        fs_caches(replay->fs) && directory->probes == 0 && replay->probes < MOST_EARLY_PROBES &&
        !cache_has_attributes(directory, clock_now()))
        send_probe(replay, directory);
}

bool probe_is_done(struct replay *replay, struct queued_event *event)
{
    probe_subject(replay, event);
    if (event->place.view)
        probe_directory(replay, event->place.directory);
    return !event->is_probed || !event->subject || event->subject->probes == 0;
}
