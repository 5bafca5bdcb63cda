/* The log lines of --trace. Any thread. */
#pragma once

#include "proto/message.h"

/* Logs a message after `arrow`, and each step of a Tchain or Rchain on a line of its own. */
void trace_message(const char *arrow, const struct p9_message *message);
