/* What the server says at start: what it serves, where, and the commands that mount it. */
#pragma once

#include "server/listener.h"

void banner_print(const struct listeners *listeners);
