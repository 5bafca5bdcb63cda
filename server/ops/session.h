/* Negotiation and reconnection: Tversion, Tauth, Tsession and Tresume.
 * server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/operation.h"

extern const struct operation op_version, op_auth, op_session, op_resume;
