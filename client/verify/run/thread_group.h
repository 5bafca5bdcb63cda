/* Runs one task on several threads at a time. The calling thread, which must be the main one, takes
 * SIGINT and SIGTERM meanwhile, and shows the progress on a terminal.
 *
 * A group belongs to the main thread, and borrows everything in its public fields. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* `index` says which of the group's threads this is, from 0. */
typedef void thread_group_task_fn(void *context, size_t index);

struct thread_group {
    size_t count;
    void *context;
    atomic_int *interrupted; /* gets the number of the signal */
    /* Prints the progress on standard error, without a line end. It runs while the threads do. */
    void (*print_progress)(void *context);

    /* Private. */
    thread_group_task_fn *task;
    pthread_t main_thread;
    atomic_size_t running;
    sigset_t signals, mask_before;
    bool on_terminal, has_printed;
    uint64_t interrupted_at;
};

/* Call once the public fields are set. Signals are taken from here until thread_group_end. */
void thread_group_begin(struct thread_group *group);
/* Returns when every thread has ended: 0, or a negative errno if one could not be started. */
int thread_group_run(struct thread_group *group, thread_group_task_fn *task);
void thread_group_end(struct thread_group *group);
