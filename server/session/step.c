#include "server/session/step.h"

#include "proto/codec.h"
#include "proto/convert.h"
#include "server/session/chain.h"
#include "server/session/own_events.h"
#include "server/session/usage.h"

void step_set_node(struct node_ref *ref, struct node *node)
{
    struct node_ref old = *ref;

    *ref = (struct node_ref){node ? node_hold(node) : NULL, false};
    if (old.pinned)
        node_unpin(old.node);
    node_release(old.node);
}

int step_refuse(struct request *request, int error, const char *flag)
{
    session_log(request->session, "refused %s: it would exceed %s", p9_type_name(request->in.type),
                flag);
    return error;
}

int step_claim(struct request *request, enum resource resource, uint64_t amount, int error)
{
    const char *limit = usage_claim(request->session, resource, amount);

    return limit ? step_refuse(request, error, limit) : 0;
}

static struct fid *hold_fid(const struct request *request, uint32_t number)
{
    struct fid *fid = fid_find(&request->session->fids, number);

    return fid && fid->node ? fid_hold(fid) : NULL;
}

int step_take_other_fid(struct request *request, uint32_t number)
{
    struct step *step = &request->step;

    step->other_fid = hold_fid(request, number);
    if (!step->other_fid || step->other_fid->xattr)
        return -EBADF;
    if (step->other_fid->attachment->export != step->fid->attachment->export)
        return -EXDEV;
    step->other_file = step->other_fid->file;
    step_set_node(&step->other, step->other_fid->node);
    return 0;
}

int step_take_new_fid(struct request *request, uint32_t number)
{
    struct fid_table *table = &request->session->fids;

    if (number == P9_NOFID || fid_find(table, number))
        return -EBADF;
    if (table_count(&table->fids) >= request->session->server->limits.fids)
        return step_refuse(request, -EMFILE, "--max-fids");
    const char *limit = usage_claim_fid(request->session);
    if (limit)
        return step_refuse(request, -ENOMEM, limit);
    request->step.new_fid = fid_reserve(table, number);
    return request->step.new_fid ? 0 : -ENOMEM;
}

int step_claim_fid(struct request *request)
{
    struct fid *fid = request->step.fid;

    if (fid->claimed || fid->file)
        return -EBADF;
    fid->claimed = request->step.claims_fid = true;
    return 0;
}

int step_take_name(char name[P9_NAME_MAX + 1], struct p9_string text)
{
    int error = p9_name_check(text);

    if (!error) {
        memcpy(name, text.data, text.length);
        name[text.length] = '\0';
    }
    return error;
}

void step_set_reply_room(struct request *request, uint32_t count)
{
    request->step.room = MIN(count, request->session->msize - P9_READ_REPLY_HEAD);
}

int step_allocate_reply(struct request *request)
{
    struct step *step = &request->step;
    int error = request->chain.active ? chain_reserve(request, step->room) : 0;

    if (error || step->buffer)
        return error;
    step->buffer = buffer_get(&request->session->shard->buffers, step->room);
    if (!step->buffer)
        return -ENOMEM;
    request->session->requests.reply_bytes += step->buffer->capacity;
    request->out.payload.data = step->buffer->data;
    return 0;
}

void step_release_reply(struct request *request)
{
    struct step *step = &request->step;

    if (!step->buffer)
        return;
    request->session->requests.reply_bytes -= step->buffer->capacity;
    buffer_release(step->buffer);
    step->buffer = NULL;
}

int step_set_identity(struct request *request, const struct export *export, struct account *account)
{
    struct step *step = &request->step;

    account_hold(account);
    account_release(step->account);
    step->account = account;
    step->rules = export->rules;
    int error = identity_resolve(&step->identity, &request->session->server->privilege, step->rules,
                                 &request->session->peer, account);
    step->attribute_options = (struct attribute_options){
        .mounts = &request->session->server->mounts,
        .root_device = export->root.id.device,
        .maps = step->identity.maps,
        .mapped = step->rules->map_owners,
        .dialect = request->session->dialect > 0,
        /* A client of dialect 1 would take a different gen to mean that the file was replaced. */
        .tags_mounts = request->session->dialect != 1,
    };
    return export->is_removed ? -ESTALE : error;
}

int step_assume(struct request *request, const struct identity *identity)
{
    return credentials_assume(request->step.credentials, &request->session->server->capabilities,
                              identity);
}

struct p9_qid step_qid(const struct step *step, const struct node *node)
{
    return attributes_qid(&step->attribute_options, node->id.device, node->id.inode, node->type);
}

/* The caller is the user that a Tchain names, or else the fid's. */
static int set_caller_identity(struct request *request)
{
    struct fid *fid = request->step.fid;
    const struct export *export = fid->attachment->export;
    struct account *caller = request->chain.caller;
    int error = step_set_identity(request, export, caller ? caller : fid->account);

    /* An untrusted local peer may name its own uid, but gets the groups of the fid's account. */
    if (error == -EPERM && caller && caller->uid == fid->account->uid)
        error = step_set_identity(request, export, fid->account);
    return error;
}

/* For a request whose fid is not usable. */
static int refuse_fid(struct request *request)
{
    struct fid *fid = fid_find(&request->session->fids, request->in.fid);

    if (!fid || !fid->is_revoked)
        return -EBADF;
    if (request->step.operation->flags & CLUNKS)
        fid_remove(fid);
    return -ESTALE;
}

static int take_fid(struct request *request)
{
    struct step *step = &request->step;
    const struct operation *operation = step->operation;
    struct fid *fid = step->fid = hold_fid(request, request->in.fid);

    if (!fid)
        return refuse_fid(request);
    if (operation->flags & CLUNKS) {
        fid_remove(fid);
        request->committed = true;
    }
    if (fid->xattr && !(operation->flags & ON_XATTR_TOO))
        return -EBADF;
    if (!fid->xattr && !fid->file && (operation->flags & ON_OPENED))
        return -EBADF;
    if ((operation->flags & ON_DIRECTORY) && !S_ISDIR(fid->node->type))
        return -ENOTDIR;
    int error = set_caller_identity(request);
    if (error)
        return error;
    if (step->rules->read_only &&
        ((operation->flags & MODIFIES) || (operation->modifies && operation->modifies(request))))
        return -EROFS;
    step->identity.writes_data = operation->flags & WRITES_DATA;
    step->file = fid->file;
    step_set_node(&step->main, fid->node);
    return 0;
}

int step_prepare(struct request *request)
{
    struct session *session = request->session;
    struct step *step = &request->step;
    uint8_t type = request->in.type;
    const struct operation *operation = step->operation = session->server->operations[type];

    if (!operation || (type >= P9_FIRST_DIALECT_TYPE && !session->dialect) ||
        (operation->feature & ~session->features) ||
        (request->chain.active && (operation->flags & UNCHAINED)))
        return -EOPNOTSUPP;
    if (!session->msize && type != P9_TVERSION)
        return -EPROTO;
    session->shard->operations[type]++;
    request->out.type = type + 1;
    request->out.payload = (struct p9_payload){0};
    request->job.waits = operation->flags & WAITS;
    request->job.work_queue = &session->shard->general_queue;
    step->features = session->features;
    step->found.fd = -1;

    /* The fid of Tattach is one to be made. */
    int error = p9_type_has_fid(type) && type != P9_TATTACH ? take_fid(request) : 0;
    if (error)
        return error;
    int next = operation->prepare ? operation->prepare(request) : NEXT_WORK;
    step->prepared = next > NEXT_REPLY;
    return next;
}

struct node *step_pin_nodes(struct step *step)
{
    struct node_ref *refs[] = {&step->main, &step->other};

    for (size_t i = 0; i < ARRAY_LENGTH(refs); i++) {
        struct node_ref *ref = refs[i];
        if (!ref->node || ref->pinned)
            continue;
        if (ref->node->fd < 0)
            return ref->node;
        node_pin(ref->node);
        ref->pinned = true;
    }
    return NULL;
}

void step_release(struct request *request)
{
    struct step *step = &request->step;

    own_events_end(request, false);
    if (step->claims_fid)
        step->fid->claimed = false;
    if (step->new_fid && !step->new_fid->node)
        fid_remove(step->new_fid);
    step_set_node(&step->main, NULL);
    step_set_node(&step->other, NULL);
    fid_release(step->fid);
    fid_release(step->other_fid);
    fid_release(step->new_fid);
    account_release(step->account);
    step_release_reply(request);
}
