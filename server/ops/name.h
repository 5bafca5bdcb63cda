/* Making, linking, renaming and removing directory entries.
 * server/session/operation.h says on which thread each part runs. */
#pragma once

#include "server/session/step.h"

extern const struct operation op_mkdir, op_mknod, op_symlink, op_link, op_unlinkat, op_remove,
    op_rename, op_renameat;

/* Work. The permissions that a Tlcreate, Tmkdir or Tmknod asks for, less any umask. */
mode_t name_new_permissions(const struct request *request);

/* Work. With --map-owners, records the owner of the entry request->name that has just been made in
 * the main node, and removes the entry again if that fails. */
int name_record_owner(struct request *request, mode_t mode, dev_t device);
