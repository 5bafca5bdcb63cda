/* The constants and message bodies that Ninepin's dialect adds to 9P2000.L. A connection has them
 * only if both sides named a version of it in Tversion. ninepin-protocol(7) is the specification.
 */
#pragma once

#include <stdint.h>

#define P9_DIALECT_1 "9P2000.L.ninepin.1"
#define P9_DIALECT_2 "9P2000.L.ninepin.2" /* adds Tresume, which agrees on features */

enum {
    P9_CHAIN_MAX_STEPS = 32,
    P9_BOOT_ID_SIZE = 16,
    P9_SECRET_SIZE = 16,
};

/* A connection has the features that both Tresume and Rresume name. */
enum p9_feature {
    P9_FEATURE_ACCESS = 0x1,       /* Taccess */
    P9_FEATURE_FFLUSH = 0x2,       /* Tfflush, and the host's own file system type in Rstatfs */
    P9_FEATURE_BARRIER = 0x4,      /* Tbarrier */
    P9_FEATURE_UMASK = 0x8,        /* a new file's mode carries the umask: see P9_UMASK_SHIFT */
    P9_FEATURE_CLOSE_WRITE = 0x10, /* Rchanges has P9_CHANGE_CLOSE_WRITE */
    P9_FEATURE_TMPFILE = 0x20,     /* Ttmpfile */
    P9_FEATURE_SYNCFS = 0x40,      /* Tsyncfs */
    P9_FEATURE_HOST_GROUPS = 0x80, /* a Tchain may say P9_HOST_GROUPS */
    P9_FEATURE_EVENTS = 0x100,     /* Rchanges keeps the order of changes, and has p9_event_bit */
    P9_FEATURE_ORDER = 0x200,      /* Tordered, a Tchain that keeps its place among the changes */
    P9_FEATURES = 0x3ff,
};

/* In the `valid` of attributes: the last change lies so far back that the next one is sure to move
 * ctime. Equal times prove a file unchanged only if the earlier attributes had this bit. */
#define P9_GETATTR_SETTLED (UINT64_C(1) << 62)
/* Likewise, in Rreaddirplus: the file has no ACL, neither for access nor as a default. */
#define P9_GETATTR_NO_ACL (UINT64_C(1) << 61)
/* Likewise: the file's list of extended attributes is empty, or is just security.selinux. */
#define P9_GETATTR_NO_XATTRS (UINT64_C(1) << 60)
#define P9_GETATTR_ONLY_LABEL (UINT64_C(1) << 59)

enum {
    P9_LOCK_FLOCK = 0x100,  /* Tlock: flock(2) on the fid's open file; range and owner are unused */
    P9_XATTR_EMPTY = 0x100, /* Txattrcreate: size 0 is an empty value, never a removal */
    P9_UMASK_SHIFT = 16,    /* Tlcreate, Tmkdir, Tmknod: where in the mode the umask is */
};

/* As a caller's only supplementary group: it has those that the host's database gives its uid. */
#define P9_HOST_GROUPS UINT32_MAX

/* Whom a chain acts for. With uid P9_NONUNAME, each step acts for its fid's user. */
struct p9_caller {
    uint32_t uid, gid;
    uint16_t group_count;
    const void *groups; /* group_count little-endian 32-bit ids, not aligned */
};

enum p9_session_flag {
    P9_SESSION_WANTS_GROUPS = 1, /* the server checks permissions as the caller */
};

enum p9_export_flag {
    P9_EXPORT_READ_ONLY = 1,
};

/* What has become of the session that a Tresume names. */
enum p9_predecessor {
    P9_PREDECESSOR_UNKNOWN, /* it may still hold locks, and still carry out requests */
    P9_PREDECESSOR_GONE,    /* it had ended already */
    P9_PREDECESSOR_ENDED,   /* the server has ended it, and waited for that */
};

/* Tsession (id) and Tresume (features, secret, boot_id) name the session to end, or have zeros.
 * Rsession (id, flags, boot_id) and Rresume (all but id) describe the new one. Tdisconnect (id)
 * names a client by its id in Rstatus. */
struct p9_session {
    uint64_t id;
    uint64_t features;
    uint32_t flags;
    uint8_t predecessor; /* enum p9_predecessor */
    uint64_t host_time;  /* when the Tresume arrived, in nanoseconds since 1970 */
    uint8_t secret[P9_SECRET_SIZE];
    uint8_t boot_id[P9_BOOT_ID_SIZE]; /* all zero if the server cannot say */
};

enum p9_change_bit {
    P9_CHANGE_NAME = 0x01,       /* the name was made, removed or renamed */
    P9_CHANGE_ATTRIBUTES = 0x02, /* mode, owner, times, link count or extended attributes */
    P9_CHANGE_DATA = 0x04,
    P9_CHANGE_ABSENT = 0x08,    /* nothing has the name now */
    P9_CHANGE_UNWATCHED = 0x10, /* the server no longer vouches for this directory */
    P9_CHANGE_OVERFLOW = 0x20,  /* changes were lost, in any directory; the watches remain */
    /* A descriptor that was open for writing has been closed. Writes through mmap, AIO or io_uring
     * may show only this way: the data has changed if the attributes differ from those last known.
     */
    P9_CHANGE_CLOSE_WRITE = 0x40,
};

/* What inotify said of a change. Those of one record happened in the order of their bits. */
enum p9_event_bit {
    P9_EVENT_CREATE = 0x01,
    P9_EVENT_MODIFY = 0x02,
    P9_EVENT_ATTRIB = 0x04,
    P9_EVENT_CLOSE_WRITE = 0x08,
    P9_EVENT_DELETE = 0x10, /* this and the next two are alone in their record */
    P9_EVENT_MOVED_FROM = 0x20,
    P9_EVENT_MOVED_TO = 0x40,
    P9_EVENT_KINDS = 0x7f,
    P9_EVENT_IS_DIRECTORY = 0x100,
    P9_EVENT_OWN = 0x200, /* a request of this very connection made the change */
};

/* These three sets have the values of Linux, which are the same on every CPU. */
enum {
    P9_FALLOCATE_KEEP_SIZE = 0x01,
    P9_FALLOCATE_PUNCH_HOLE = 0x02,
    P9_FALLOCATE_ZERO_RANGE = 0x10,
    P9_SEEK_DATA = 3,
    P9_SEEK_HOLE = 4,
    P9_RENAME_NOREPLACE = 1,
    P9_RENAME_EXCHANGE = 2,
    P9_RENAME_WHITEOUT = 4,
    P9_RENAME_FLAGS = 7,
};

struct p9_tfallocate {
    uint32_t mode;
    uint64_t offset, length;
};

struct p9_tseek {
    uint64_t offset;
    uint32_t whence;
};

/* The message's fid is the source. */
struct p9_tcopy {
    uint64_t offset;
    uint32_t target;
    uint64_t target_offset, length;
};
