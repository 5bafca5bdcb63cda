/* Lays a FUSE request out in a slot of the guest's memory as Linux's virtio_fs does: an indirect
 * table with the header, the arguments and 4 KiB pages, and then room for the same of the reply.
 * No two pages that follow each other are neighbours in memory. */
#pragma once

#include "t/bench/ring/vmm.h"

#include <linux/fuse.h>

enum {
    DRIVER_PAGE_SIZE = 4096,
    DRIVER_MAX_PAGES = 256,
    DRIVER_MAX_ARGUMENTS = 8192, /* bytes, in each direction */
};

/* What Linux 6.1 offers in FUSE_INIT over virtio-fs. */
#define DRIVER_INIT_FLAGS ((uint32_t)INT32_MAX & ~(uint32_t)(FUSE_FILE_OPS | FUSE_MAP_ALIGNMENT))

/* A slot's layout, before its pages. */
struct driver_slot {
    struct vring_desc table[DRIVER_MAX_PAGES + 4];
    _Alignas(64) struct fuse_in_header in;
    _Alignas(64) struct fuse_out_header out;
    _Alignas(64) uint8_t arguments[DRIVER_MAX_ARGUMENTS];
    _Alignas(64) uint8_t results[DRIVER_MAX_ARGUMENTS];
};

struct driver_request {
    uint64_t unique, node;
    uint32_t opcode, uid, gid, pid;
    const void *arguments;
    uint32_t argument_size;
    uint32_t result_size; /* of the reply's fixed part */
    /* Bytes in the slot's pages, which the caller fills or reads. At most one is not 0. */
    uint32_t data_size, reply_data_size;
};

/* Fills the slot and the descriptor `head`, and posts nothing. A request on the high-priority queue
 * gets no room for a reply. */
struct driver_slot *driver_lay_out(struct vmm *vmm, unsigned queue, uint16_t head,
                                   const struct driver_request *request);
/* The guest-physical address of one of a slot's pages. */
uint64_t driver_page(const struct vmm *vmm, unsigned queue, uint16_t head, unsigned page);
