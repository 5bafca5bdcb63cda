/* Makes a struct guest the front end of a file system, and says when it can take more requests. */
#pragma once

#include "client/virtiofs/fuse/guest.h"

/* For zeroed memory. Borrows the other two. Once the file system is open, call nodes_open. */
void guest_init(struct guest *guest, struct fs *fs, const struct device_settings *settings);
/* After mount_end, and after the file system has been closed. */
void guest_close(struct guest *guest);
/* If not, requests must stay in their ring. That bounds the memory that a guest can make us use. */
bool guest_has_room(const struct guest *guest);
