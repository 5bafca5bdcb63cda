/* What the agent is told may be out of date, or untrue. So the kernel may keep none of it: anyone
 * else who comes across such a dentry or such attributes asks again. */
#include "client/fs/events/answers.h"

#include "client/fs/events/script.h"
#include "client/fs/services/describe.h"

#include <errno.h>

static const struct open_answer agents_file = {.keep_cache = true, .no_flush = true};

/* With default_permissions the kernel would not let an ordinary user's agent touch what that user
 * may only read. Where others can enter, they could be refused because of this, so it is not done.
 * Returns whether it has changed anything. */
static bool grant_access(const struct call *call, struct stat *status)
{
    mode_t needed = S_ISDIR(status->st_mode) ? S_IRWXU : S_IWUSR;

    if (call->uid == 0 || (status->st_uid == call->uid && (status->st_mode & needed) == needed))
        return false;
    bool is_stand_in = status->st_ctim.tv_sec == 0;
    if (call->fs->settings->shared && !is_stand_in)
        return false;
    status->st_uid = call->uid;
    status->st_mode |= needed;
    return true;
}

static struct attributes_answer describe(const struct call *call, struct inode *inode,
                                         uint64_t expires)
{
    struct attributes_answer described = describe_attributes(call->fs, inode, expires);

    script_note_described(call->fs->replay, inode);
    if (grant_access(call, &described.status))
        described.expires = 0;
    /* The kernel ends the watches of a file without links, which may have events still to come. */
    if (described.status.st_nlink == 0) {
        described.status.st_nlink = 1;
        described.expires = 0;
    }
    return described;
}

static int send_answer(const struct call *call, const struct answer *answer)
{
    struct frontend *frontend = call->fs->frontend;

    return frontend->ops->answer(frontend, call->token, answer);
}

static void send_entry(const struct call *call, const struct script_name *named,
                       enum answer_kind kind)
{
    struct fs *fs = call->fs;
    struct inode *inode = named->inode;

    struct entry_answer entry = {inode, .attributes = describe(call, inode, 0)};
    /* The kernel raises IN_DELETE_SELF when it has counted the links down to none. */
    entry.attributes.status.st_nlink = MAX(entry.attributes.status.st_nlink, named->links);
    struct answer answer = kind == ANSWER_CREATE
                               ? (struct answer){kind, .create = {entry, agents_file}}
                               : (struct answer){kind, .entry = entry};
    inode->lookups++;
    inode->is_aside = cache_told_directory(&fs->cache, named->parent, named->name) != inode;
    if (send_answer(call, &answer) != 0)
        inode_forget(&fs->cache, inode, 1);
}

/* If the agent is told that a name leads elsewhere, the kernel invalidates the dentry that it had,
 * and detaches all mounts below it. So a directory that has the name by now must first be looked up
 * under another, which moves its dentry there. Any lookup since may have moved it back. */
static bool is_obstructed(struct replay *replay, const struct script_name *named)
{
    struct inode *directory = cache_told_directory(&replay->fs->cache, named->parent, named->name);

    if (!directory || directory == named->inode || directory->is_aside)
        return false;
    if (!replay->obstacle)
        replay->obstacle = inode_hold(directory);
    return true;
}

bool replay_takes_lookup(const struct call *call, struct inode *parent, const char *name)
{
    if (!call_is_agents(call))
        return false;
    struct script_name *named = script_find(&call->fs->replay->script, parent, name);
    if (!named || is_obstructed(call->fs->replay, named)) {
        call_fail(call, -ENOMEM); /* the one error after which the kernel leaves its dentry alone */
        return true;
    }
    named->was_asked = true;
    if (named->inode)
        send_entry(call, named, ANSWER_ENTRY);
    else
        call_fail(call, -ENOENT);
    return true;
}

bool replay_takes_getattr(const struct call *call, struct inode *inode, enum answer_kind kind)
{
    if (!call_is_agents(call))
        return false;
    /* A directory's are asked for at each step of a path, so they may be kept while they hold. */
    uint64_t expires = inode_is_directory(inode)
                           ? cache_tell_attributes(&call->fs->cache, inode, fs_ticket(call->fs))
                           : 0;
    send_answer(call, &(struct answer){kind, .attributes = describe(call, inode, expires)});
    return true;
}

bool replay_takes_setattr(const struct call *call, struct inode *inode)
{
    if (!call_is_agents(call))
        return false;
    struct answer answer = {ANSWER_ATTRIBUTES, .attributes = describe(call, inode, 0)};
    /* A guest drops a file's pages only when a GETATTR finds another mtime than it had. */
    if (call->fs->kernel.is_guest && S_ISREG(inode->attributes.mode))
        answer.attributes.status.st_mtim.tv_nsec ^= 1;
    send_answer(call, &answer);
    return true;
}

bool replay_takes_open(const struct call *call)
{
    if (!call_is_agents(call))
        return false;
    send_answer(call, &(struct answer){ANSWER_OPEN, .open = agents_file});
    return true;
}

static bool is_scripted(struct script *script, enum replay_action action,
                        const struct inode *parent, const char *name)
{
    return script->command.action == action && script->source &&
           script_find(script, parent, name) == script->source;
}

bool replay_takes_creation(const struct call *call, struct inode *parent, const char *name,
                           enum answer_kind kind)
{
    if (!call_is_agents(call))
        return false;
    struct script *script = &call->fs->replay->script;
    if (is_scripted(script, REPLAY_CHANGE, parent, name) && !script->source->inode) {
        script->source->inode = inode_hold(script->subject);
        send_entry(call, script->source, kind);
    } else {
        call_fail(call, -EACCES);
    }
    return true;
}

/* The kernel takes a link from whichever inode its dentry has, which may be a later file's. That is
 * the script's only if it has looked the name up, under the directory's lock. After ESTALE it does,
 * and tries again. */
bool replay_takes_removal(const struct call *call, struct inode *parent, const char *name)
{
    if (!call_is_agents(call))
        return false;
    struct script *script = &call->fs->replay->script;
    bool is_right = is_scripted(script, REPLAY_DELETE, parent, name) && script->source->was_asked;
    call_fail(call, is_right ? 0 : -ESTALE);
    return true;
}

/* A forced lookup would leave the dentry of a moved directory expired, and so open to being
 * invalidated, with the mounts below it. It can be spared if nobody has been given another since.
 * The dentry then keeps its timeout, so the kernel must be able to expire it afterwards. */
static bool may_trust_dentry(const struct replay *replay)
{
    const struct queued_event *event = replay->current;
    const struct place *place = &event->place;

    return event->keeps_dentry && event->is_directory && replay->fs->kernel.can_expire &&
           place->view->lost_dentries == event->lost_dentries &&
           !dentry_find(&replay->fs->cache, place->directory, place->view->name);
}

/* As for a removal, with both names. */
bool replay_takes_rename(const struct call *call, struct inode *parent, const char *name,
                         struct inode *new_parent, const char *new_name)
{
    if (!call_is_agents(call))
        return false;
    struct script *script = &call->fs->replay->script;
    bool is_right = is_scripted(script, REPLAY_MOVE, parent, name) &&
                    script_find(script, new_parent, new_name) == script->target &&
                    script->target->was_asked &&
                    (script->source->was_asked || may_trust_dentry(call->fs->replay));
    call_fail(call, is_right ? 0 : -ESTALE);
    return true;
}
