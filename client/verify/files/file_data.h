/* The bytes of a small file: random words that no other file or run has, and that say whose they
 * are. ninepin-verify-workloads(7) specifies them.
 *
 * Any thread; the data is borrowed for a call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct file_identity {
    uint64_t run;
    uint32_t clone, index;
};

void file_data_fill(uint8_t *data, size_t length, struct file_identity identity);
/* Whether the data starts as some file's does, which takes 24 bytes to tell. */
bool file_data_identify(const uint8_t *data, size_t length, struct file_identity *identity);
/* The offset of the first byte that differs, or `length` if none does. */
size_t file_data_first_difference(const uint8_t *one, const uint8_t *other, size_t length);
