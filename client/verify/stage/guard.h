/* Keeps a stage from destroying data by mistake.
 *
 * For the main thread, with workers that are not running. A function that returns an int returns an
 * exit code, and logs a refusal. */
#pragma once

#include "client/verify/run/target_cursor.h"

enum guard_moment {
    GUARD_BEFORE_PREFILL,  /* after worker_open */
    GUARD_BEFORE_WORKLOAD, /* after worker_prepare */
};

/* After worker_open. Refuses a run that would test something else than the device that was meant: a
 * new file in /dev, or the rank's own device in place of another's. */
int guard_check_device_names(struct target_cursor all);
/* After worker_prepare. Opens each block device that will be written with O_EXCL. That fails if the
 * device, or a part of it, is mounted or in other use, and it prevents such use until the release.
 */
int guard_claim_devices(struct target_cursor all);
void guard_release_devices(struct target_cursor all);
/* On a terminal, asks whether to write over data that is not ours, unless the job has said that it
 * writes. Without a terminal, refuses that for the block device of a rank. Call it at both moments:
 * each file is looked at just before its first change. */
int guard_ask_before_overwriting(struct target_cursor all, enum guard_moment moment);
