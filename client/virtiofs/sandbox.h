/* The sandbox of the device's process, which limits what a guest can do if the device's own checks
 * fail. ninepin-security(7) lists the gaps. */
#pragma once

#include <stdbool.h>

/* Drops all capabilities and sets no_new_privs. `landlock` forbids every file, and `seccomp` every
 * system call that the device does not need. Must come before any thread. Returns 0 or a negative
 * errno. */
int sandbox_enter_for_device(bool landlock, bool seccomp);
