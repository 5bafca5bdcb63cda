/* Connects to an address. Any thread may call it, but it blocks, so a running event loop leaves it
 * to another thread. The address is borrowed for the call. */
#pragma once

#include "common/address.h"

/* Returns a connected, close-on-exec socket, or a negative errno and a static phrase in `problem`.
 * `timeout` is in nanoseconds, for each endpoint tried.
 *
 * fd:N hands over that descriptor itself, so it can be dialled once. exec:COMMAND runs the command
 * with /bin/sh, on the other end of a socket pair; it is no child of the caller, and is expected to
 * end when its input does. */
int dial(const struct address *address, uint64_t timeout, const char **problem);

/* A static phrase that says what to do about the error that dial returned. */
const char *dial_advice(const struct address *address, int error);
