/* Opening and closing files: Tlopen, Tlcreate, Ttmpfile, Tfflush and Tclunk.
 * server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_lopen, op_lcreate, op_tmpfile, op_fflush, op_clunk;
