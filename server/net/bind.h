/* Making one listening socket, and removing its file. Not in the sandbox. */
#pragma once

#include "common/address.h"
#include "server/fs/hostfs.h"

/* `path` is that of a unix socket, or NULL; a stale socket there is replaced. `shares_port` sets
 * SO_REUSEPORT. Returns the socket or a negative errno. */
int bind_listen(const struct endpoint *endpoint, const char *path, bool shares_port);
/* Does nothing if another file has taken its place. */
void bind_remove_socket(const char *path, const struct file_id *id);
