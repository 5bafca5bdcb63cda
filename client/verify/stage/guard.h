/* Keeps a stage from destroying data by mistake.
 *
 * For the main thread, with workers that are prepared but not running. A function that returns an
 * int returns an exit code, and logs a refusal. */
#pragma once

#include "client/verify/run/target_cursor.h"

/* Opens each block device that will be written with O_EXCL. That fails if the device, or a part of
 * it, is mounted or in other use, and it prevents such use until the release. */
int guard_claim_devices(struct target_cursor all);
void guard_release_devices(struct target_cursor all);
/* On a terminal, asks whether to write over data that is not ours, unless the job has said that it
 * writes. */
int guard_ask_before_overwriting(struct target_cursor all);
