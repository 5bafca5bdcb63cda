/* Reads and writes that go on after a short count. Each returns 0 or a negative errno. Any thread;
 * the data is borrowed for the call. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* As with pwrite(2) on Linux, a descriptor with O_APPEND ignores the offset. */
int whole_write(int fd, const uint8_t *data, size_t length, uint64_t offset);
/* Reads from the start of the file until its end or until `*length` bytes, and sets that. */
int whole_read(int fd, uint8_t *data, size_t *length);
