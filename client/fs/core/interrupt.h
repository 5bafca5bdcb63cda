/* Decides when a caller stops waiting for its request.
 *
 * The kernel sends FUSE_INTERRUPT for any signal, but programs expect a disk to be interrupted only
 * by a fatal one, or in a wait for a lock. SIGINT counts too, so that Ctrl-C frees a shell. The
 * kernel sends it once for each request, and never for direct I/O or for the closes of a process
 * that is exiting. So a timer looks at the signals of every caller that has waited for a while. */
#pragma once

#include "client/fs/core/fs.h"

/* Returns 0 or -ENOMEM. */
int interrupts_open(struct fs *fs);

/* For the front end: see watch_signals in frontend.h. It answers nothing from inside the call. */
void interrupt_note_signal(void *context);
