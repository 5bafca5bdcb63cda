/* The bytes are written from the protocol's description, not from the encoder's output. Within a
 * message no two fields are equal, so that an exchange of two shows. */
#include "t/unit/messages.h"

#include "common/base.h"

/* clang-format off */
#define S(text) {(text), sizeof(text) - 1}

#define FID .fid = 0x04030201
#define FID_HEX "01020304 "
#define QID {0x80, 0x14131211, 0x2827262524232221}
#define QID_HEX "80 11121314 2122232425262728 "
#define NAME S("abc")
#define NAME_HEX "0300 616263 "
#define OTHER S("x\0/\xff")
#define OTHER_HEX "0400 78002fff "
#define BIG 0xf8f7f6f5f4f3f2f1
#define BIG_HEX "f1f2f3f4f5f6f7f8 "
#define DATA .payload = {"hello", 5}
#define DATA_HEX "05000000 68656c6c6f"
#define IO FID, .io = {BIG, 4096}
#define IO_HEX FID_HEX BIG_HEX "00100000"
#define RANGE .start = BIG, .length = 9, .proc_id = 77, .client_id = NAME
#define RANGE_HEX BIG_HEX "0900000000000000 4d000000 " NAME_HEX
#define ATTACH .attach = {.afid = 0xffffffff, .uname = NAME, .aname = OTHER, .n_uname = 1000}
#define ATTACH_HEX "ffffffff " NAME_HEX OTHER_HEX "e8030000"
#define OFFER .version = {.msize = 1048600, .version = S("9P2000.L")}
#define OFFER_HEX "18001000 0800 3950323030302e4c"
#define ATTRIBUTES {.valid = 0x4000000000003fff, .qid = QID, .mode = 0100644, .uid = 1000, \
    .gid = 100, .nlink = 2, .rdev = 0x801, .size = BIG, .blksize = 4096, .blocks = 8, \
    .atime = {10, 11}, .mtime = {12, 13}, .ctime = {14, 15}, .btime = {16, 17}, .gen = 18, \
    .data_version = 19}
#define ATTRIBUTES_HEX "ff3f000000000040 " QID_HEX "a4810000 e8030000 64000000 0200000000000000 " \
    "0108000000000000 " BIG_HEX "0010000000000000 0800000000000000 " \
    "0a00000000000000 0b00000000000000 0c00000000000000 0d00000000000000 " \
    "0e00000000000000 0f00000000000000 1000000000000000 1100000000000000 " \
    "1200000000000000 1300000000000000"

const struct p9_attributes example_attributes = ATTRIBUTES;
const char example_attributes_hex[] = ATTRIBUTES_HEX;

const struct example examples[] = {
    {"Rlerror", 7, {.ecode = 28}, "1c000000"},
    {"Tstatfs", 8, {FID}, FID_HEX},
    {"Rstatfs", 9, {.statfs = {.type = 0x01021997, .bsize = 4096, .blocks = 1, .bfree = 2,
                               .bavail = 3, .files = 4, .ffree = 5, .fsid = BIG, .namelen = 255}},
     "97190201 00100000 0100000000000000 0200000000000000 0300000000000000 0400000000000000 "
     "0500000000000000 " BIG_HEX "ff000000"},
    {"Tlopen", 12, {FID, .open_flags = 01002}, FID_HEX "02020000"},
    {"Rlopen", 13, {.opened = {.qid = QID, .iounit = 8192}}, QID_HEX "00200000"},
    {"Tlcreate", 14, {FID, .create = {.name = NAME, .flags = 0101, .mode = 0644, .gid = 100}},
     FID_HEX NAME_HEX "41000000 a4010000 64000000"},
    {"Rlcreate", 15, {.opened = {.qid = QID, .iounit = 8192}}, QID_HEX "00200000"},
    {"Tsymlink", 16, {FID, .create = {.name = NAME, .target = OTHER, .gid = 100}},
     FID_HEX NAME_HEX OTHER_HEX "64000000"},
    {"Rsymlink", 17, {.qid = QID}, QID_HEX},
    {"Tmknod", 18,
     {FID, .create = {.name = NAME, .mode = 020600, .major = 1, .minor = 3, .gid = 100}},
     FID_HEX NAME_HEX "80210000 01000000 03000000 64000000"},
    {"Rmknod", 19, {.qid = QID}, QID_HEX},
    {"Trename", 20, {FID, .rename = {.new_directory = 9, .new_name = NAME}},
     FID_HEX "09000000 " NAME_HEX},
    {"Rrename", 21, {0}, ""},
    {"Treadlink", 22, {FID}, FID_HEX},
    {"Rreadlink", 23, {.target = OTHER}, OTHER_HEX},
    {"Tgetattr", 24, {FID, .getattr_mask = 0x17ff}, FID_HEX "ff17000000000000"},
    {"Rgetattr", 25, {.attributes = ATTRIBUTES}, ATTRIBUTES_HEX},
    {"Tsetattr", 26, {FID, .setattr = {.valid = 0x1ff, .mode = 0755, .uid = 1000, .gid = 100,
                                       .size = BIG, .atime = {1, 2}, .mtime = {3, 4}}},
     FID_HEX "ff010000 ed010000 e8030000 64000000 " BIG_HEX
     "0100000000000000 0200000000000000 0300000000000000 0400000000000000"},
    {"Rsetattr", 27, {0}, ""},
    {"Txattrwalk", 30, {FID, .xattr = {.newfid = 9, .name = S("")}}, FID_HEX "09000000 0000"},
    {"Rxattrwalk", 31, {.size = BIG}, BIG_HEX},
    {"Txattrcreate", 32, {FID, .xattr = {.name = NAME, .size = BIG, .flags = 2}},
     FID_HEX NAME_HEX BIG_HEX "02000000"},
    {"Rxattrcreate", 33, {0}, ""},
    {"Treaddir", 40, {IO}, IO_HEX},
    {"Rreaddir", 41, {DATA}, DATA_HEX},
    {"Tfsync", 50, {FID, .datasync = 1}, FID_HEX "01000000"},
    {"Rfsync", 51, {0}, ""},
    {"Tlock", 52, {FID, .lock = {.type = 2, .flags = 1, RANGE}}, FID_HEX "02 01000000 " RANGE_HEX},
    {"Rlock", 53, {.lock_status = 1}, "01"},
    {"Tgetlock", 54, {FID, .lock = {.type = 2, RANGE}}, FID_HEX "02 " RANGE_HEX},
    {"Rgetlock", 55, {.lock = {.type = 1, RANGE}}, "01 " RANGE_HEX},
    {"Tlink", 70, {FID, .link = {.source = 9, .name = NAME}}, FID_HEX "09000000 " NAME_HEX},
    {"Rlink", 71, {0}, ""},
    {"Tmkdir", 72, {FID, .create = {.name = NAME, .mode = 040755, .gid = 100}},
     FID_HEX NAME_HEX "ed410000 64000000"},
    {"Rmkdir", 73, {.qid = QID}, QID_HEX},
    {"Trenameat", 74, {FID, .rename = {.old_name = NAME, .new_directory = 9, .new_name = OTHER}},
     FID_HEX NAME_HEX "09000000 " OTHER_HEX},
    {"Rrenameat", 75, {0}, ""},
    {"Tunlinkat", 76, {FID, .unlink = {.name = NAME, .flags = 0x200}}, FID_HEX NAME_HEX "00020000"},
    {"Runlinkat", 77, {0}, ""},
    {"Tversion", 100, {OFFER}, OFFER_HEX},
    {"Rversion", 101, {OFFER}, OFFER_HEX},
    {"Tauth", 102, {ATTACH}, ATTACH_HEX},
    {"Rauth", 103, {.qid = QID}, QID_HEX},
    {"Tattach", 104, {FID, ATTACH}, FID_HEX ATTACH_HEX},
    {"Rattach", 105, {.qid = QID}, QID_HEX},
    {"Tflush", 108, {.oldtag = 0x0201}, "0102"},
    {"Rflush", 109, {0}, ""},
    {"Twalk", 110, {FID, .walk = {.newfid = 9, .count = 2, .names = {NAME, OTHER}}},
     FID_HEX "09000000 0200 " NAME_HEX OTHER_HEX},
    {"Rwalk", 111, {.walked = {.count = 2, .qids = {QID, {2, 0, BIG}}}},
     "0200 " QID_HEX "02 00000000 " BIG_HEX},
    {"Tread", 116, {IO}, IO_HEX},
    {"Rread", 117, {DATA}, DATA_HEX},
    {"Twrite", 118, {FID, DATA, .io = {.offset = BIG}}, FID_HEX BIG_HEX DATA_HEX},
    {"Rwrite", 119, {.count = 0x100000}, "00001000"},
    {"Tclunk", 120, {FID}, FID_HEX},
    {"Rclunk", 121, {0}, ""},
    {"Tremove", 122, {FID}, FID_HEX},
    {"Rremove", 123, {0}, ""},

    {"Tchain", 200, {DATA, .caller = {.uid = 1000, .gid = 100, .group_count = 2,
                                      .groups = "\4\0\0\0\30\0\0\0"}},
     "e8030000 64000000 0200 04000000 18000000 " DATA_HEX},
    {"Rchain", 201, {DATA}, DATA_HEX},
    {"Tsession", 202, {.session = {.id = BIG}}, BIG_HEX},
    {"Rsession", 203, {.session = {.id = BIG, .flags = 1, .boot_id = "0123456789abcdef"}},
     BIG_HEX "01000000 30313233343536373839616263646566"},
    {"Treaddirplus", 204, {IO}, IO_HEX},
    {"Rreaddirplus", 205, {DATA}, DATA_HEX},
    {"Twatch", 206, {FID, .cookie = BIG}, FID_HEX BIG_HEX},
    {"Rwatch", 207, {.vouched = 1}, "01"},
    {"Tchanges", 208, {.count = 4072}, "e80f0000"},
    {"Rchanges", 209, {DATA}, DATA_HEX},
    {"Tappend", 210, {FID, DATA}, FID_HEX DATA_HEX},
    {"Rappend", 211, {.count = 5}, "05000000"},
    {"Tfallocate", 212, {FID, .fallocate = {.mode = 3, .offset = BIG, .length = 9}},
     FID_HEX "03000000 " BIG_HEX "0900000000000000"},
    {"Rfallocate", 213, {0}, ""},
    {"Tseek", 214, {FID, .seek = {.offset = BIG, .whence = 4}}, FID_HEX BIG_HEX "04000000"},
    {"Rseek", 215, {.offset = BIG}, BIG_HEX},
    {"Tcopy", 216, {FID, .copy = {.offset = BIG, .target = 9, .target_offset = 2, .length = 3}},
     FID_HEX BIG_HEX "09000000 0200000000000000 0300000000000000"},
    {"Rcopy", 217, {.size = BIG}, BIG_HEX},
    {"Trenameat2", 218,
     {FID, .rename = {.old_name = NAME, .new_directory = 9, .new_name = OTHER, .flags = 2}},
     FID_HEX NAME_HEX "09000000 " OTHER_HEX "02000000"},
    {"Rrenameat2", 219, {0}, ""},
    {"Tstatus", 220, {.count = 65536}, "00000100"},
    {"Rstatus", 221, {DATA}, DATA_HEX},
    {"Tresume", 222,
     {FID, .session = {.features = BIG, .secret = "ABCDEFGHIJKLMNOP", .boot_id = "0123456789abcdef"}},
     FID_HEX BIG_HEX "4142434445464748494a4b4c4d4e4f50 30313233343536373839616263646566"},
    {"Rresume", 223,
     {.session = {.flags = 1, .predecessor = 2, .host_time = BIG, .features = 15,
                  .secret = "ABCDEFGHIJKLMNOP", .boot_id = "0123456789abcdef"}},
     "01000000 02 " BIG_HEX "0f00000000000000 "
     "4142434445464748494a4b4c4d4e4f50 30313233343536373839616263646566"},
    {"Taccess", 224, {FID, .access_mode = 6}, FID_HEX "06000000"},
    {"Raccess", 225, {0}, ""},
    {"Tfflush", 226, {FID}, FID_HEX},
    {"Rfflush", 227, {0}, ""},
    {"Tbarrier", 228, {0}, ""},
    {"Rbarrier", 229, {0}, ""},
    {"Ttmpfile", 230, {FID, .create = {.flags = 2, .mode = 0644, .gid = 100}},
     FID_HEX "02000000 a4010000 64000000"},
    {"Rtmpfile", 231, {.opened = {.qid = QID, .iounit = 8192}}, QID_HEX "00200000"},
    {"Tsyncfs", 232, {FID}, FID_HEX},
    {"Rsyncfs", 233, {0}, ""},
    {"Tordered", 234, {DATA, .caller = {.uid = 1000, .gid = 100}}, "e8030000 64000000 0000" DATA_HEX},
    {"Rordered", 235, {DATA}, DATA_HEX},
    {"Texports", 236, {.count = 65536}, "00000100"},
    {"Rexports", 237, {DATA}, DATA_HEX},
    {"Tdisconnect", 238, {.session = {.id = BIG}}, BIG_HEX},
    {"Rdisconnect", 239, {0}, ""},
};
/* clang-format on */

const int example_count = ARRAY_LENGTH(examples);
