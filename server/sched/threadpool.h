/* A pool of worker threads, spawned on demand and ended after a long idle time.
 *
 * One supervisor thread spawns all the workers, so none inherits the fsuid, groups or capabilities
 * that a task left on its thread. The supervisor also calls the owner's `monitor`. Any thread may
 * call these functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

struct threadpool;

/* Borrowed from threadpool_run until `run` is called. `thread_state` is the running thread's own
 * block, zeroed when the thread started. */
struct task {
    STAILQ_ENTRY(task) link;
    void (*run)(struct task *task, void *thread_state);
};

struct threadpool_options {
    size_t thread_state_size;
    /* Called on the supervisor every few milliseconds, for as long as it returns true, and again
     * after threadpool_wake_supervisor. */
    bool (*monitor)(void *context);
    void *context;
};

/* Returns NULL if out of memory or threads. */
struct threadpool *threadpool_new(const struct threadpool_options *options);
/* Waits for every task to end. */
void threadpool_free(struct threadpool *pool);

/* A task never waits for another to end, unless no more threads can be had. */
void threadpool_run(struct threadpool *pool, struct task *task);

/* Makes sure that `monitor` is called after what the caller has stored so far. Costs one load while
 * the supervisor is awake. */
void threadpool_wake_supervisor(struct threadpool *pool);
