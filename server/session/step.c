#include "server/session/step.h"

#include "proto/codec.h"
#include "proto/convert.h"
#include "server/session/chain.h"
#include "server/session/operation.h"

static struct server *server_of(const struct request *request)
{
    return request->connection->shard->server;
}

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
    connection_log(request->connection, "refused %s: it would exceed %s",
                   p9_type_name(request->in.type), flag);
    return error;
}

static struct fid *hold_fid(const struct request *request, uint32_t number)
{
    struct fid *fid = fid_find(&request->connection->fids, number);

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
    struct fid_table *table = &request->connection->fids;

    if (number == P9_NOFID || fid_find(table, number))
        return -EBADF;
    if (table_count(&table->fids) >= server_of(request)->limits.fids)
        return step_refuse(request, -EMFILE, "--max-fids");
    request->step.new_fid = fid_reserve(table, number);
    return request->step.new_fid ? 0 : -ENOMEM;
}

int step_claim_fid(struct request *request)
{
    struct fid *fid = request->step.fid;

    if (fid->changing || fid->file)
        return -EBADF;
    fid->changing = request->step.changes_fid = true;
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
    request->step.room = MIN(count, request->connection->msize - P9_READ_REPLY_HEAD);
}

int step_allocate_reply(struct request *request)
{
    struct step *step = &request->step;
    int error = request->chain.active ? chain_reserve(request, step->room) : 0;

    if (error || step->buffer)
        return error;
    step->buffer = buffer_get(&request->connection->shard->buffers, step->room);
    if (!step->buffer)
        return -ENOMEM;
    request->out.payload.data = step->buffer->data;
    return 0;
}

void step_release_reply(struct step *step)
{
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
    step->attribute_options = (struct attribute_options){
        .mounts = &server_of(request)->mounts,
        .root_device = export->root.id.device,
        .mapped = step->rules->map_owners,
        .dialect = request->connection->dialect > 0,
        /* Clients of version 1 take a second gen for a file that has replaced the first. */
        .tags_mounts = request->connection->dialect != 1,
    };
    return identity_resolve(&step->identity, &server_of(request)->privilege, step->rules,
                            &request->connection->peer, account);
}

static int act_for_caller(struct request *request)
{
    struct fid *fid = request->step.fid;
    const struct export *export = fid->attachment->export;
    struct account *caller = request->chain.caller;
    int error = step_set_identity(request, export, caller ? caller : fid->account);

    /* A peer that acts only as itself may name itself, but its groups are not for it to say. */
    if (error == -EPERM && caller && caller->uid == fid->account->uid)
        error = step_set_identity(request, export, fid->account);
    return error;
}

static int take_fid(struct request *request)
{
    struct step *step = &request->step;
    const struct operation *operation = step->operation;
    struct fid *fid = step->fid = hold_fid(request, request->in.fid);

    if (!fid)
        return -EBADF;
    if (operation->flags & CLUNKS) {
        fid_remove(fid);
        request->committed = true;
    }
    if (fid->xattr ? !(operation->flags & ON_XATTR_TOO)
                   : (operation->flags & ON_OPENED) && !fid->file)
        return -EBADF;
    if ((operation->flags & ON_DIRECTORY) && !S_ISDIR(fid->node->type))
        return -ENOTDIR;
    int error = act_for_caller(request);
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
    struct connection *connection = request->connection;
    struct step *step = &request->step;
    uint8_t type = request->in.type;
    const struct operation *operation = step->operation = operation_of(type);

    if (!operation || (type >= P9_FIRST_DIALECT_TYPE && !connection->dialect) ||
        (operation->feature & ~connection->features) ||
        (request->chain.active && (operation->flags & UNCHAINED)))
        return -EOPNOTSUPP;
    if (!connection->msize && type != P9_TVERSION)
        return -EPROTO;
    connection->shard->operations[type]++;
    request->out.type = type + 1;
    request->out.payload = (struct p9_payload){0};
    request->job.waits = operation->flags & WAITS;
    request->job.work_queue = &connection->shard->general_queue;
    step->features = connection->features;
    step->found.fd = -1;

    int next = p9_type_has_fid(type) && type != P9_TATTACH ? take_fid(request) : 0;
    if (next == 0)
        next = operation->prepare ? operation->prepare(request) : NEXT_WORK;
    step->prepared = next > NEXT_REPLY;
    return next;
}

static int run_finish(struct request *request, int error)
{
    const struct operation *operation = request->step.operation;

    return operation->finish ? operation->finish(request, error) : error;
}

static void end_restoring(struct step *step)
{
    if (!step->restoring)
        return;
    node_unpin(step->restoring_in);
    node_release(step->restoring_in);
    node_release(step->restoring);
    step->restoring = NULL;
}

int step_abandon(struct request *request, int error)
{
    end_restoring(&request->step);
    if (request->step.prepared)
        run_finish(request, error);
    return error;
}

/* Out of descriptors, a request gets one more try after the cached ones have gone. */
static bool retry_with_descriptors(struct request *request)
{
    struct step *step = &request->step;
    struct node_cache *cache = &request->connection->shard->nodes;

    if (step->result != -EMFILE)
        return false;
    if (step->shed || cache->count == 0) {
        connection_log(request->connection, "out of descriptors; raise the limit (ulimit -n)");
        return false;
    }
    step->shed = true;
    node_cache_trim(cache, cache->count / 2);
    request_proceed(request, NEXT_LATER);
    return true;
}

/* Bulk replies get their memory at the last moment, so that requests which wait for a dead file
 * system, or for a client that does not read, hold none. */
static bool admit(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);

    if (request->step.room == 0 || request->step.buffer)
        return true;
    if (connection_is_congested(request->connection) || chain_must_wait(request)) {
        request_throttle(request);
        return false;
    }
    int error = step_allocate_reply(request);
    if (error)
        request_proceed(request, run_finish(request, error));
    return !error;
}

static void work(struct job *job, void *thread_state)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    struct step *step = &request->step;

    step->credentials = thread_state;
    step->result =
        credentials_assume(thread_state, &server_of(request)->capabilities, &step->identity);
    if (step->result == 0)
        step->result = step->operation->work(request);
}

static void finish(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);

    if (!retry_with_descriptors(request))
        request_proceed(request, run_finish(request, request->step.result));
}

static int restore_as(struct request *request, struct credentials *credentials,
                      const struct identity *identity)
{
    struct step *step = &request->step;
    int error = credentials_assume(credentials, &server_of(request)->capabilities, identity);

    if (error)
        return error;
    return attributes_lookup(&step->attribute_options, step->restoring_in->fd,
                             &step->restoring_in->id, request->restore_name, &step->restored);
}

static void restore_work(struct job *job, void *thread_state)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    struct step *step = &request->step;
    struct identity itself = identity_of_server(&server_of(request)->privilege);

    step->result = restore_as(request, thread_state, &itself);
    /* NFS with root_squash refuses the server a directory that the fid's user may search. */
    if (step->result == -EACCES)
        step->result = restore_as(request, thread_state, &step->identity);
}

static void restore_finish(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    struct step *step = &request->step;
    int error = step->result ? step->result : node_restore(step->restoring, &step->restored);

    /* This connection may have renamed it meanwhile. */
    if (error && (step->restoring->parent != step->restoring_in ||
                  strcmp(step->restoring->key->name, request->restore_name) != 0))
        error = 0;
    end_restoring(step);
    if (!error)
        step_submit(request);
    else if (!retry_with_descriptors(request))
        request_proceed(request, run_finish(request, error == -ENOENT ? -ESTALE : error));
}

/* Finds one evicted node again. The depth of a path costs rounds, not stack. */
static void restore(struct request *request, struct node *node)
{
    struct step *step = &request->step;

    step->restoring = node_hold(node);
    step->restoring_in = node_hold(node->parent);
    node_pin(node->parent);
    memcpy(request->restore_name, node->key->name, strlen(node->key->name) + 1);
    request->job.admit = NULL;
    request->job.work = restore_work;
    request->job.finish = restore_finish;
    request->job.work_queue = &node->parent->filesystem->work_queue;
    executor_submit(&request->connection->shard->executor, &request->job);
}

static void visit_next_shard(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    struct server *server = server_of(request);
    uint64_t *visited = &request->step.progress;

    if (*visited == server->shard_count) {
        request_proceed(request, run_finish(request, 0));
        return;
    }
    request->step.operation->visit(request, &server->shards[(*visited)++]);
    executor_post(*visited < server->shard_count ? &server->shards[*visited].executor
                                                 : &request->connection->shard->executor,
                  job);
}

void step_submit(struct request *request)
{
    struct step *step = &request->step;
    struct shard *shard = request->connection->shard;
    struct node_ref *refs[] = {&step->main, &step->other};

    if (step->operation->visit && !step->has_visited) {
        step->progress = 0;
        request->job.finish = visit_next_shard;
        executor_post(&shard->server->shards[0].executor, &request->job);
        return;
    }
    for (size_t i = 0; i < ARRAY_LENGTH(refs); i++) {
        struct node_ref *ref = refs[i];
        if (!ref->node || ref->pinned)
            continue;
        if (ref->node->fd < 0) {
            restore(request, node_first_evicted(ref->node));
            node_cache_trim(&shard->nodes, shard->nodes.limit);
            return;
        }
        node_pin(ref->node);
        ref->pinned = true;
    }
    node_cache_trim(&shard->nodes, shard->nodes.limit);
    request->job.admit = admit;
    request->job.work = work;
    request->job.finish = finish;
    if (step->main.node)
        request->job.work_queue = &step->main.node->filesystem->work_queue;
    /* A chain that ends before the next begins holds less memory, and holds it in the cache. */
    request->job.urgent = request->chain.used > 0;
    executor_submit(&shard->executor, &request->job);
}

void step_release(struct request *request)
{
    struct step *step = &request->step;

    if (step->changes_fid)
        step->fid->changing = false;
    if (step->new_fid && !step->new_fid->node)
        fid_remove(step->new_fid);
    step_set_node(&step->main, NULL);
    step_set_node(&step->other, NULL);
    fid_release(step->fid);
    fid_release(step->other_fid);
    fid_release(step->new_fid);
    account_release(step->account);
    buffer_release(step->buffer);
}
