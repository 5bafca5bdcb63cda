/* Treaddir and Treaddirplus. Offsets are the host's own, so they stay as valid during changes as a
 * local program's would. server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_readdir;
