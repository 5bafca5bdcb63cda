/* The files of a target that runs a real server: a small tmpfs in a private mount namespace. There
 * is one to a process, and any failure aborts. */
#pragma once

#include "t/fuzz/fuzz.h"

#include <sys/types.h>

/* Call it from LLVMFuzzerInitialize, before libFuzzer has started a thread. The world starts with
 * "outside" and "outside/f", which are protected. */
void world_create(void);
const char *world_path(void);

/* For an export, which is a directory at the top of the world. It is furnished with a file "f", a
 * directory "d", a FIFO "p", and links "l" and "m" to what is outside. */
void world_empty(int root);
void world_furnish(int root);

/* Notes the change time of a path in the world, which it borrows. It must stay the same. */
void world_protect(const char *name);
void world_check_protected(void);

size_t world_count_descriptors(pid_t process);
