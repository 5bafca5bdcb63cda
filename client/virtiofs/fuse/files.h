/* The opcodes that open, use and close regular files. */
#pragma once

#include "client/virtiofs/fuse/opcode.h"

extern const struct opcode files_open, files_create, files_tmpfile, files_flush, files_release;
extern const struct opcode files_read, files_write, files_fsync, files_syncfs;
extern const struct opcode files_fallocate, files_lseek, files_copy_file_range;
extern const struct opcode files_getlk, files_setlk, files_setlkw;
