#include "server/ops/walk.h"

#include "server/session/step.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

static int descend_work(struct request *request)
{
    struct step *step = &request->step;

    return attributes_lookup(&step->attribute_options, step->main.node->fd, &step->main.node->id,
                             request->name, &step->found);
}

static int descend_finish(struct request *request)
{
    struct step *step = &request->step;
    struct node *child = node_child(step->main.node, request->name, &step->found);

    if (!child)
        return -ENOMEM;
    step_set_node(&step->main, child);
    node_release(child);
    return 0;
}

static struct p9_qid qid_here(const struct step *step)
{
    return step_qid(step, step->main.node);
}

/* Only the first name's failure is an Rlerror. A later one gives a short Rwalk. */
static int walk_fail(const struct request *request, int error)
{
    return request->out.walked.count == 0 ? error : NEXT_REPLY;
}

/* Goes through the names that need no look-up, and asks for work at the first that does. */
static int continue_walk(struct request *request)
{
    struct step *step = &request->step;
    struct p9_rwalk *walked = &request->out.walked;

    while (walked->count < request->in.walk.count) {
        struct p9_string name = request->in.walk.names[walked->count];
        struct node *here = step->main.node;
        if (!S_ISDIR(here->type))
            return walk_fail(request, -ENOTDIR);
        if (p9_string_is(name, "..")) {
            /* Never the kernel's "..": the host may have moved this directory out of the export. */
            if (here != step->fid->attachment->root && here->parent)
                step_set_node(&step->main, here->parent);
        } else if (!p9_string_is(name, ".")) {
            int error = step_take_name(request->name, name);
            return error ? walk_fail(request, error) : NEXT_WORK;
        }
        walked->qids[walked->count++] = qid_here(step);
    }
    if (step->new_fid)
        fid_make(step->new_fid, step->fid->attachment, step->main.node);
    else if (step->claims_fid)
        fid_move(step->fid, step->main.node);
    return NEXT_REPLY;
}

static int walk_prepare(struct request *request)
{
    const struct p9_twalk *walk = &request->in.walk;
    int error = 0;

    if (walk->newfid != request->in.fid)
        error = step_take_new_fid(request, walk->newfid);
    else if (walk->count > 0)
        error = step_claim_fid(request);

    request->out.walked.count = 0;
    return error ? error : continue_walk(request);
}

static int walk_finish(struct request *request, int error)
{
    if (!error)
        error = descend_finish(request);
    if (error)
        return walk_fail(request, error);
    request->out.walked.qids[request->out.walked.count++] = qid_here(&request->step);
    return continue_walk(request);
}

const struct operation op_walk = {
    .prepare = walk_prepare, .work = descend_work, .finish = walk_finish};

/* step.state of a Tattach. It first looks up its account, while it has no main node, and then walks
 * from the export's root. */
struct attach_state {
    struct attachment attachment; /* first, since attachment_release frees the whole */
    struct p9_string below;       /* the part of the aname that is still to be walked */
};

static int refuse_attach(struct request *request, int error, const char *reason)
{
    const struct p9_string aname = request->in.attach.aname;

    session_log(request->session, "refused to attach \"%.*s\": %s", MIN(aname.length, 256),
                aname.data, reason);
    return error;
}

static int refuse_peer(struct request *request, int error, const char *why)
{
    char allowance[INET6_ADDRSTRLEN];
    char reason[256];

    rules_suggest(&request->session->peer, allowance, sizeof allowance);
    snprintf(reason, sizeof reason, "%s; to trust it, add --allow %s", why, allowance);
    return refuse_attach(request, error, reason);
}

static void log_attach(const struct request *request, const struct attachment *attachment)
{
    const struct attachment *last = LIST_NEXT(attachment, link);

    /* ninepin-mount attaches twice. */
    if (last && last->export == attachment->export &&
        last->account->uid == attachment->account->uid)
        return;
    session_log_event(request->session, "attached %s as uid %u", export_label(attachment->export),
                      attachment->account->uid);
}

static int continue_attach(struct request *request)
{
    struct step *step = &request->step;
    struct attach_state *attach_state = step->state;
    struct p9_string name = export_next_name(&attach_state->below);

    if (!S_ISDIR(step->main.node->type))
        return refuse_attach(request, -ENOTDIR, "that is not a directory; links are not followed");
    if (name.length > 0) {
        int error = step_take_name(request->name, name);
        return error ? refuse_attach(request, error, "an aname cannot have \"..\" or such a name")
                     : NEXT_WORK;
    }
    attach_state->attachment.root = node_hold(step->main.node);
    fid_make(step->new_fid, &attach_state->attachment, step->main.node);
    request->out.qid = qid_here(step);
    session_end_handshake(request->session);
    log_attach(request, &attach_state->attachment);
    return NEXT_REPLY;
}

static int attach_from_root(struct request *request)
{
    struct attachment *attachment = request->step.state;
    if (!attachment->account)
        return -ENOMEM;
    int error = step_set_identity(request, attachment->export, attachment->account);
    if (error)
        return error;
    struct node *root = node_root(&request->session->nodes, &attachment->export->root);
    if (!root)
        return -ENOMEM;
    request->job.waits = false;
    step_set_node(&request->step.main, root);
    node_release(root);
    return continue_attach(request);
}

/* Stores in request->name the name or number of the user that the attach is for. */
static void name_user(struct request *request, enum admission admission)
{
    const struct p9_tattach *attach = &request->in.attach;

    if (admission == ADMIT_AS_ITSELF)
        snprintf(request->name, sizeof request->name, "%u", request->session->peer.uid);
    else if (attach->n_uname != P9_NONUNAME)
        snprintf(request->name, sizeof request->name, "%u", attach->n_uname);
    else if (step_take_name(request->name, attach->uname) != 0 || strchr(request->name, ':'))
        snprintf(request->name, sizeof request->name, "%u", NOBODY);
}

static int attach_finish(struct request *request, int error);

static int attach_prepare(struct request *request)
{
    const struct p9_tattach *attach = &request->in.attach;
    struct session *session = request->session;
    const struct server *server = session->server;
    struct p9_string below;
    const struct export *export =
        export_find(server->exports, server->export_count, attach->aname, &below);

    if (!export)
        return refuse_attach(request, -ENOENT, "there is no such export; check the client's aname");
    if (export->is_removed)
        return refuse_attach(request, -ENOENT, "that export has been removed");
    const struct rules *rules = export->rules;
    enum admission admission = identity_admission(&server->privilege, rules, &session->peer);
    if (admission == ADMIT_NEVER)
        return refuse_peer(request, -EACCES, "the peer is not trusted");
    if (admission == ADMIT_AS_ITSELF && attach->n_uname != P9_NONUNAME &&
        attach->n_uname != session->peer.uid)
        return refuse_peer(request, -EPERM, "the peer may act only as itself");
    if (export->root.fd < 0)
        return refuse_attach(request, -ENOENT, "the export's directory is missing");
    if (attach->afid != P9_NOFID)
        return -EBADF;
    int error = step_take_new_fid(request, request->in.fid);
    if (error)
        return error;
    struct attach_state *attach_state = malloc(sizeof *attach_state);
    if (!attach_state)
        return -ENOMEM;
    *attach_state = (struct attach_state){{.references = 1, .export = export}, below};
    request->step.state = attach_state;

    if (admission == ADMIT_AS_ITSELF && session->peer.account) {
        attach_state->attachment.account = account_hold(session->peer.account);
        return attach_finish(request, 0);
    }
    name_user(request, admission);
    request->job.work_queue = &session->shard->account_queue;
    request->job.waits = true;
    return NEXT_WORK;
}

/* Work. Gives the account the groups of the host's user that an id map makes of it. */
static int follow_id_map(const struct session *session, struct attachment *attachment)
{
    const struct server *server = session->server;
    const struct id_maps *maps =
        identity_maps(&server->privilege, attachment->export->rules, &session->peer);
    uid_t uid = attachment->account->uid;
    uid_t host_uid = identity_host_uid(maps, uid);
    struct account *found;
    char name[16];

    if (host_uid == uid || host_uid == ID_NONE)
        return 0;
    snprintf(name, sizeof name, "%u", host_uid);
    int error = privsep_find_account(server->privsep, name, &found);
    if (error)
        return error;
    found->uid = uid;
    account_release(attachment->account);
    attachment->account = found;
    return 0;
}

static int attach_work(struct request *request)
{
    struct attachment *attachment = request->step.state;

    if (request->step.main.node)
        return descend_work(request);
    int error = privsep_find_account(request->session->server->privsep, request->name,
                                     &attachment->account);
    if (error == -ENOENT)
        attachment->account = account_new(NOBODY, NOBODY, 0);
    else if (error)
        return error;
    return attachment->account ? follow_id_map(request->session, attachment) : -ENOMEM;
}

static int attach_finish(struct request *request, int error)
{
    bool has_root = request->step.main.node;
    int next;

    if (!error && has_root)
        error = descend_finish(request);
    if (error)
        next = error == -EINTR ? error : refuse_attach(request, error, strerror(-error));
    else
        next = has_root ? continue_attach(request) : attach_from_root(request);
    if (next != NEXT_WORK)
        attachment_release(request->step.state);
    return next;
}

const struct operation op_attach = {
    .prepare = attach_prepare, .work = attach_work, .finish = attach_finish};
