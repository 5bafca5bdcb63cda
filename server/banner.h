/* What the server logs at start: what it serves, where, and the commands that mount it. On the main
 * thread. */
#pragma once

#include "server/net/listener.h"

void banner_print(const struct listeners *listeners);
/* A read-only export inside a writable one is not protected, since clients can walk into it. */
void banner_warn_of_nesting(const struct server *server);
