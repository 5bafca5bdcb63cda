#include "client/fs/core/process.h"

#include "common/base.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define BIT(signal) (UINT64_C(1) << ((signal)-1))
/* Without a handler these are ignored, or only stop the process. */
#define HARMLESS                                                                                   \
    (BIT(SIGCHLD) | BIT(SIGCONT) | BIT(SIGURG) | BIT(SIGWINCH) | BIT(SIGSTOP) | BIT(SIGTSTP) |     \
     BIT(SIGTTIN) | BIT(SIGTTOU))

enum {
    MOST_ANCESTORS = 64,
    STAT_NAME_FIELD = 2, /* in /proc/PID/stat, numbered as in proc(5) */
    STAT_EXIT_CODE_FIELD = 52,
};

struct status {
    uint64_t process, parent;
    uint64_t descriptor_slots; /* 0 once its exit has begun to close its files */
    uint64_t pending, shared_pending, blocked, ignored, caught;
};

static bool read_status(pid_t thread, struct status *status)
{
    const struct {
        const char *label;
        int base;
        uint64_t *value;
    } fields[] = {
        {"Tgid:", 10, &status->process},
        {"PPid:", 10, &status->parent},
        {"FDSize:", 10, &status->descriptor_slots},
        {"SigPnd:", 16, &status->pending},
        {"ShdPnd:", 16, &status->shared_pending},
        {"SigBlk:", 16, &status->blocked},
        {"SigIgn:", 16, &status->ignored},
        {"SigCgt:", 16, &status->caught},
    };
    char line[256];
    size_t found = 0;

    *status = (struct status){0};
    snprintf(line, sizeof line, "/proc/%d/status", thread);
    FILE *file = fopen(line, "re");
    if (!file)
        return false;
    while (found < ARRAY_LENGTH(fields) && fgets(line, sizeof line, file)) {
        size_t length = strlen(fields[found].label);
        if (strncmp(line, fields[found].label, length) == 0) {
            *fields[found].value = strtoull(line + length, NULL, fields[found].base);
            found++;
        }
    }
    fclose(file);
    return found == ARRAY_LENGTH(fields);
}

/* Only for a thread that is exiting, and so cannot hold the lock that this file takes. */
static bool exits_by_signal(pid_t thread)
{
    char line[2048];

    snprintf(line, sizeof line, "/proc/%d/stat", thread);
    FILE *file = fopen(line, "re");
    if (!file)
        return false;
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    fclose(file);
    const char *field = strrchr(line, ')');
    for (int number = STAT_NAME_FIELD; field && number < STAT_EXIT_CODE_FIELD; number++)
        field = strchr(field + 1, ' ');
    return field && WIFSIGNALED((int)strtol(field, NULL, 10));
}

/* The signal that kills a process stays pending while it exits and closes its files, unless it is
 * one that dumps core. */
enum process_fate process_fate(pid_t thread)
{
    struct status status;

    if (!read_status(thread, &status))
        return PROCESS_UNKNOWN;
    uint64_t due = (status.pending | status.shared_pending) & ~status.blocked & ~status.ignored;
    if (due & ~status.caught & ~HARMLESS ||
        (status.descriptor_slots == 0 && exits_by_signal(thread)))
        return PROCESS_DYING;
    return due & BIT(SIGINT) ? PROCESS_CTRL_C : PROCESS_WAITING;
}

pid_t process_of(pid_t thread)
{
    struct status status;

    return read_status(thread, &status) ? (pid_t)status.process : thread;
}

bool process_descends_from(pid_t process, pid_t ancestor)
{
    struct status status;

    for (int depth = 0; depth < MOST_ANCESTORS && read_status(process, &status); depth++) {
        process = (pid_t)status.parent;
        if (process == ancestor)
            return true;
    }
    return false;
}
