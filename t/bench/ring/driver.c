#include "t/bench/ring/driver.h"

#include <assert.h>
#include <string.h>

#define PAGES_OFFSET (VMM_SLOT_SIZE - DRIVER_MAX_PAGES * DRIVER_PAGE_SIZE)
#define PAGE_STRIDE 37 /* odd, so that it visits every page */

static_assert(sizeof(struct driver_slot) <= PAGES_OFFSET, "a slot's parts overlap");

/* An indirect table that is being filled. */
struct chain {
    struct vmm *vmm;
    unsigned queue;
    uint16_t head;
    struct driver_slot *slot;
    uint16_t length;
    uint16_t flags; /* for the entries to come */
};

uint64_t driver_page(const struct vmm *vmm, unsigned queue, uint16_t head, unsigned page)
{
    return vmm_slot(vmm, queue, head) + PAGES_OFFSET +
           (uint64_t)(page * PAGE_STRIDE % DRIVER_MAX_PAGES) * DRIVER_PAGE_SIZE;
}

static void add(struct chain *chain, uint64_t address, uint32_t size)
{
    uint16_t index = chain->length++;

    chain->slot->table[index] = (struct vring_desc){address, size, chain->flags, chain->length};
}

static void add_field(struct chain *chain, const void *field, uint32_t size)
{
    if (size > 0)
        add(chain, VMM_MEMORY_START + (uint64_t)((const uint8_t *)field - chain->vmm->memory),
            size);
}

static void add_pages(struct chain *chain, uint32_t size)
{
    for (uint32_t at = 0; at < size; at += DRIVER_PAGE_SIZE)
        add(chain, driver_page(chain->vmm, chain->queue, chain->head, at / DRIVER_PAGE_SIZE),
            MIN(size - at, DRIVER_PAGE_SIZE));
}

struct driver_slot *driver_lay_out(struct vmm *vmm, unsigned queue, uint16_t head,
                                   const struct driver_request *request)
{
    uint64_t address = vmm_slot(vmm, queue, head);
    struct driver_slot *slot = vmm_at(vmm, address);
    struct chain chain = {vmm, queue, head, slot, .flags = VRING_DESC_F_NEXT};

    assert(MAX(request->argument_size, request->result_size) <= DRIVER_MAX_ARGUMENTS);
    assert(request->data_size == 0 || request->reply_data_size == 0);
    assert(request->data_size + request->reply_data_size <= DRIVER_MAX_PAGES * DRIVER_PAGE_SIZE);
    slot->in = (struct fuse_in_header){
        .len = (uint32_t)sizeof slot->in + request->argument_size + request->data_size,
        .opcode = request->opcode,
        .unique = request->unique,
        .nodeid = request->node,
        .uid = request->uid,
        .gid = request->gid,
        .pid = request->pid,
    };
    slot->out = (struct fuse_out_header){0};
    if (request->argument_size > 0)
        memcpy(slot->arguments, request->arguments, request->argument_size);

    add_field(&chain, &slot->in, sizeof slot->in);
    add_field(&chain, slot->arguments, request->argument_size);
    add_pages(&chain, request->data_size);
    if (queue != HIGH_PRIORITY_QUEUE) {
        chain.flags |= VRING_DESC_F_WRITE;
        add_field(&chain, &slot->out, sizeof slot->out);
        add_field(&chain, slot->results, request->result_size);
        add_pages(&chain, request->reply_data_size);
    }
    slot->table[chain.length - 1].flags &= (uint16_t)~VRING_DESC_F_NEXT;
    vmm->queues[queue].ring.desc[head] = (struct vring_desc){
        address, chain.length * (uint32_t)sizeof(struct vring_desc), VRING_DESC_F_INDIRECT, 0};
    return slot;
}
