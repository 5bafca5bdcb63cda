#include "client/fs/events/script.h"

#include "client/fs/core/handle.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

/* A directory in the root that only the agent can find. It stands for every place that is not
 * watched: a rename into it raises IN_MOVED_FROM alone, and one out of it IN_MOVED_TO. */
#define ELSEWHERE ".ninepin-elsewhere"

/* An inode that only the agent gets. Returns it held, or NULL. */
static struct inode *new_stand_in(struct replay *replay, bool is_directory)
{
    struct p9_attributes attributes = {.qid.path = UINT64_MAX - replay->stand_ins++,
                                       .mode = (is_directory ? S_IFDIR : S_IFREG) | ACCESSPERMS,
                                       .nlink = 1};

    return inode_new_unhashed(&replay->fs->cache, &attributes);
}

/* Nobody can be watching a file that the kernel does not have. And it should first get the file
 * from a real lookup, since it may discard the attributes that would correct the agent's. */
static struct inode *if_known(struct inode *inode)
{
    return inode && (inode->lookups > 0 || inode_is_directory(inode)) ? inode : NULL;
}

static bool can_be_shown(const struct queued_event *event)
{
    const struct inode *subject = if_known(event->subject);

    if (!subject)
        return false;
    /* The report found a directory there that is yet to come from another place. */
    if (subject->departure && event->place.view &&
        subject->departure->place.view != event->place.view)
        return false;
    if (event->steps & REPLAY_CREATE) /* the agent makes no other kinds */
        return inode_is_directory(subject) || S_ISREG(subject->attributes.mode);
    if (event->action == REPLAY_DELETE && event->is_directory) /* see probe.c */
        return subject->attributes.nlink == 0;
    return true;
}

/* Returns it held, or NULL. One stand-in does for all files, as if those were its hard links. */
static struct inode *choose_subject(struct replay *replay, const struct queued_event *event)
{
    if (can_be_shown(event))
        return inode_hold(event->subject);
    if (event->is_directory)
        return new_stand_in(replay, true);
    if (!replay->any_file)
        replay->any_file = new_stand_in(replay, false);
    return replay->any_file ? inode_hold(replay->any_file) : NULL;
}

/* The agent's open for writing would make the execve(2) that has just opened the file fail. */
static bool can_be_opened(const struct inode *inode)
{
    const struct handle *handle;

    LIST_FOREACH (handle, &inode->handles, link) {
        if (handle->is_executed)
            return false;
    }
    return S_ISREG(inode->attributes.mode);
}

/* `inode` may be NULL. Returns NULL if the script is full. */
static struct script_name *add_name(struct script *script, struct inode *parent, const char *name,
                                    struct inode *inode)
{
    if (script->count == SCRIPT_NAMES)
        return NULL;
    struct script_name *added = &script->names[script->count++];
    added->parent = inode_hold(parent);
    added->inode = inode ? inode_hold(inode) : NULL;
    added->links = 1;
    added->was_asked = false;
    memcpy(added->name, name, strlen(name) + 1);
    return added;
}

/* Adds the name that `inode` has or gets in that place. `shown` is what a lookup finds there. */
static struct script_name *add_place(struct replay *replay, const struct place *place,
                                     const struct inode *inode, struct inode *shown)
{
    char name[sizeof "ffffffffffffffff"];

    if (place->view)
        return add_name(&replay->script, place->directory, place->view->name, shown);
    snprintf(name, sizeof name, "%" PRIx64, inode->key);
    return add_name(&replay->script, replay->elsewhere, name, shown);
}

/* Where watchers believe the directory to be: it may have been moved or removed since. */
static struct script_name *add_directory(struct replay *replay, struct inode *directory)
{
    const struct dentry *dentry = inode_dentry(directory);

    if (directory == replay->elsewhere)
        return add_name(&replay->script, replay->fs->cache.root, ELSEWHERE, directory);
    if (directory->departure) {
        const struct place *place = &directory->departure->place;
        /* Going by its old name would cut off the processes in the directory that has that now. */
        const struct inode *successor = place_directory_in_use(replay, place);
        return add_place(replay, successor && successor != directory ? &(struct place){0} : place,
                         directory, directory);
    }
    if (dentry)
        return add_name(&replay->script, dentry->parent, dentry->name, directory);
    return add_place(replay, &(struct place){0}, directory, directory);
}

static bool add_text(struct script *script, const char *text, char terminator)
{
    size_t length = strlen(text);

    if (length >= sizeof script->command.text - script->text_size)
        return false;
    memcpy(script->command.text + script->text_size, text, length);
    script->text_size += length;
    script->command.text[script->text_size++] = terminator;
    return true;
}

static bool add_path(struct replay *replay, struct inode *directory)
{
    struct script *script = &replay->script;
    size_t first = script->count;

    while (directory != replay->fs->cache.root) {
        const struct script_name *added = add_directory(replay, directory);
        if (!added)
            return false;
        directory = added->parent;
    }
    bool fits = script->count > first || add_text(script, ".", '\0');
    for (size_t i = script->count; fits && i > first; i--)
        fits = add_text(script, script->names[i - 1].name, i - 1 > first ? '/' : '\0');
    return fits;
}

static bool add_strings(struct replay *replay, struct inode *directory)
{
    struct script *script = &replay->script;

    if (!add_path(replay, directory) ||
        !add_text(script, script->source ? script->source->name : ".", '\0'))
        return false;
    if (script->target ? !add_path(replay, script->target->parent) : !add_text(script, "", '\0'))
        return false;
    return add_text(script, script->target ? script->target->name : "", '\0');
}

static void add_names(struct replay *replay, const struct queued_event *event)
{
    struct script *script = &replay->script;
    struct inode *subject = script->subject;

    if (event->action == REPLAY_REVALIDATE) {
        script->source = add_place(replay, &event->destination, subject, subject);
    } else if (event->action == REPLAY_MOVE) {
        script->source = add_place(replay, &event->place, subject, subject);
        script->target = add_place(replay, &event->destination, subject, if_known(event->replaced));
        script->target->links = MAX(event->links, 1);
    } else if (event->place.view) {
        script->source = add_place(replay, &event->place, subject,
                                   event->steps & REPLAY_CREATE ? NULL : subject);
        script->source->links = MAX(event->links, 1);
    }
}

void script_forget_directory(struct replay *replay)
{
    inode_release(&replay->fs->cache, replay->last_directory);
    replay->last_directory = NULL;
}

int script_begin(struct replay *replay, const struct queued_event *event, enum replay_action action)
{
    struct script *script = &replay->script;
    struct replay_command *command = &script->command;

    if (!replay->elsewhere)
        replay->elsewhere = new_stand_in(replay, true);
    script->subject = choose_subject(replay, event);
    if (!script->subject || !replay->elsewhere)
        return -ENOMEM;
    add_names(replay, event);
    struct inode *directory = script->source ? script->source->parent : event->place.directory;
    command->action = action;
    command->steps = event->steps;
    if (!can_be_opened(script->subject))
        command->steps &= ~(uint32_t)REPLAY_CLOSE_WRITE;
    command->flags = (event->is_directory ? REPLAY_IS_DIRECTORY : 0) |
                     (directory == replay->last_directory ? REPLAY_SAME_DIRECTORY : 0);
    script_forget_directory(replay);
    if (!add_strings(replay, directory))
        return -ENAMETOOLONG;
    replay->last_directory = inode_hold(directory);
    return 0;
}

int script_begin_moving_aside(struct replay *replay, struct inode *directory)
{
    struct queued_event aside = {
        .action = REPLAY_REVALIDATE, .is_directory = true, .subject = directory};

    return script_begin(replay, &aside, REPLAY_REVALIDATE);
}

void script_note_described(struct replay *replay, struct inode *inode)
{
    struct script *script = &replay->script;
    size_t i = 0;

    while (i < script->described_count && script->described[i].inode != inode)
        i++;
    if (!S_ISREG(inode->attributes.mode) || i == SCRIPT_FILES || !replay->current)
        return;
    if (i == script->described_count) {
        script->described[i].inode = inode_hold(inode);
        script->described[i].sizes = (struct size_bounds){.least = UINT64_MAX};
        script->described_count++;
    }
    cache_tell_unordered(&replay->fs->cache, inode, &script->described[i].sizes);
}

void script_note_failure(struct replay *replay)
{
    for (size_t i = 0; i < replay->script.count; i++) {
        if (replay->script.names[i].inode)
            replay->script.names[i].inode->is_aside = false;
    }
    script_forget_directory(replay);
}

void script_end(struct replay *replay)
{
    struct script *script = &replay->script;
    struct cache *cache = &replay->fs->cache;

    for (size_t i = 0; i < script->count; i++) {
        inode_release(cache, script->names[i].inode);
        inode_release(cache, script->names[i].parent);
    }
    while (script->described_count > 0) {
        size_t last = --script->described_count;
        cache_note_taken_in(cache, script->described[last].inode, script->described[last].sizes,
                            clock_now());
        inode_release(cache, script->described[last].inode);
    }
    inode_release(cache, script->subject);
    script->subject = NULL;
    script->source = script->target = NULL;
    script->count = script->text_size = 0;
    script->command.action = REPLAY_IDLE;
    script->command.flags = 0;
}

struct script_name *script_find(struct script *script, const struct inode *parent, const char *name)
{
    for (size_t i = 0; i < script->count; i++) {
        if (script->names[i].parent == parent && strcmp(script->names[i].name, name) == 0)
            return &script->names[i];
    }
    return NULL;
}
