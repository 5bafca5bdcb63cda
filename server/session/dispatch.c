#include "server/session/dispatch.h"

#include "server/session/chain.h"
#include "server/session/host_groups.h"
#include "server/session/order.h"
#include "server/session/own_events.h"
#include "server/session/pacing.h"
#include "server/session/restore.h"
#include "server/session/step.h"
#include "server/session/usage.h"

#include <assert.h>

enum {
    MAX_EMFILE_RETRIES = 100, /* 10 ms apart */
};

static void proceed(struct request *request, int next);

/* Frees an ACTIVE request. Returns the Tflush that waited for it, now ACTIVE, or NULL. */
static struct request *end(struct request *request)
{
    struct request *flush = request->next_flush;

    step_release(request);
    chain_release(request);
    order_leave(request);
    session_schedule(request->session);
    request_free(request);
    if (flush)
        request_set_state(flush, REQUEST_ACTIVE);
    return flush;
}

/* Sends `out` and ends the request, and then likewise each Tflush behind it. Accepts NULL. */
static void send_replies(struct request *request)
{
    while (request) {
        struct session *session = request->session;
        struct buffer *owner =
            request->chain.replies ? request->chain.replies : request->step.buffer;
        request->out.tag = request->tag;
        if (session_send(session, &request->out, owner) != 0) {
            /* The operation has had its effect, so its reply must not be lost. */
            request_set_state(request, REQUEST_REPLY_DELAYED);
            session_retry_soon(session);
            return;
        }
        counters_add_request(&session->counters, clock_now() - request->started,
                             request->out.type == P9_RLERROR || request->step.result < 0);
        request = end(request);
    }
}

static void set_result(struct request *request, int error)
{
    if (error) {
        request->out.type = P9_RLERROR;
        request->out.ecode = (uint32_t)-error;
        request->out.payload = (struct p9_payload){0};
    }
    request->step.result = error;
}

static int run_finish(struct request *request, int error)
{
    const struct operation *operation = request->step.operation;

    return operation->finish ? operation->finish(request, error) : error;
}

/* Lets the operation's finish clean up after work that will not run. */
static void abandon(struct request *request, int error)
{
    restore_release(request);
    if (request->step.prepared)
        run_finish(request, error);
}

/* The quota had room, so after EMFILE descriptors are in caches or waiting to be closed, maybe on a
 * shard that has yet to run. Closes half of this one's cache, and returns whether to try again. */
static bool free_descriptors_for_retry(struct request *request)
{
    struct step *step = &request->step;
    struct node_cache *cache = &request->session->shard->nodes;

    if (step->emfile_retries == MAX_EMFILE_RETRIES) {
        session_log(request->session, "out of descriptors; raise the limit (ulimit -n)");
        return false;
    }
    if (step->emfile_retries++ == 0)
        node_cache_trim(cache, cache->count / 2);
    return true;
}

static void finish_work(struct request *request, int error)
{
    bool retry = error == -EMFILE ? free_descriptors_for_retry(request) : false;

    proceed(request, retry ? NEXT_LATER : run_finish(request, error));
}

/* A session with a long backlog would otherwise never be quiet enough to hand over. Operations that
 * cannot be chained act on the session itself, some of them before their work. */
static bool is_left_to_successor(const struct request *request)
{
    const struct step *step = &request->step;

    return request->session->is_paused && !step->has_worked &&
           !(step->operation->flags & UNCHAINED) && request_is_repeatable(request);
}

/* Large replies get their buffer at the last moment, so that requests which wait for a dead file
 * system, or for a client that does not read, hold none. */
static bool on_admit(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);

    if (is_left_to_successor(request)) {
        own_events_end(request, false);
        request_set_state(request, REQUEST_ACTIVE);
        request_set_state(request, REQUEST_HELD);
        return false;
    }
    if (request->step.room == 0 || request->step.buffer)
        return true;
    if (session_is_congested(request->session) || chain_must_wait(request) ||
        !usage_claim_reply(request)) {
        request_set_state(request, REQUEST_ACTIVE);
        request_set_state(request, REQUEST_THROTTLED);
        return false;
    }
    int error = step_allocate_reply(request);
    if (error) {
        request_set_state(request, REQUEST_ACTIVE);
        proceed(request, run_finish(request, error));
    }
    return !error;
}

static void on_work(struct job *job, void *thread_state)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    struct step *step = &request->step;

    step->credentials = thread_state;
    step->result = step_assume(request, &step->identity);
    if (step->result == 0)
        step->result = step->operation->work(request);
}

static void on_work_done(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    struct session *session = request->session;

    request_set_state(request, REQUEST_ACTIVE);
    request->step.has_worked = true;
    own_events_end(request, request->step.result == 0);
    finish_work(request, request->step.result);
    dispatch_advance(session); /* in this batch of jobs, so that the replies leave together */
}

static void on_restore_work(struct job *job, void *thread_state)
{
    struct request *request = CONTAINER_OF(job, struct request, job);

    request->step.credentials = thread_state;
    request->step.result = restore_work(request);
}

static void on_restore_done(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);

    request_set_state(request, REQUEST_ACTIVE);
    int error = restore_finish(request, request->step.result);
    if (error)
        finish_work(request, error);
    else
        proceed(request, NEXT_WORK);
}

/* Runs on each shard's event loop in turn, and at last on the request's own again. */
static void on_visit(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);
    struct server *server = request->session->server;
    struct step *step = &request->step;

    if (step->shards_visited == server->shard_count) {
        request_set_state(request, REQUEST_ACTIVE);
        proceed(request, run_finish(request, 0));
        return;
    }
    step->operation->visit(request, &server->shards[step->shards_visited++]);
    struct shard *next = step->shards_visited < server->shard_count
                             ? &server->shards[step->shards_visited]
                             : request->session->shard;
    executor_post(&next->executor, job);
}

static void start_visits(struct request *request)
{
    request->step.shards_visited = 0;
    request->job.finish = on_visit;
    request_set_state(request, REQUEST_VISITING);
    executor_post(&request->session->server->shards[0].executor, &request->job);
}

/* Submits the operation's work, or first the look-up of an evicted node that it needs. */
static void start_work(struct request *request)
{
    struct shard *shard = request->session->shard;
    struct step *step = &request->step;
    struct job *job = &request->job;
    struct node *evicted = step_pin_nodes(step);

    if (evicted) {
        restore_prepare(request, evicted);
        job->admit = NULL;
        job->work = on_restore_work;
        job->finish = on_restore_done;
        job->work_queue = &step->restore.parent->filesystem->work_queue;
    } else {
        own_events_begin(request);
        job->admit = on_admit;
        job->work = on_work;
        job->finish = on_work_done;
        if (step->main.node)
            job->work_queue = &step->main.node->filesystem->work_queue;
        /* A chain that ends before the next begins holds less memory, and keeps it in the CPU's
         * cache. */
        job->urgent = request->chain.used > 0;
    }
    node_cache_trim(&shard->nodes, shard->nodes.limit);
    request_set_state(request, REQUEST_WORKING);
    executor_submit(&request->session->flow, job);
}

/* Puts the request in the state that `next` asks for. Returns false if it must not wait, because
 * a Tflush, a Tversion or the end of the session waits for it. */
static bool suspend(struct request *request, enum next next)
{
    const struct step *step = &request->step;

    if (next == NEXT_WORK) {
        if (step->operation->visit && !step->has_visited)
            start_visits(request);
        else if (!pacing_applies(step) || !pacing_delays(request))
            start_work(request);
        return true;
    }
    if (request->next_flush || request->session->state != SESSION_OPEN)
        return false;
    request_set_state(request, next == NEXT_LATER ? REQUEST_DELAYED : REQUEST_SLEEPING);
    if (next == NEXT_LATER)
        session_retry_soon(request->session);
    return true;
}

static int prepare_chain_step(struct request *request)
{
    int error = chain_next_step(request);

    return error ? error : step_prepare(request);
}

/* Acts on what prepare or finish returned, and goes on through the further steps of a chain until
 * one has to wait or the request has its reply. */
static void proceed(struct request *request, int next)
{
    assert(request->state == REQUEST_ACTIVE);
    for (;;) {
        if (next > NEXT_REPLY) {
            if (suspend(request, (enum next)next))
                return;
            next = -EINTR;
            abandon(request, next);
        }
        set_result(request, next);
        bool has_next_step = request->chain.active ? chain_record_reply(request) : false;
        if (!has_next_step)
            break;
        step_release(request);
        request->step = (struct step){0};
        next = prepare_chain_step(request);
    }
    send_replies(request);
}

static void on_groups_work(struct job *job, void *thread_state)
{
    struct request *request = CONTAINER_OF(job, struct request, job);

    (void)thread_state;
    request->step.result = host_groups_work(request);
}

static void on_groups_done(struct job *job)
{
    struct request *request = CONTAINER_OF(job, struct request, job);

    request_set_state(request, REQUEST_ACTIVE);
    int error = host_groups_finish(request, request->step.result);
    if (request->session->state == SESSION_CLOSED)
        error = -EINTR;
    proceed(request, error ? error : prepare_chain_step(request));
}

static void start_group_lookup(struct request *request)
{
    struct shard *shard = request->session->shard;

    request->job = (struct job){.work = on_groups_work,
                                .finish = on_groups_done,
                                .work_queue = &shard->account_queue,
                                .waits = true};
    request_set_state(request, REQUEST_WORKING);
    executor_submit(&request->session->flow, &request->job);
}

static bool is_chain(const struct request *request)
{
    if (request->in.type == P9_TORDERED)
        return request->session->features & P9_FEATURE_ORDER;
    return request->in.type == P9_TCHAIN && request->session->dialect;
}

static void start(struct request *request)
{
    if (!is_chain(request)) {
        proceed(request, step_prepare(request));
        return;
    }
    int next = chain_begin(request);
    if (next == 0)
        next = host_groups_prepare(request);
    if (next == NEXT_WORK)
        start_group_lookup(request);
    else
        proceed(request, next < 0 ? next : prepare_chain_step(request));
}

void dispatch_start(struct request *request)
{
    if (order_admit(request))
        start(request);
}

void dispatch_restart(struct request *request)
{
    request->session->shard->operations[request->in.type]--; /* it has been counted once */
    order_rejoin(request);
    proceed(request, step_prepare(request));
}

void dispatch_advance(struct session *session)
{
    for (struct request *request; (request = order_take_next(session));)
        start(request);
}

void dispatch_reply(struct request *request, int error)
{
    assert(error <= 0);
    proceed(request, error);
}

void dispatch_wake(struct request *request, int next)
{
    assert(request->state == REQUEST_SLEEPING);
    request_set_state(request, REQUEST_ACTIVE);
    if (next < 0)
        abandon(request, next);
    proceed(request, next);
}

void dispatch_resume(struct request *request)
{
    bool is_done = request->state == REQUEST_REPLY_DELAYED;

    assert(is_done || request_is_paced(request) || request->state == REQUEST_DELAYED ||
           request->state == REQUEST_THROTTLED || request->state == REQUEST_HELD);
    request_set_state(request, REQUEST_ACTIVE);
    if (is_done)
        send_replies(request);
    else
        proceed(request, NEXT_WORK);
}

/* Returns whether the request can be cancelled, and if so takes its job back. */
static bool interrupt(struct request *request)
{
    bool must_finish = request->committed && request->session->state != SESSION_CLOSED;

    switch (request->state) {
    case REQUEST_IN_LINE:
    case REQUEST_DELAYED:
    case REQUEST_SLEEPING:
        return true;
    case REQUEST_PACED_OPERATIONS:
    case REQUEST_PACED_BYTES:
    case REQUEST_THROTTLED:
    case REQUEST_HELD:
        return !must_finish;
    case REQUEST_WORKING:
        return must_finish ? false : executor_cancel(&request->job);
    default:
        return false;
    }
}

void dispatch_cancel(struct request *request)
{
    if (!interrupt(request))
        return;
    request_set_state(request, REQUEST_ACTIVE);
    abandon(request, -EINTR);
    if (request->committed)
        proceed(request, -EINTR);
    else
        send_replies(end(request));
}
