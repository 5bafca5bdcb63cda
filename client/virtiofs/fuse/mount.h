/* The guest's mount, from FUSE_INIT to FUSE_DESTROY. A guest that is reset sends no FUSE_DESTROY.
 */
#pragma once

#include "client/virtiofs/fuse/opcode.h"

extern const struct opcode mount_init, mount_destroy;

/* Drops the guest's nodes, open files and locks. Its pending calls run on, and end with EIO. */
void mount_end(struct guest *guest);
