/* Does before a successor takes the sessions what would otherwise lengthen their pause: growing the
 * descriptor table, and faulting in the heap. Both are only for speed, so nothing here can fail. On
 * the main thread. */
#pragma once

#include <sys/types.h>

/* Before the sandbox and the threads. `any_fd` is borrowed. Returns what warm_up_end needs. */
void *warm_up_begin(pid_t predecessor, int any_fd);
/* Gives back the memory that the sessions have not needed. Accepts NULL. */
void warm_up_end(void *held);
