/* Tsyncfs. server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_syncfs;
