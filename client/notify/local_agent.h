/* The replay agent of ninepin-mount, which runs its own program again under this name. It is a
 * process and not a thread, since a thread that waits for its own daemon could not be killed.
 *
 * The daemon writes the token to its standard input whenever there are commands. Between bursts the
 * agent holds nothing of the mount. */
#pragma once

#define LOCAL_AGENT_NAME "ninepin-notify"

/* Returns the exit status: 0 at the end of its input, or else an errno. */
int local_agent_run(const char *mountpoint);
