/* The opcodes for directories, names and attributes: all that needs no open file. */
#pragma once

#include "client/virtiofs/fuse/opcode.h"

extern const struct opcode names_lookup, names_forget, names_batch_forget, names_readlink;
extern const struct opcode names_getattr, names_statx, names_setattr, names_access, names_statfs;
extern const struct opcode names_mknod, names_mkdir, names_symlink, names_link;
extern const struct opcode names_unlink, names_rmdir, names_rename, names_rename2;
extern const struct opcode names_opendir, names_readdir, names_readdirplus, names_fsyncdir,
    names_releasedir;
extern const struct opcode names_getxattr, names_listxattr, names_setxattr, names_removexattr;
extern const struct opcode names_setxattr_ext; /* with FUSE_SETXATTR_EXT */
