/* Tattach and Twalk. Both look up one name in each round of work, since each name may lead to
 * another file system, and so to another work queue. server/session/operation.h says on which
 * thread each part runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_attach, op_walk;
