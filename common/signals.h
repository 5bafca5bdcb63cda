/* Signalling a child process that may be stopped. */
#pragma once

#include <signal.h>

/* SIGCONT goes first, since it discards a pending SIGSTOP: LeakSanitizer attaches to an exiting
 * process with one, and would wait for it for ever. SIGKILL needs no waking. */
static inline void wake_and_signal(pid_t pid, int signal_number)
{
    if (signal_number != SIGKILL)
        kill(pid, SIGCONT);
    kill(pid, signal_number);
}
