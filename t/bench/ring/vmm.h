/* A vhost-user front end with no guest: it owns the guest's memory and the two queues, and sends
 * the messages that QEMU would. For one thread. Functions return 0 or a negative errno.
 *
 * The memory is one sparse memfd. It has each queue's rings, and then a slot for each descriptor of
 * each queue, which driver.h fills. t/support/guestless.py mirrors these types. */
#pragma once

#include "common/base.h"
#include "t/bench/ring/queue.h"

/* The guest-physical address of the memory's first byte. It is not 0, so that a back end which
 * takes an address for an offset fails. */
#define VMM_MEMORY_START (UINT64_C(1) << 32)
#define VMM_RINGS_SIZE MIB
#define VMM_SLOT_SIZE (MIB + 32 * KIB)

enum {
    HIGH_PRIORITY_QUEUE,
    REQUEST_QUEUE,
    QUEUE_COUNT,
};

enum {
    VMM_MAX_REGIONS = 8,
};

struct vmm {
    int socket; /* borrowed */
    int memory_fd;
    uint8_t *memory;
    uint64_t memory_size;
    struct queue queues[QUEUE_COUNT];
};

/* A part of the memory, by guest-physical address. */
struct vmm_region {
    uint64_t start, size;
};

struct vmm_message {
    uint32_t request;
    const void *body;
    size_t size;
    int fd;
    unsigned fd_copies; /* at most VMM_MAX_REGIONS */
};

/* Makes the memory and the queues, and sends nothing. vmm_close must follow, also on failure. */
int vmm_open(struct vmm *vmm, int socket, unsigned queue_size);
void vmm_close(struct vmm *vmm);

/* Agrees on features, shares all the memory as one region and starts both queues. */
int vmm_boot(struct vmm *vmm);
/* The steps of that. What lies in no region is a hole to the back end. */
int vmm_negotiate(struct vmm *vmm);
int vmm_share(struct vmm *vmm, const struct vmm_region *regions, unsigned count);
int vmm_start_queue(struct vmm *vmm, unsigned index, uint16_t base);
/* Returns the avail index that the back end has reached, which is the base to resume from. */
int vmm_stop_queue(struct vmm *vmm, unsigned index);
/* Stops both queues, empties them and starts them again, as a guest's reboot does. */
int vmm_reset(struct vmm *vmm);
/* Sends any message, and reads no answer. */
int vmm_send(const struct vmm *vmm, const struct vmm_message *message);

/* The guest-physical address of the slot that belongs to a descriptor. */
uint64_t vmm_slot(const struct vmm *vmm, unsigned queue, uint16_t head);

static inline void *vmm_at(const struct vmm *vmm, uint64_t address)
{
    return vmm->memory + (address - VMM_MEMORY_START);
}
