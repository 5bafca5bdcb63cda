/* Which operation serves which type of request. Constant, so any thread may read it. */
#pragma once

#include "server/session/operation.h"

/* NULL where there is no such request. Tflush and Tchain are the session's own business. */
extern const struct operation *const operation_table[UINT8_MAX + 1];
