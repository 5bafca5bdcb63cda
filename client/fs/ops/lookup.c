/* LOOKUP, FORGET and READLINK. */
#include "client/fs/core/path_fid.h"
#include "client/fs/core/pipeline.h"
#include "client/fs/events/answers.h"
#include "client/fs/events/bystanders.h"
#include "client/fs/ops/ops.h"
#include "client/fs/services/checks.h"
#include "client/fs/services/describe.h"
#include "client/fs/services/directory_watch.h"
#include "client/fs/services/fid_lookup.h"
#include "client/fs/services/lister.h"
#include "client/fs/services/listing.h"
#include "client/fs/services/prefetch.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

/* The request's `source` is a directory that it has found, and is having watched. */
struct lookup {
    struct request request;
    struct fid *fid; /* NULL if a listing had the answer */
    char name[P9_NAME_MAX + 1];
};

/* The kernel must not have a directory before its watch, or a watcher could miss a change. */
static int watch_first(struct lookup *lookup, struct inode *directory)
{
    struct request *request = &lookup->request;

    request->source = inode_hold(directory);
    if (lookup->fid)
        path_fid_offer(request->fs, directory, &request->caller, lookup->fid);
    inode_forget(&request->fs->cache, directory, 1);
    return RESTART;
}

static int answer_absent(struct lookup *lookup, struct ticket ticket)
{
    struct request *request = &lookup->request;
    uint64_t expires =
        cache_fill_negative(&request->fs->cache, request->inode, lookup->name, ticket);

    if (expires && !replay_needs_name(request->fs, request->inode, lookup->name, true))
        request_answer(request, &(struct answer){ANSWER_ENTRY, .entry = {.expires = expires}});
    return -ENOENT;
}

static int answer_found(struct lookup *lookup, struct cache_entry *entry)
{
    struct request *request = &lookup->request;

    if (!request->source && directory_watch_is_missing(request->fs, entry->inode))
        return watch_first(lookup, entry->inode);
    if (replay_needs_name(request->fs, request->inode, lookup->name, false))
        entry->name_expires = 0;
    answer_entry(request, entry, lookup->fid);
    return DONE;
}

static int finish_lookup(struct request *request, int error)
{
    struct lookup *lookup = (struct lookup *)request;
    struct fs *fs = request->fs;
    struct cache_entry entry;

    /* The kernel keeps whatever dentry it had, and so must we. */
    if (request->abandoned)
        return DONE;
    if (!error) {
        error = cache_fill_entry(&fs->cache, request->inode, lookup->name,
                                 steps_attributes(request, lookup->fid), request->ticket, &entry);
        return error ? error : answer_found(lookup, &entry);
    }
    open_retry_note_lookup(&fs->open_retries, request->caller.pid, request->arrival.time, NULL);
    return error == -ENOENT ? answer_absent(lookup, request->ticket) : error;
}

static bool concerns_events(const struct fs *fs, struct inode *parent, const char *name)
{
    const struct dentry *dentry = dentry_find(&fs->cache, parent, name);

    return replay_needs_name(fs, parent, name, true) ||
           (dentry && dentry->inode && directory_watch_is_missing(fs, dentry->inode));
}

/* Whether a change in the pipeline takes the name away. If that fails, the name comes back. */
static bool is_going(const struct lookup *lookup)
{
    const struct request *request = &lookup->request;
    const struct request *last = pipeline_last_on_name(request->fs, request->inode, lookup->name);

    return last && !last->token && !last->abandoned && last->pipelined.role != MAKES_NAME &&
           last->inode == request->inode && strcmp(last->pipelined.name, lookup->name) == 0;
}

/* After ESTALE the kernel needs the server's own word. */
static bool follows_estale(const struct request *request)
{
    return open_retry_is_expected(&request->fs->open_retries, request->caller.pid,
                                  request->arrival.time);
}

static bool fill_from_listing(struct lookup *lookup, struct cache_entry *entry)
{
    struct request *request = &lookup->request;
    const struct listing *fetched =
        listing_for_lookups(request->fs, request->inode, request->caller.uid);
    struct p9_entry listed;

    return fetched && !follows_estale(request) &&
           !replay_needs_name(request->fs, request->inode, lookup->name, true) &&
           listing_find(fetched, lookup->name, &listed) &&
           listing_fill_entry(request->fs, request->inode, fetched, &listed, lookup->name, entry);
}

/* Returns a status, or RESTART if our dentries and sets of names cannot tell.
 *
 * cache=auto knows only the absent names that the kernel may keep as well, but asks for again
 * before it makes one. A guest keeps none, so that it finds each file that the host has closed. */
static int answer_alone(struct lookup *lookup)
{
    struct request *request = &lookup->request;
    struct fs *fs = request->fs;
    struct inode *parent = request->inode;
    struct ticket ticket = fs_ticket(fs);
    struct cache_entry entry;

    if (is_going(lookup))
        return -ENOENT;
    int status = check_name(request, parent, lookup->name);
    if (status != READY)
        return status;
    if (follows_estale(request))
        return RESTART;
    if (cache_lacks_name(&fs->cache, parent, lookup->name, ticket.time)) {
        parent->missed_lookups = 0;
        return answer_absent(lookup, ticket);
    }
    struct inode *inode = cache_vouched_entry(&fs->cache, parent, lookup->name, ticket.time);
    status = check_writes(request, inode);
    if (status != READY)
        return status;
    if (!inode || concerns_events(fs, parent, lookup->name) ||
        !cache_tell_entry(&fs->cache, parent, lookup->name, request->arrival, &entry))
        return RESTART;
    answer_entry(request, &entry, NULL);
    return DONE;
}

static int ask_server(struct lookup *lookup)
{
    struct request *request = &lookup->request;
    int status = fid_lookup_name(request, request->inode, lookup->name, &lookup->fid);

    if (status != READY)
        return status;
    status = steps_send(request, finish_lookup);
    if (status == WAITING)
        prefetch_for_lookups(request);
    return status;
}

static int start_lookup(struct request *request)
{
    struct lookup *lookup = (struct lookup *)request;
    struct cache_entry entry;
    int status = request->source ? check_directory_watch(request, request->source) : READY;

    if (status == WAITING || check_name_not_replaying(request, lookup->name) == WAITING)
        return WAITING;
    /* No watch would cover an answer from before the one that is on its way. */
    if (fs_raises_events(request->fs) && cache_watch_state(request->inode) == WATCH_PENDING)
        return request_wait(request, &request->inode->waiters);
    if (request->source && cache_tell_entry(&request->fs->cache, request->inode, lookup->name,
                                            request->arrival, &entry)) {
        answer_entry(request, &entry, NULL);
        return DONE;
    }
    status =
        fs_pipelines(request->fs) || !request->fs->kernel.is_guest ? answer_alone(lookup) : RESTART;
    if (status != RESTART)
        return status;
    if (!fill_from_listing(lookup, &entry))
        return ask_server(lookup);
    request->inode->missed_lookups = 0;
    lookup->fid = NULL;
    return answer_found(lookup, &entry);
}

void op_lookup(const struct call *call, struct inode *parent, const char *name)
{
    static const struct request_kind kind = {.size = sizeof(struct lookup), .start = start_lookup};

    if (replay_takes_lookup(call, parent, name) || call_refuses_name(call, name))
        return;
    struct lookup *lookup = request_new(call, &kind, parent);
    if (!lookup)
        return;
    snprintf(lookup->name, sizeof lookup->name, "%s", name);
    request_start(&lookup->request);
}

void op_lookup_again(const struct call *call, struct inode *parent, const char *name)
{
    struct fs *fs = call->fs;
    struct ticket ticket = fs_ticket(fs);
    struct cache_entry entry;

    if (call_is_agents(call) || concerns_events(fs, parent, name) ||
        pipeline_last_on_name(fs, parent, name) ||
        open_retry_is_expected(&fs->open_retries, call->pid, ticket.time) ||
        !cache_tell_entry(&fs->cache, parent, name, ticket, &entry)) {
        op_lookup(call, parent, name);
        return;
    }
    struct answer answer = {ANSWER_ENTRY, .entry = describe_entry(fs, &entry)};
    if (fs->frontend->ops->answer(fs->frontend, call->token, &answer) != 0)
        inode_forget(&fs->cache, entry.inode, 1);
}

void op_forget(struct fs *fs, struct inode *inode, uint64_t lookups)
{
    lister_end(fs, inode);
    inode_forget(&fs->cache, inode, lookups);
}

static int answer_link_target(struct request *request, const char *target)
{
    request_answer(request, &(struct answer){ANSWER_LINK_TARGET, .link_target = target});
    return DONE;
}

static int finish_readlink(struct request *request, int error)
{
    char text[PATH_MAX];

    if (error)
        return error;
    struct p9_string target = steps_reply(request, P9_TREADLINK)->target;
    if (target.length == 0 || target.length >= sizeof text ||
        memchr(target.data, '\0', target.length))
        return -EIO;
    memcpy(text, target.data, target.length);
    text[target.length] = '\0';
    if (fs_keeps_link_targets(request->fs) && !request->inode->link_target)
        request->inode->link_target = strdup(text);
    return answer_link_target(request, text);
}

static int start_readlink(struct request *request)
{
    struct fid *fid = NULL;

    if (request->inode->link_target)
        return answer_link_target(request, request->inode->link_target);
    int status = fid_lookup(request, request->inode, &fid);
    if (status != READY)
        return status;
    steps_add(request, P9_TREADLINK, fid);
    return steps_send(request, finish_readlink);
}

void op_readlink(const struct call *call, struct inode *inode)
{
    static const struct request_kind kind = {.size = sizeof(struct request),
                                             .start = start_readlink};
    struct request *request = request_new(call, &kind, inode);

    if (request)
        request_start(request);
}
