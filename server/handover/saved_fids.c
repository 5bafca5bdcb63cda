#include "server/handover/saved_fids.h"

#include "proto/convert.h"
#include "server/handover/saved_file.h"
#include "server/ops/watch.h"

#include <errno.h>
#include <stdlib.h>

enum table_field {
    TABLE_NODES = 1, /* parents before their children */
    TABLE_ATTACHMENTS = 2,
    TABLE_FIDS = 3,
    TABLE_WATCHER = 4,
    TABLE_FID_COUNT = 5, /* a hint */
};

enum node_field {
    NODE_PARENT = 1,
    NODE_EXPORT = 2, /* of a root */
    NODE_NAME = 3,
    NODE_FD = 4,
    NODE_TYPE = 5,
    NODE_ID = 6,
    NODE_IS_UNHASHED = 7,
};

enum attachment_field {
    ATTACHMENT_EXPORT = 1,
    ATTACHMENT_ROOT = 2,
    ATTACHMENT_ACCOUNT = 3,
};

enum fid_field {
    FID_NUMBER = 1,
    FID_NODE = 2, /* absent if it has been revoked */
    FID_ATTACHMENT = 3,
    FID_ACCOUNT = 4, /* absent if it is the attachment's */
    FID_FILE = 5,
    FID_XATTR = 6,
    FID_WATCH = 7,
};

enum watch_field {
    WATCH_DESCRIPTOR = 1,
    WATCH_COOKIE = 2,
    WATCH_MOUNT_ID = 3,
};

struct writer {
    struct state *state;
    const struct server *server;
    uint32_t round; /* what has this in its `saved` is written already */
    uint32_t node_count, attachment_count;
    struct state_index path; /* of nodes, from a child upwards */
};

static uint64_t place_of_export(const struct writer *writer, const struct export *export)
{
    return (uint64_t)(export - writer->server->exports) + 1;
}

static void write_node(struct writer *writer, struct node *node, const struct export *export)
{
    struct state *state = writer->state;
    size_t item = state_begin_item(state);

    node->saved = (struct state_place){writer->round, ++writer->node_count};
    if (node->parent) {
        state_put(state, NODE_PARENT, node->parent->saved.place);
        state_put_text(state, NODE_NAME, node->key->name);
        state_put_fd(state, NODE_FD, node->fd);
        state_put(state, NODE_TYPE, node->type);
        hostfs_save_id(state, NODE_ID, &node->id);
        state_put(state, NODE_IS_UNHASHED, !node->hashed);
    } else {
        state_put(state, NODE_EXPORT, place_of_export(writer, export));
    }
    state_end(state, item);
}

/* Without recursion, since a client decides how deep its tree is. */
static void write_with_ancestors(struct writer *writer, struct node *node,
                                 const struct export *export)
{
    for (; node && node->saved.round != writer->round; node = node->parent)
        state_index_add(&writer->path, writer->state, node);
    while (writer->path.count > 0)
        write_node(writer, writer->path.each[--writer->path.count], export);
}

static void write_attachment(struct writer *writer, struct attachment *attachment)
{
    struct state *state = writer->state;
    size_t item = state_begin_item(state);

    state_put(state, ATTACHMENT_EXPORT, place_of_export(writer, attachment->export));
    state_put(state, ATTACHMENT_ROOT, attachment->root->saved.place);
    account_save(state, ATTACHMENT_ACCOUNT, attachment->account);
    state_end(state, item);
}

static void write_watch(struct state *state, const struct watch *watch)
{
    size_t start = state_begin(state, FID_WATCH);

    state_put(state, WATCH_DESCRIPTOR, (unsigned)watch->wd);
    state_put(state, WATCH_COOKIE, watch->cookie);
    state_put(state, WATCH_MOUNT_ID, watch->mount_id);
    state_end(state, start);
}

static int write_fid(struct state *state, const struct fid *fid)
{
    /* It is only reserved, by a request that will reserve it again. */
    if (!fid->node && !fid->is_revoked)
        return 0;
    size_t item = state_begin_item(state);
    state_put(state, FID_NUMBER, fid->number);
    if (fid->node) {
        state_put(state, FID_NODE, fid->node->saved.place);
        state_put(state, FID_ATTACHMENT, fid->attachment->saved.place);
        if (fid->account != fid->attachment->account)
            account_save(state, FID_ACCOUNT, fid->account);
    }
    if (fid->xattr)
        saved_file_write_xattr(state, FID_XATTR, fid->xattr);
    if (fid->watch && fid->watch->wd >= 0)
        write_watch(state, fid->watch);
    int error = fid->file ? saved_file_write(state, FID_FILE, fid->file) : 0;
    state_end(state, item);
    return error;
}

static struct fid *fid_at(struct table_entry *entry)
{
    return CONTAINER_OF(entry, struct fid, entry);
}

/* Also collects the attachments, which can be written only after the nodes. */
static void write_nodes(struct writer *writer, const struct table *fids,
                        struct state_index *attachments)
{
    size_t list = state_begin(writer->state, TABLE_NODES);

    for (struct table_entry *entry = table_first(fids); entry; entry = table_next(entry)) {
        struct attachment *attachment = fid_at(entry)->attachment;
        if (!attachment)
            continue;
        if (attachment->saved.round != writer->round) {
            attachment->saved = (struct state_place){writer->round, ++writer->attachment_count};
            state_index_add(attachments, writer->state, attachment);
            write_with_ancestors(writer, attachment->root, attachment->export);
        }
        write_with_ancestors(writer, fid_at(entry)->node, attachment->export);
    }
    state_end(writer->state, list);
}

int saved_fids_write(struct state *state, unsigned field, struct session *session)
{
    struct writer writer = {.state = state, .server = session->server, .round = ++session->saves};
    struct state_index attachments = {0};
    size_t start = state_begin(state, field);
    int error = 0;

    write_nodes(&writer, &session->fids.fids, &attachments);
    size_t list = state_begin(state, TABLE_ATTACHMENTS);
    for (size_t i = 0; i < attachments.count; i++)
        write_attachment(&writer, attachments.each[i]);
    state_end(state, list);
    list = state_begin(state, TABLE_FIDS);
    for (struct table_entry *entry = table_first(&session->fids.fids); entry && !error;
         entry = table_next(entry))
        error = write_fid(state, fid_at(entry));
    state_end(state, list);
    state_put(state, TABLE_FID_COUNT, table_count(&session->fids.fids));
    watcher_save(state, TABLE_WATCHER, &session->fids.watcher);
    state_end(state, start);
    free(attachments.each);
    free(writer.path.each);
    return error;
}

struct reader {
    struct session *session;
    const struct state_index *matches;
    struct fid_chores *chores;
    struct state_index nodes, attachments; /* each is held */
};

static struct node *read_root(struct reader *reader, const struct record *item)
{
    const struct export_match *match = record_get_indexed(item, NODE_EXPORT, reader->matches);

    if (!match)
        return NULL;
    reader->chores->drops_caches |= match->looks_different;
    return node_root(&reader->session->nodes,
                     match->export ? &match->export->root : &match->stand_in);
}

static struct node *read_node(struct reader *reader, const struct record *item)
{
    struct node *parent = record_get_indexed(item, NODE_PARENT, &reader->nodes);
    const char *name = record_get_text(item, NODE_NAME);

    if (!parent)
        return read_root(reader, item);
    /* A file that was made with O_TMPFILE has the empty name. */
    if (!name || strlen(name) > P9_NAME_MAX || (*name && p9_name_check(p9_string_of(name)) != 0))
        return NULL;
    struct lookup_result found = {record_take_fd(item, NODE_FD),
                                  (mode_t)record_get(item, NODE_TYPE),
                                  hostfs_restore_id(item, NODE_ID)};
    return node_adopt(parent, name, &found, !record_get(item, NODE_IS_UNHASHED));
}

static struct attachment *read_attachment(struct reader *reader, const struct record *item)
{
    const struct export_match *match = record_get_indexed(item, ATTACHMENT_EXPORT, reader->matches);
    struct node *root = record_get_indexed(item, ATTACHMENT_ROOT, &reader->nodes);
    struct account *account = account_restore(item, ATTACHMENT_ACCOUNT);
    struct attachment *attachment = match && root && account ? malloc(sizeof *attachment) : NULL;

    if (attachment)
        *attachment = (struct attachment){
            .references = 1, .export = match->export, .root = node_hold(root), .account = account};
    else
        account_release(account);
    return attachment;
}

static bool is_replaced_root(const struct reader *reader, const struct fid *fid)
{
    for (size_t i = 0; !fid->node->parent && i < reader->matches->count; i++) {
        const struct export_match *match = reader->matches->each[i];
        if (match->is_replaced && match->export == fid->attachment->export)
            return true;
    }
    return false;
}

static int read_watch(struct reader *reader, const struct record *saved, struct fid *fid)
{
    fid->watch = malloc(sizeof *fid->watch);
    if (!fid->watch)
        return -ENOMEM;
    *fid->watch = (struct watch){.fid = fid,
                                 .cookie = record_get(saved, WATCH_COOKIE),
                                 .mount_id = record_get(saved, WATCH_MOUNT_ID),
                                 .wd = -1};
    if (is_replaced_root(reader, fid))
        state_index_add(&reader->chores->unwatched, saved->state, fid);
    return watcher_add(&fid->table->watcher, fid->watch,
                       (int)(record_get(saved, WATCH_DESCRIPTOR) & INT32_MAX));
}

static int fill_fid(struct reader *reader, const struct record *item, struct fid *fid)
{
    struct node *node = record_get_indexed(item, FID_NODE, &reader->nodes);
    struct attachment *attachment = record_get_indexed(item, FID_ATTACHMENT, &reader->attachments);
    struct record part;
    int error = 0;

    if (!node || !attachment) {
        fid_revoke(fid);
        return 0;
    }
    fid_make(fid, attachment, node);
    struct account *account = account_restore(item, FID_ACCOUNT);
    if (account) {
        account_release(fid->account);
        fid->account = account;
    }
    if (!attachment->export)
        state_index_add(&reader->chores->revoked, item->state, fid);
    if (record_open(&part, item, FID_FILE))
        error = saved_file_read(&part, reader->session, fid);
    if (!error && record_open(&part, item, FID_XATTR))
        error = saved_file_read_xattr(&part, fid);
    if (!error && record_open(&part, item, FID_WATCH))
        error = read_watch(reader, &part, fid);
    return error;
}

static int read_fid(struct reader *reader, const struct record *item)
{
    /* A number that is there twice would only hide a fid, and looking would double the pause. */
    struct fid *fid = fid_reserve(&reader->session->fids, (uint32_t)record_get(item, FID_NUMBER));
    int error = fid ? fill_fid(reader, item, fid) : -ENOMEM;

    fid_release(fid);
    return error;
}

static void read_lists(struct reader *reader, const struct record *table)
{
    struct session *session = reader->session;
    struct state *state = table->state;
    size_t expected = (size_t)MIN(record_get(table, TABLE_FID_COUNT), state->size);
    struct record item;

    for (struct record_list list = record_list(table, TABLE_NODES); record_next(&list, &item);) {
        struct node *node = read_node(reader, &item);
        if (!node)
            state_fail(state, -EBADMSG);
        else if (!state_index_add(&reader->nodes, state, node))
            node_release(node);
        table_expect(&session->nodes.by_key, expected);
    }
    for (struct record_list list = record_list(table, TABLE_ATTACHMENTS);
         record_next(&list, &item);) {
        struct attachment *attachment = read_attachment(reader, &item);
        if (!attachment)
            state_fail(state, -EBADMSG);
        else if (!state_index_add(&reader->attachments, state, attachment))
            attachment_release(attachment);
    }
    for (struct record_list list = record_list(table, TABLE_FIDS); record_next(&list, &item);) {
        state_fail(state, read_fid(reader, &item));
        table_expect(&session->fids.fids, expected);
    }
}

void saved_fids_read(const struct record *parent, unsigned field, struct session *session,
                     const struct state_index *matches, struct fid_chores *chores)
{
    struct reader reader = {.session = session, .matches = matches, .chores = chores};
    struct record table;

    record_open(&table, parent, field);
    watcher_restore(&table, TABLE_WATCHER, &session->fids.watcher, session->shard->executor.base,
                    &watch_watcher_ops);
    read_lists(&reader, &table);
    for (size_t i = 0; i < reader.attachments.count; i++)
        attachment_release(reader.attachments.each[i]);
    for (size_t i = 0; i < reader.nodes.count; i++)
        node_release(reader.nodes.each[i]);
    free(reader.attachments.each);
    free(reader.nodes.each);
}

void saved_fids_settle(struct session *session, struct fid_chores *chores, bool is_committed)
{
    struct watcher *watcher = &session->fids.watcher;

    if (is_committed) {
        for (size_t i = 0; i < chores->unwatched.count; i++)
            watcher_end(watcher, ((struct fid *)chores->unwatched.each[i])->watch);
        for (size_t i = 0; i < chores->revoked.count; i++)
            fid_revoke(chores->revoked.each[i]);
        if (chores->drops_caches)
            watcher_report_overflow(watcher);
    }
    free(chores->unwatched.each);
    free(chores->revoked.each);
}
