/* The contents of opened files: Tread, Twrite, Tappend, Tfsync, Tfallocate, Tseek and Tcopy.
 * server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/step.h"

extern const struct operation op_read, op_write, op_fsync, op_fallocate, op_seek, op_copy;

/* Work. With --map-owners, clears the recorded setuid and setgid bits, as the host does with real
 * ones when a file's data changes. */
int data_clear_mapped_setid(const struct step *step, struct file *file);
