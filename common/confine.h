/* The parts of a sandbox: no_new_privs, Landlock and seccomp. Each holds for the calling thread and
 * the threads that it starts later, and cannot be undone. Use them in the order below. Arguments
 * are borrowed for the call, and the confine_ functions return 0 or a negative errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct confine_directory {
    int fd;
    bool read_only;
};

/* 0 if the kernel has no usable Landlock. */
int confine_landlock_version(void);

/* Sets no_new_privs. */
int confine_privileges(void);

/* With Landlock, forbids files outside these directories, and running any file. Does nothing if the
 * kernel has no usable Landlock. */
int confine_files(const struct confine_directory *directories, size_t count);

/* With seccomp, makes every system call fail with ENOSYS but these and the basic ones: those for
 * open descriptors, memory that is not executable, threads, time and signals. Names that this
 * architecture lacks are ignored. */
int confine_calls(const char *const calls[], size_t count);
