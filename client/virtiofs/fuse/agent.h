/* The requests that concern ninepin-notify in the guest: its ioctls, and opening and releasing
 * directories, since its standing is tied to one that it holds open. */
#pragma once

#include "client/virtiofs/fuse/opcode.h"

extern const struct opcode agent_ioctl;

/* The file handle for an OPENDIR. It is 0 unless the caller is in REPLAY_GID. */
uint64_t agent_open_directory(struct guest *guest, const struct call *call);
void agent_release_directory(struct guest *guest, uint64_t handle);
