/* Reads one descriptor chain of a split virtqueue, and finds its buffers in our mapping of the
 * guest's memory. Each descriptor is copied once and then checked, and every loop is bounded. */
#pragma once

#include "client/virtiofs/vhost/memory.h"
#include "common/base.h"

#include <linux/virtio_ring.h>

/* A mebibyte of data and its headers. Of each direction of a chain, only this much is used. */
#define DESCRIPTORS_MAX_BYTES (MIB + 512)

enum {
    DESCRIPTORS_MAX_CHAIN = 2048, /* Linux makes up to 260, and others' pages may be smaller */
};

/* The readable buffers come first, and then the writable ones. */
struct chain_buffers {
    struct iovec vectors[DESCRIPTORS_MAX_CHAIN];
    size_t readable_count, writable_count;
};

/* Returns NULL, or a static phrase that says what is wrong with the chain. */
const char *descriptors_read(const struct memory *memory, const struct vring_desc *table,
                             uint32_t table_size, uint16_t head, struct chain_buffers *buffers);
