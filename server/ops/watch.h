/* Twatch, Tchanges and Tbarrier: telling a client what has changed on the host.
 * server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_watch, op_changes, op_barrier;
