/* Tstatus: what `ninepin top` shows. Each shard adds its part on its own event loop, so the
 * counters need no locks or atomics. server/session/operation.h says on which thread each part
 * runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_status;
