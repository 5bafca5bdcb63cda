#include "client/virtiofs/vhost/memory.h"

#include "common/base.h"

#include <assert.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

static size_t mapped_size(const struct region_layout *layout)
{
    return (size_t)(layout->file_offset + layout->size);
}

int memory_map(struct memory *memory, struct region_layout layout, int fd)
{
    struct stat status;

    assert(memory->count < MEMORY_MAX_REGIONS);
    if (layout.size == 0 || layout.size > PTRDIFF_MAX ||
        layout.file_offset > PTRDIFF_MAX - layout.size ||
        layout.guest_address > UINT64_MAX - layout.size ||
        layout.front_end_address > UINT64_MAX - layout.size)
        return -EINVAL;
    if (fstat(fd, &status) != 0)
        return -errno;
    /* Touching a page beyond the end of the file would raise SIGBUS. */
    if (S_ISREG(status.st_mode) && (uint64_t)status.st_size < mapped_size(&layout))
        return -EINVAL;
    /* From the start of the file, since the offset need not be aligned to a huge page. */
    uint8_t *mapping =
        mmap(NULL, mapped_size(&layout), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (mapping == MAP_FAILED)
        return -errno;
    madvise(mapping, mapped_size(&layout), MADV_DONTDUMP);
    memory->regions[memory->count++] = (struct memory_region){layout, mapping + layout.file_offset};
    return 0;
}

void memory_unmap_all(struct memory *memory)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct memory_region *region = &memory->regions[i];
        munmap(region->start - region->layout.file_offset, mapped_size(&region->layout));
    }
    memory->count = 0;
}

/* In these three, an address below a region wraps round to an offset beyond its end. */

struct iovec memory_at_guest_address(const struct memory *memory, uint64_t address, size_t length)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct memory_region *region = &memory->regions[i];
        uint64_t offset = address - region->layout.guest_address;
        if (offset < region->layout.size)
            return (struct iovec){region->start + offset,
                                  (size_t)MIN(length, region->layout.size - offset)};
    }
    return (struct iovec){0};
}

void *memory_at_front_end_address(const struct memory *memory, uint64_t address, size_t length,
                                  size_t alignment)
{
    for (size_t i = 0; i < memory->count; i++) {
        const struct memory_region *region = &memory->regions[i];
        uint64_t offset = address - region->layout.front_end_address;
        if (offset < region->layout.size && length <= region->layout.size - offset)
            return (uintptr_t)(region->start + offset) % alignment ? NULL : region->start + offset;
    }
    return NULL;
}

bool memory_move_vector(const struct memory *old, const struct memory *next, struct iovec *vector)
{
    for (size_t i = 0; i < old->count; i++) {
        const struct memory_region *region = &old->regions[i];
        uint64_t offset = (uintptr_t)vector->iov_base - (uintptr_t)region->start;
        if (offset >= region->layout.size)
            continue;
        struct iovec moved =
            memory_at_guest_address(next, region->layout.guest_address + offset, vector->iov_len);
        vector->iov_base = moved.iov_base;
        return moved.iov_len == vector->iov_len;
    }
    return false;
}
