#include "client/virtiofs/vhost/descriptors.h"

#include <endian.h>
#include <stdatomic.h>
#include <string.h>

struct walk {
    const struct memory *memory;
    struct chain_buffers *buffers;
    const uint8_t *table; /* an indirect one need not be aligned */
    uint32_t table_size;
    bool is_indirect;
    bool has_writable;
    size_t bytes; /* taken so far in the present direction */
};

static struct vring_desc copy_descriptor(const struct walk *walk, uint32_t index)
{
    struct vring_desc copy;

    memcpy(&copy, walk->table + index * sizeof copy, sizeof copy);
    /* Or the compiler may drop the copy, and read the guest's memory again after the checks. */
    atomic_signal_fence(memory_order_seq_cst);
    return (struct vring_desc){le64toh(copy.addr), le32toh(copy.len), le16toh(copy.flags),
                               le16toh(copy.next)};
}

static const char *enter_indirect_table(struct walk *walk, struct vring_desc descriptor)
{
    struct iovec table = memory_at_guest_address(walk->memory, descriptor.addr, descriptor.len);

    if (walk->is_indirect || descriptor.flags & VRING_DESC_F_NEXT)
        return "an indirect descriptor is nested or chained";
    if (descriptor.len == 0 || descriptor.len % sizeof descriptor != 0)
        return "an indirect table has an impossible size";
    if (table.iov_len != descriptor.len)
        return "an indirect table is outside the guest's memory";
    walk->table = table.iov_base;
    walk->table_size = descriptor.len / sizeof descriptor;
    walk->is_indirect = true;
    return NULL;
}

/* A buffer may cross from one region into the next. */
static const char *add_buffer(struct walk *walk, struct vring_desc descriptor)
{
    struct chain_buffers *buffers = walk->buffers;
    bool is_writable = descriptor.flags & VRING_DESC_F_WRITE;

    if (walk->has_writable && !is_writable)
        return "a readable buffer follows a writable one";
    if (is_writable && !walk->has_writable)
        walk->bytes = 0;
    walk->has_writable = is_writable;
    for (uint32_t done = 0; done < descriptor.len;) {
        struct iovec part =
            memory_at_guest_address(walk->memory, descriptor.addr + done, descriptor.len - done);
        if (!part.iov_base)
            return "a buffer is outside the guest's memory";
        done += (uint32_t)part.iov_len;
        part.iov_len = MIN(part.iov_len, DESCRIPTORS_MAX_BYTES - walk->bytes);
        if (part.iov_len == 0)
            continue;
        size_t count = buffers->readable_count + buffers->writable_count;
        if (count == DESCRIPTORS_MAX_CHAIN)
            return "a chain has too many buffers";
        buffers->vectors[count] = part;
        buffers->writable_count += is_writable;
        buffers->readable_count += !is_writable;
        walk->bytes += part.iov_len;
    }
    return NULL;
}

const char *descriptors_read(const struct memory *memory, const struct vring_desc *table,
                             uint32_t table_size, uint16_t head, struct chain_buffers *buffers)
{
    struct walk walk = {memory, buffers, (const uint8_t *)table, .table_size = table_size};
    uint32_t index = head;

    buffers->readable_count = buffers->writable_count = 0;
    for (unsigned steps = 0; steps < DESCRIPTORS_MAX_CHAIN; steps++) {
        if (index >= walk.table_size)
            return "a descriptor's index is beyond its table";
        struct vring_desc descriptor = copy_descriptor(&walk, index);
        bool is_table = descriptor.flags & VRING_DESC_F_INDIRECT;
        const char *fault =
            is_table ? enter_indirect_table(&walk, descriptor) : add_buffer(&walk, descriptor);
        if (fault)
            return fault;
        if (!is_table && !(descriptor.flags & VRING_DESC_F_NEXT))
            return NULL;
        index = is_table ? 0 : descriptor.next;
    }
    return "a chain of descriptors loops, or is too long";
}
