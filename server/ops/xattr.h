/* Extended attributes. A value is read whole at Txattrwalk, and set whole at Tclunk; in between,
 * Tread and Twrite work on a copy in the fid. server/session/operation.h says on which thread each
 * part runs. */
#pragma once

#include "server/session/step.h"

extern const struct operation op_xattrwalk, op_xattrcreate;

/* The prepare of Tread and of Twrite, for the fid of an extended attribute. */
int xattr_read(struct request *request);
int xattr_write(struct request *request);
/* The work of Tclunk, for the fid of a Txattrcreate. */
int xattr_commit(struct request *request);
