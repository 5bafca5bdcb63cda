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

static void send_probe(struct replay *replay, struct queued_event *event)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_probe,
                                             .ended = end_probe,
                                             .by_handle = true};
    struct request *request = request_new_internal(replay->fs, &kind, event->subject);

    event->is_probed = true;
    if (!request)
        return;
    request->caller = (struct caller){.uid = geteuid(), .gid = getegid()};
    event->subject->probes++;
    replay->probes++;
    request_start_soon(request);
}

void probe_early(struct replay *replay, struct queued_event *event)
{
    if (needs_probe(event) && replay->probes < MOST_EARLY_PROBES)
        send_probe(replay, event);
}

bool probe_is_done(struct replay *replay, struct queued_event *event)
{
    if (needs_probe(event))
        send_probe(replay, event);
    return !event->subject || event->subject->probes == 0;
}
