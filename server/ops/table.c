#include "server/ops/table.h"

#include "proto/message.h"
#include "server/ops/admin.h"
#include "server/ops/attribute.h"
#include "server/ops/data.h"
#include "server/ops/lock.h"
#include "server/ops/name.h"
#include "server/ops/open.h"
#include "server/ops/readdir.h"
#include "server/ops/session.h"
#include "server/ops/status.h"
#include "server/ops/syncfs.h"
#include "server/ops/walk.h"
#include "server/ops/watch.h"
#include "server/ops/xattr.h"

const struct operation *const operation_table[UINT8_MAX + 1] = {
    [P9_TSTATFS] = &op_statfs,
    [P9_TLOPEN] = &op_lopen,
    [P9_TLCREATE] = &op_lcreate,
    [P9_TSYMLINK] = &op_symlink,
    [P9_TMKNOD] = &op_mknod,
    [P9_TRENAME] = &op_rename,
    [P9_TREADLINK] = &op_readlink,
    [P9_TGETATTR] = &op_getattr,
    [P9_TSETATTR] = &op_setattr,
    [P9_TXATTRWALK] = &op_xattrwalk,
    [P9_TXATTRCREATE] = &op_xattrcreate,
    [P9_TREADDIR] = &op_readdir,
    [P9_TFSYNC] = &op_fsync,
    [P9_TLOCK] = &op_lock,
    [P9_TGETLOCK] = &op_getlock,
    [P9_TLINK] = &op_link,
    [P9_TMKDIR] = &op_mkdir,
    [P9_TRENAMEAT] = &op_renameat,
    [P9_TUNLINKAT] = &op_unlinkat,
    [P9_TVERSION] = &op_version,
    [P9_TAUTH] = &op_auth,
    [P9_TATTACH] = &op_attach,
    [P9_TWALK] = &op_walk,
    [P9_TREAD] = &op_read,
    [P9_TWRITE] = &op_write,
    [P9_TCLUNK] = &op_clunk,
    [P9_TREMOVE] = &op_remove,

    [P9_TSESSION] = &op_session,
    [P9_TREADDIRPLUS] = &op_readdir,
    [P9_TWATCH] = &op_watch,
    [P9_TCHANGES] = &op_changes,
    [P9_TAPPEND] = &op_write,
    [P9_TFALLOCATE] = &op_fallocate,
    [P9_TSEEK] = &op_seek,
    [P9_TCOPY] = &op_copy,
    [P9_TRENAMEAT2] = &op_renameat,
    [P9_TSTATUS] = &op_status,
    [P9_TRESUME] = &op_resume,
    [P9_TACCESS] = &op_access,
    [P9_TTMPFILE] = &op_tmpfile,
    [P9_TFFLUSH] = &op_fflush,
    [P9_TBARRIER] = &op_barrier,
    [P9_TSYNCFS] = &op_syncfs,
    [P9_TEXPORTS] = &op_exports,
    [P9_TDISCONNECT] = &op_disconnect,
};
