/* Landlock and seccomp, which limit what the server can do if its own checks fail.
 * ninepin-security(7) lists the gaps. On the main thread; the exports are borrowed. */
#pragma once

#include "server/fs/export.h"

struct sandbox {
    int landlock_version; /* 0 if the kernel has no usable Landlock */
};

/* Confines the process to the exports and to the system calls that serving needs. Must come before
 * any thread. Returns 0 or a negative errno. */
int sandbox_enter(struct sandbox *sandbox, const struct export *exports, size_t count);
