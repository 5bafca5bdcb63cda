/* Tgetattr, Tsetattr, Taccess, Treadlink and Tstatfs.
 * server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_getattr, op_setattr, op_access, op_readlink, op_statfs;
