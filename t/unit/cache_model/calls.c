/* The way of a call: the kernel asks, the daemon sends, the server acts, the daemon answers. The
 * daemon's part makes the same calls to the cache as the handlers in client/fs/ops. */
#include "proto/convert.h"
#include "t/unit/cache_model/model.h"

static struct inode *inode_of_directory(const struct model *model, int directory)
{
    return model->kernel.inodes[directory].inode;
}

static bool is_on_a_name(const struct model_call *call)
{
    return call->kind == CALL_LOOKUP || call->kind == CALL_READDIR || call->kind > CALL_CHMOD;
}

static bool can_lock(const struct kernel_inode *directory, bool exclusively)
{
    return exclusively ? directory->lock_holders == 0 : !directory->is_locked_exclusively;
}

/* Takes or gives back what the kernel holds for as long as the call lasts. */
static void hold(struct model *model, const struct model_call *call, int change)
{
    int directories[] = {call->directory, call->new_directory};

    if (call->inode) {
        call->inode->users += (unsigned)change;
        call->inode->readers += call->kind == CALL_READ ? (unsigned)change : 0;
    }
    for (int i = 0; is_on_a_name(call) && !call->is_revalidation && i < 2; i++) {
        struct kernel_inode *directory = &model->kernel.inodes[directories[i]];
        directory->lock_holders += (unsigned)change;
        directory->is_locked_exclusively = call->kind > CALL_CHMOD && change > 0;
    }
}

static bool is_possible(const struct model *model, const struct model_call *call)
{
    const struct kernel_inode *inodes = model->kernel.inodes;
    bool exclusively = call->kind > CALL_CHMOD;

    if (!is_on_a_name(call)) {
        bool is_file = call->inode->file >= DIRECTORIES;
        return call->inode->inode && (is_file || call->kind == CALL_GETATTR) &&
               (call->kind != CALL_READ || (call->inode->is_open && !call->inode->readers));
    }
    if (call->is_revalidation)
        return true;
    if (!can_lock(&inodes[call->directory], exclusively) ||
        !can_lock(&inodes[call->new_directory], exclusively))
        return false;
    if (call->kind == CALL_RENAME &&
        model->kernel.dentries[call->new_directory][call->new_name].inode == call->inode)
        return false;
    return !exclusively || (call->kind == CALL_CREATE) == !call->inode;
}

void call_begin(struct model *model, struct model_call *call)
{
    const struct kernel_dentry *dentry = &model->kernel.dentries[call->directory][call->name];

    if (call->kind != CALL_RENAME)
        call->new_directory = call->directory;
    if (is_on_a_name(call))
        call->inode = call->kind == CALL_READDIR ? NULL : dentry->inode;
    call->is_revalidation = call->kind == CALL_LOOKUP && dentry->inode;
    call->dentry_serial = dentry->serial;
    call->attr_version = model->kernel.attr_version;
    if (!is_possible(model, call))
        return;
    hold(model, call, 1);
    call->phase = PHASE_ASKED;
}

static struct inode *hold_named(struct model *model, int directory, int name)
{
    const struct dentry *dentry =
        dentry_find(&model->cache, inode_of_directory(model, directory), model_names[name]);

    return dentry && dentry->inode ? inode_hold(dentry->inode) : NULL;
}

static void answer_getattr(struct model *model, struct model_call *call)
{
    struct inode *inode = call->inode->inode;

    call->expires = cache_tell_attributes(&model->cache, inode, call->ticket);
    call->attributes = inode->attributes;
    call->phase = PHASE_ANSWERED;
}

static void send(struct model *model, struct model_call *call)
{
    bool watches = call->kind == CALL_LOOKUP || call->kind == CALL_READDIR ||
                   call->kind == CALL_CREATE ||
                   (call->kind == CALL_GETATTR && call->inode->file < DIRECTORIES);

    if (call->kind == CALL_GETATTR && cache_has_attributes(call->inode->inode, model->now)) {
        call->ticket = cache_begin(&model->cache, model->now);
        answer_getattr(model, call);
        return;
    }
    if (watches && call->kind == CALL_GETATTR)
        call->directory = call->inode->file;
    if (watches)
        call->watch_token = cache_begin_watch(
            &model->cache, inode_of_directory(model, call->directory), model->now);
    if (call->kind == CALL_READDIR)
        cache_begin_names(&model->cache, inode_of_directory(model, call->directory), model->now);
    if (call->kind == CALL_READ)
        cache_tell_pages(call->inode->inode);
    if (call->kind >= CALL_UNLINK)
        call->source = hold_named(model, call->directory, call->name);
    if (call->kind == CALL_RENAME)
        call->target = hold_named(model, call->new_directory, call->new_name);
    call->ticket = cache_begin(&model->cache, model->now);
    call->phase = PHASE_SENT;
}

static bool change_host(struct host *host, const struct model_call *call)
{
    switch (call->kind) {
    case CALL_CHMOD:
        return host_change(host, call->inode->file, &host->files[call->inode->file].mode_version);
    case CALL_CREATE:
        return host_create(host, call->directory, call->name);
    case CALL_UNLINK:
        return host_unlink(host, call->directory, call->name);
    case CALL_RENAME:
        return host_rename(host, call->directory, call->name, call->new_directory, call->new_name);
    default:
        return true;
    }
}

static void serve(struct host *host, struct model_call *call)
{
    if (call->watch_token)
        call->is_watched = host_watch(host, call->directory);
    call->succeeded = change_host(host, call);
    for (int name = 0; name < NAMES; name++) {
        int file = host->entries[call->directory][name];
        call->entries[name] =
            file == NO_FILE ? (struct p9_attributes){0} : host_attributes(host, file);
    }
    int file = is_on_a_name(call) ? call->directory : call->inode->file;
    call->attributes = host_attributes(host, file);
    call->version = call->kind == CALL_LISTXATTR ? host->files[file].xattr_version
                                                 : host->files[file].data_version;
    call->phase = PHASE_DONE;
}

static struct kernel_inode *take_entry(struct model *model, const struct cache_entry *entry,
                                       uint64_t attr_version)
{
    struct kernel_inode *inode = kernel_get_inode(&model->kernel, entry->inode);

    kernel_take_attributes(&model->kernel, inode, &entry->inode->attributes,
                           entry->attributes_expire, attr_version);
    return inode;
}

/* As fuse_dentry_revalidate. The dentry may have been moved or dropped meanwhile. */
static void revalidate(struct model *model, const struct model_call *call,
                       const struct cache_entry *entry)
{
    bool is_same = entry->inode == call->inode->inode;

    if (is_same)
        take_entry(model, entry, call->attr_version);
    else if (entry->inode)
        inode_forget(&model->cache, entry->inode, 1);
    for (int place = 0; place < DIRECTORIES * NAMES; place++) {
        struct kernel_dentry *dentry = &model->kernel.dentries[place / NAMES][place % NAMES];
        if (dentry->serial != call->dentry_serial)
            continue;
        dentry->expires = entry->name_expires;
        if (!is_same)
            *dentry = (struct kernel_dentry){0};
    }
}

static void answer_name(struct model *model, const struct model_call *call, int name)
{
    struct inode *parent = inode_of_directory(model, call->directory);
    struct cache_entry entry = {0};

    if (call->entries[name].valid)
        REQUIRE(cache_fill_entry(&model->cache, parent, model_names[name], &call->entries[name],
                                 call->ticket, &entry) == 0);
    else
        entry.name_expires =
            cache_fill_negative(&model->cache, parent, model_names[name], call->ticket);
    if (call->is_revalidation) {
        revalidate(model, call, &entry);
        return;
    }
    struct kernel_inode *inode = entry.inode ? take_entry(model, &entry, call->attr_version) : NULL;
    kernel_set_dentry(&model->kernel, call->directory, name, inode, entry.name_expires);
}

static void answer_readdir(struct model *model, const struct model_call *call)
{
    struct kernel_inode *directory = &model->kernel.inodes[call->directory];

    cache_fill_attributes(&model->cache, directory->inode, &call->attributes, call->ticket);
    for (int name = 0; name < NAMES; name++) {
        const struct p9_attributes *entry = &call->entries[name];
        directory->listing[name] = entry->valid ? (int)entry->qid.path : NO_FILE;
        if (entry->valid)
            cache_add_name(&model->cache, directory->inode, p9_string_of(model_names[name]));
        if (entry->valid && !cache_entry_is_outdated(&model->cache, entry, call->ticket))
            answer_name(model, call, name);
    }
    cache_fill_names(&model->cache, directory->inode, (struct listed_part){.is_last = true},
                     call->ticket);
    cache_tell_listing(&model->cache, directory->inode, call->ticket, true);
    /* The worst case: a notice that was posted just now is taken before the entries are stored. */
    directory->has_notice = false;
    directory->has_pages = true;
}

static void answer_open(struct model *model, const struct model_call *call)
{
    struct kernel_inode *inode = call->inode;

    if (!cache_revalidate(&model->cache, inode->inode, &call->attributes, call->ticket)) {
        inode->has_pages = false;
        inode->has_notice |= inode->readers > 0;
    }
    /* Close-to-open: the kernel keeps no pages from before the open, */
    REQUIRE(!inode->has_pages || inode->has_notice || inode->data_version >= call->version);
    /* and no attributes. */
    REQUIRE(inode->expires <= model->now ||
            inode->attributes.ctime.seconds >= call->attributes.ctime.seconds);
    if (!inode->is_open)
        LIST_INSERT_HEAD(&inode->inode->handles, &model->handles[inode - model->kernel.inodes],
                         link);
    inode->is_open = true;
}

static void answer_chmod(struct model *model, const struct model_call *call)
{
    struct inode *inode = call->inode->inode;

    cache_note_result(&model->cache, inode, call->succeeded ? &call->attributes : NULL,
                      call->ticket);
    if (call->succeeded) {
        uint64_t expires = cache_tell_new_attributes(&model->cache, inode);
        kernel_take_attributes(&model->kernel, call->inode, &inode->attributes, expires, 0);
    }
}

static void answer_create(struct model *model, const struct model_call *call)
{
    struct inode *parent = inode_of_directory(model, call->directory);
    struct cache_entry entry;

    if (call->succeeded) {
        REQUIRE(cache_note_created(&model->cache, parent, model_names[call->name],
                                   &call->entries[call->name], call->ticket, &entry) == 0);
        kernel_set_dentry(&model->kernel, call->directory, call->name, take_entry(model, &entry, 0),
                          entry.name_expires);
        kernel_invalidate_attributes(&model->kernel, &model->kernel.inodes[call->directory]);
        model->kernel.inodes[call->directory].has_pages = false;
    }
    cache_note_entries(&model->cache, parent, NULL, call->ticket);
}

/* What the kernel does by itself after an unlink or a rename. */
static void move_dentry(struct kernel *kernel, const struct model_call *call)
{
    struct kernel_dentry *from = &kernel->dentries[call->directory][call->name];
    struct kernel_dentry *to = &kernel->dentries[call->new_directory][call->new_name];

    kernel_invalidate_attributes(kernel, call->inode);
    if (call->kind == CALL_RENAME && to->inode)
        kernel_invalidate_attributes(kernel, to->inode);
    if (call->kind == CALL_RENAME)
        *to = *from;
    *from = (struct kernel_dentry){0};
    kernel->inodes[call->directory].has_pages = false;
    kernel->inodes[call->new_directory].has_pages = false;
}

/* The kernel gives a revalidation's timeout to the dentry even if that has moved meanwhile. The
 * cache sees to it that the timeout is 0, but cannot for a request that it has yet to read. */
static void read_revalidations(struct model *model)
{
    for (int i = 0; i < CALLS; i++) {
        if (model->calls[i].phase == PHASE_ASKED && model->calls[i].is_revalidation)
            send(model, &model->calls[i]);
    }
}

static void answer_move(struct model *model, const struct model_call *call)
{
    struct cache *cache = &model->cache;
    struct inode *parent = inode_of_directory(model, call->directory);
    struct inode *new_parent = inode_of_directory(model, call->new_directory);
    struct cache_name from = {parent, model_names[call->name], call->source};
    struct cache_name to = {new_parent, model_names[call->new_name], call->target};

    read_revalidations(model);
    if (call->succeeded) {
        if (call->kind == CALL_RENAME)
            cache_note_rename(cache, from, to, 0, call->ticket);
        else
            cache_note_unlink(cache, from);
        cache_note_entries(cache, parent, NULL, call->ticket);
        cache_note_entries(cache, new_parent, NULL, call->ticket);
        move_dentry(&model->kernel, call);
    }
    inode_release(cache, call->source);
    inode_release(cache, call->target);
}

static void end_watch(struct model *model, struct model_call *call, enum watch_state result)
{
    if (call->watch_token)
        cache_end_watch(&model->cache, inode_of_directory(model, call->directory),
                        call->watch_token, result, call->ticket);
    call->watch_token = 0;
}

static void answer(struct model *model, struct model_call *call)
{
    end_watch(model, call, call->is_watched ? WATCH_ACTIVE : WATCH_REFUSED);
    call->phase = PHASE_FREE;
    switch (call->kind) {
    case CALL_LOOKUP:
        answer_name(model, call, call->name);
        break;
    case CALL_GETATTR:
        cache_fill_attributes(&model->cache, call->inode->inode, &call->attributes, call->ticket);
        answer_getattr(model, call);
        break;
    case CALL_READDIR:
        answer_readdir(model, call);
        break;
    case CALL_OPEN:
        answer_open(model, call);
        break;
    case CALL_READ:
        call->inode->has_pages = true;
        call->inode->data_version = call->version;
        break;
    case CALL_LISTXATTR:
        cache_fill_xattr_list(&model->cache, call->inode->inode, 0,
                              (struct p9_payload){&call->version, sizeof call->version},
                              call->ticket);
        break;
    case CALL_CHMOD:
        answer_chmod(model, call);
        break;
    case CALL_CREATE:
        answer_create(model, call);
        break;
    default:
        answer_move(model, call);
    }
}

void call_advance(struct model *model, struct model_call *call)
{
    switch (call->phase) {
    case PHASE_FREE:
        return;
    case PHASE_ASKED:
        send(model, call);
        break;
    case PHASE_SENT:
        serve(&model->host, call);
        break;
    case PHASE_DONE:
        answer(model, call);
        break;
    case PHASE_ANSWERED:
        kernel_take_attributes(&model->kernel, call->inode, &call->attributes, call->expires,
                               call->attr_version);
        call->phase = PHASE_FREE;
    }
    if (call->phase == PHASE_FREE)
        hold(model, call, -1);
}

/* A change is taken to its end, as the handlers do by looking at the names. */
void call_lose(struct model *model, struct model_call *call)
{
    if (call->phase != PHASE_SENT && call->phase != PHASE_DONE)
        return;
    while (call->kind >= CALL_CHMOD && call->phase != PHASE_FREE)
        call_advance(model, call);
    if (call->kind < CALL_CHMOD) {
        end_watch(model, call, WATCH_NONE);
        call->phase = PHASE_ASKED;
    }
}
