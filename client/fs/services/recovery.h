/* Opens files again on a new connection, by name, and regains their locks. While a locked file is
 * being restored, all other requests wait: see request_is_online. */
#pragma once

#include "client/fs/core/handle.h"

/* Sets handle->restoring, and wakes the inode's waiters when that ends. Returns 0 or -ENOMEM. */
int recovery_start_handle(struct mount *mount, struct handle *handle);
void recovery_start_all_handles(struct mount *mount, struct inode *inode);
