/* The process that replays changes on this mount: see client/notify/local_agent.h. It is started
 * for the first event, and again if it is killed. For the loop's thread. */
#pragma once

#include "client/fs/core/fs.h"

struct agent {
    struct fs *fs;
    const char *mountpoint; /* borrowed */
    uint64_t token;
    struct event *exited; /* for SIGCHLD; NULL until agent_enable */
    struct event *rested; /* a timer, after it has failed */
    pid_t pid;            /* 0 while there is none */
    int doorbell;         /* then its standard input */
    uint64_t started_at;
    unsigned quick_deaths;
    bool has_logged;
};

/* Has the file system raise events. Call it in the process that is to stay. Returns 0 or -ENOMEM.
 */
int agent_enable(struct agent *agent, struct fs *fs, const char *mountpoint);
void agent_wake(struct agent *agent);
/* Accepts one that is all zero. The process ends by itself. */
void agent_close(struct agent *agent);
