/* --status-interval: a thread that prints what each job has done so far. It reads only the
 * timelines, so it goes on while a job hangs.
 *
 * For the main thread. The set and the stream are borrowed until status_stop. */
#pragma once

#include "client/verify/measure/timeline.h"

#include <stdio.h>

struct status {
    struct timeline_set *timelines; /* which keeps totals */
    FILE *output;
    bool as_json;
    uint64_t interval; /* in nanoseconds; 0 to do nothing */

    /* Private. */
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
};

/* Call once the public fields are set. Returns 0 or a negative errno. */
int status_start(struct status *status);
/* After a start that succeeded. Nothing is printed once this has returned. */
void status_stop(struct status *status);
