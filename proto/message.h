/* The messages of 9P2000.L and of Ninepin's dialect, as types. ninepin-protocol(7) gives their
 * meaning.
 *
 * A message owns nothing: its strings and its payload are borrowed, from the sender's memory or
 * from the bytes that it was decoded from. Messages of one shape share a type. */
#pragma once

#include "proto/dialect.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define P9_VERSION "9P2000.L"
#define P9_NOTAG UINT16_MAX
#define P9_NOFID UINT32_MAX
#define P9_NONUNAME UINT32_MAX

enum {
    P9_HEADER_SIZE = 7,
    P9_IO_HEADER_SIZE = 24, /* a read or write carries at most msize less this */
    P9_MSIZE_MIN = 4096,
    P9_MSIZE_MAX = (1 << 20) + P9_IO_HEADER_SIZE,
    P9_WALK_MAX = 16,
    P9_NAME_MAX = 255,
};

/* A reply's type is its request's plus one. */
/* clang-format off */
enum p9_type {
    P9_RLERROR = 7,
    P9_TSTATFS = 8, P9_RSTATFS,
    P9_TLOPEN = 12, P9_RLOPEN,
    P9_TLCREATE = 14, P9_RLCREATE,
    P9_TSYMLINK = 16, P9_RSYMLINK,
    P9_TMKNOD = 18, P9_RMKNOD,
    P9_TRENAME = 20, P9_RRENAME,
    P9_TREADLINK = 22, P9_RREADLINK,
    P9_TGETATTR = 24, P9_RGETATTR,
    P9_TSETATTR = 26, P9_RSETATTR,
    P9_TXATTRWALK = 30, P9_RXATTRWALK,
    P9_TXATTRCREATE = 32, P9_RXATTRCREATE,
    P9_TREADDIR = 40, P9_RREADDIR,
    P9_TFSYNC = 50, P9_RFSYNC,
    P9_TLOCK = 52, P9_RLOCK,
    P9_TGETLOCK = 54, P9_RGETLOCK,
    P9_TLINK = 70, P9_RLINK,
    P9_TMKDIR = 72, P9_RMKDIR,
    P9_TRENAMEAT = 74, P9_RRENAMEAT,
    P9_TUNLINKAT = 76, P9_RUNLINKAT,
    P9_TVERSION = 100, P9_RVERSION,
    P9_TAUTH = 102, P9_RAUTH,
    P9_TATTACH = 104, P9_RATTACH,
    P9_TFLUSH = 108, P9_RFLUSH,
    P9_TWALK = 110, P9_RWALK,
    P9_TREAD = 116, P9_RREAD,
    P9_TWRITE = 118, P9_RWRITE,
    P9_TCLUNK = 120, P9_RCLUNK,
    P9_TREMOVE = 122, P9_RREMOVE,

    P9_FIRST_DIALECT_TYPE = 200,
    P9_TCHAIN = 200, P9_RCHAIN,
    P9_TSESSION = 202, P9_RSESSION,
    P9_TREADDIRPLUS = 204, P9_RREADDIRPLUS,
    P9_TWATCH = 206, P9_RWATCH,
    P9_TCHANGES = 208, P9_RCHANGES,
    P9_TAPPEND = 210, P9_RAPPEND,
    P9_TFALLOCATE = 212, P9_RFALLOCATE,
    P9_TSEEK = 214, P9_RSEEK,
    P9_TCOPY = 216, P9_RCOPY,
    P9_TRENAMEAT2 = 218, P9_RRENAMEAT2,
    P9_TSTATUS = 220, P9_RSTATUS,
    P9_TRESUME = 222, P9_RRESUME,
    P9_TACCESS = 224, P9_RACCESS,
    P9_TFFLUSH = 226, P9_RFFLUSH,
    P9_TBARRIER = 228, P9_RBARRIER,
    P9_TTMPFILE = 230, P9_RTMPFILE,
    P9_TSYNCFS = 232, P9_RSYNCFS,
    P9_TORDERED = 234, P9_RORDERED,
    P9_TEXPORTS = 236, P9_REXPORTS,
    P9_TDISCONNECT = 238, P9_RDISCONNECT,
};
/* clang-format on */

enum p9_qid_type {
    P9_QID_FILE = 0x00,
    P9_QID_SYMLINK = 0x02,
    P9_QID_DIRECTORY = 0x80,
};

enum p9_open_flag {
    P9_OPEN_READ = 0,
    P9_OPEN_WRITE = 1,
    P9_OPEN_READ_WRITE = 2,
    P9_OPEN_ACCESS_MASK = 3,
    P9_OPEN_CREATE = 0100,
    P9_OPEN_EXCLUSIVE = 0200,
    P9_OPEN_TRUNCATE = 01000,
    P9_OPEN_APPEND = 02000,
    P9_OPEN_DSYNC = 010000,
    P9_OPEN_DIRECTORY = 0200000,
    P9_OPEN_NOATIME = 01000000,
    P9_OPEN_SYNC = 04000000,
};

enum p9_getattr_bit {
    P9_GETATTR_BASIC = 0x7ff,
    P9_GETATTR_BTIME = 0x800,
    P9_GETATTR_GEN = 0x1000,
    P9_GETATTR_ALL = 0x3fff,
};

enum p9_setattr_bit {
    P9_SETATTR_MODE = 0x1,
    P9_SETATTR_UID = 0x2,
    P9_SETATTR_GID = 0x4,
    P9_SETATTR_SIZE = 0x8,
    P9_SETATTR_ATIME = 0x10,
    P9_SETATTR_MTIME = 0x20,
    P9_SETATTR_CTIME = 0x40,
    P9_SETATTR_ATIME_SET = 0x80,
    P9_SETATTR_MTIME_SET = 0x100,
};

enum {
    P9_UNLINK_DIRECTORY = 0x200,
    P9_XATTR_CREATE = 1,
    P9_XATTR_REPLACE = 2,
    P9_LOCK_BLOCK = 1,
};

enum p9_lock_type {
    P9_LOCK_READ,
    P9_LOCK_WRITE,
    P9_LOCK_UNLOCK,
};

enum p9_lock_status {
    P9_LOCK_SUCCESS,
    P9_LOCK_BLOCKED,
    P9_LOCK_ERROR,
    P9_LOCK_GRACE,
};

/* Any bytes, with no terminator. */
struct p9_string {
    const char *data;
    uint16_t length;
};

/* `text` must be shorter than 64 KiB. */
static inline struct p9_string p9_string_of(const char *text)
{
    return (struct p9_string){text, (uint16_t)strlen(text)};
}

static inline bool p9_string_is(struct p9_string string, const char *text)
{
    return string.length == strlen(text) &&
           (string.length == 0 || memcmp(string.data, text, string.length) == 0);
}

/* Bulk data, which always comes last. */
struct p9_payload {
    const void *data;
    uint32_t count;
};

struct p9_qid {
    uint8_t type;
    uint32_t version;
    uint64_t path;
};

struct p9_time {
    uint64_t seconds; /* two's complement */
    uint64_t nanoseconds;
};

struct p9_attributes {
    uint64_t valid;
    struct p9_qid qid;
    uint32_t mode, uid, gid;
    uint64_t nlink, rdev, size, blksize, blocks;
    struct p9_time atime, mtime, ctime, btime;
    uint64_t gen, data_version;
};

struct p9_tsetattr {
    uint32_t valid, mode, uid, gid;
    uint64_t size;
    struct p9_time atime, mtime;
};

struct p9_rstatfs {
    uint32_t type, bsize;
    uint64_t blocks, bfree, bavail, files, ffree, fsid;
    uint32_t namelen;
};

struct p9_version {
    uint32_t msize;
    struct p9_string version;
};

/* Tattach, and Tauth, which has no fid. */
struct p9_tattach {
    uint32_t afid;
    struct p9_string uname, aname;
    uint32_t n_uname;
};

struct p9_twalk {
    uint32_t newfid;
    uint16_t count;
    struct p9_string names[P9_WALK_MAX];
};

struct p9_rwalk {
    uint16_t count;
    struct p9_qid qids[P9_WALK_MAX];
};

/* Rlopen and Rlcreate. */
struct p9_ropen {
    struct p9_qid qid;
    uint32_t iounit;
};

/* Tlcreate, Tmkdir, Tmknod and Tsymlink; each has the fields that make sense for it. */
struct p9_tcreate {
    struct p9_string name, target;
    uint32_t flags, mode, major, minor, gid;
};

/* Trenameat, Trenameat2 (which adds flags) and Trename (which has no old name). */
struct p9_trename {
    struct p9_string old_name, new_name;
    uint32_t new_directory, flags;
};

struct p9_tlink {
    uint32_t source;
    struct p9_string name;
};

struct p9_tunlinkat {
    struct p9_string name;
    uint32_t flags;
};

/* Txattrwalk (newfid, name) and Txattrcreate (name, size, flags). */
struct p9_txattr {
    uint32_t newfid, flags;
    struct p9_string name;
    uint64_t size;
};

/* Tread, Treaddir and Treaddirplus; also Twrite, whose count is the payload's. */
struct p9_io {
    uint64_t offset;
    uint32_t count;
};

/* Tlock; also Tgetlock and Rgetlock, which have no flags. */
struct p9_lock {
    uint8_t type;
    uint32_t flags;
    uint64_t start, length;
    uint32_t proc_id;
    struct p9_string client_id;
};

struct p9_message {
    uint8_t type;
    uint16_t tag;
    uint32_t fid; /* the first field of every request that is about a file */
    /* Twrite, Tappend, Tchain; Rread, Rreaddir, Rreaddirplus, Rchain, Rchanges, Rstatus,
     * Rexports; and Tordered and Rordered */
    struct p9_payload payload;
    union {
        uint32_t ecode;                  /* Rlerror */
        uint16_t oldtag;                 /* Tflush */
        uint32_t open_flags;             /* Tlopen */
        uint32_t access_mode;            /* Taccess: R_OK, W_OK and X_OK */
        uint64_t getattr_mask;           /* Tgetattr */
        uint32_t datasync;               /* Tfsync */
        uint32_t count;                  /* Rwrite, Rappend; Tchanges, Tstatus, Texports */
        uint64_t size;                   /* Rxattrwalk, Rcopy */
        uint64_t offset;                 /* Rseek */
        uint64_t cookie;                 /* Twatch */
        uint8_t vouched;                 /* Rwatch */
        uint8_t lock_status;             /* Rlock */
        struct p9_qid qid;               /* Rattach, Rauth, Rmkdir, Rmknod, Rsymlink */
        struct p9_string target;         /* Rreadlink */
        struct p9_attributes attributes; /* Rgetattr */
        struct p9_version version;
        struct p9_tattach attach;
        struct p9_twalk walk;
        struct p9_rwalk walked;
        struct p9_ropen opened;
        struct p9_tcreate create;
        struct p9_trename rename;
        struct p9_tlink link;
        struct p9_tunlinkat unlink;
        struct p9_tsetattr setattr;
        struct p9_rstatfs statfs;
        struct p9_txattr xattr;
        struct p9_io io;
        struct p9_lock lock;
        struct p9_caller caller; /* Tchain, Tordered */
        struct p9_session session;
        struct p9_tfallocate fallocate;
        struct p9_tseek seek;
        struct p9_tcopy copy;
    };
};

/* A record in Rreaddir or, with its attributes, in Rreaddirplus. */
struct p9_entry {
    struct p9_qid qid;
    uint64_t offset; /* where to resume after this entry */
    uint8_t type;    /* DT_* */
    struct p9_string name;
    struct p9_attributes attributes; /* valid is 0 if the server could not get them */
};

/* A record in Rexports. */
struct p9_export {
    uint32_t flags; /* enum p9_export_flag */
    struct p9_string aname;
};

/* A record in Rchanges. */
struct p9_change {
    uint64_t cookie;       /* of the watched directory */
    uint8_t what;          /* enum p9_change_bit */
    struct p9_string name; /* empty for the directory itself */
    /* What has the name now, some time after the change. valid is 0 if that is nothing
     * (P9_CHANGE_ABSENT) or not known. */
    struct p9_attributes attributes;
    /* Only with P9_FEATURE_EVENTS, and else 0. */
    uint16_t events; /* enum p9_event_bit */
    uint32_t move;   /* equal and not 0 in the halves of a rename, which follow each other */
};
