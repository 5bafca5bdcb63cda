/* The guest's RAM, as the front end shares it: a few regions, each a file that we map.
 *
 * There are three address spaces. Descriptors hold guest-physical addresses, the front end gives
 * the rings by its own virtual addresses, and we use ours. The guest can change any byte at any
 * time, so whatever is to be checked must be copied out first. For the loop's thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#define MEMORY_NOT_SHARED                                                                          \
    "the guest's memory is not shared; give QEMU a memory backend with share=on"

enum {
    MEMORY_MAX_REGIONS = 8,
};

/* As VHOST_USER_SET_MEM_TABLE has it. */
struct region_layout {
    uint64_t guest_address, size, front_end_address, file_offset;
};

struct memory_region {
    struct region_layout layout;
    uint8_t *start; /* layout.file_offset bytes into our mapping */
};

/* Starts zeroed. */
struct memory {
    struct memory_region regions[MEMORY_MAX_REGIONS];
    size_t count;
};

/* There must be room for it. Borrows `fd`. Returns 0 or a negative errno. */
int memory_map(struct memory *memory, struct region_layout layout, int fd);
void memory_unmap_all(struct memory *memory);

/* The start of a guest-physical range, as far as it lies in one region. Its base is NULL if the
 * address is in none. */
struct iovec memory_at_guest_address(const struct memory *memory, uint64_t address, size_t length);
/* NULL unless the whole range is in one region, and so aligned. */
void *memory_at_front_end_address(const struct memory *memory, uint64_t address, size_t length,
                                  size_t alignment);
/* Points a vector that lies in one region of `old` at the same pages in `next`. Returns false if
 * they are not all in one region there. */
bool memory_move_vector(const struct memory *old, const struct memory *next, struct iovec *vector);
