/* Texports and Tdisconnect. Like Tstatus, they need no attach. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_exports, op_disconnect;
