#include "t/bench/ring/vmm.h"

#include <errno.h>
#include <linux/vhost_types.h>
#include <linux/virtio_config.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* From the vhost-user specification, and on purpose not shared with the back end. */
enum {
    GET_FEATURES = 1,
    SET_FEATURES = 2,
    SET_OWNER = 3,
    SET_MEM_TABLE = 5,
    SET_VRING_NUM = 8,
    SET_VRING_ADDR = 9,
    SET_VRING_BASE = 10,
    GET_VRING_BASE = 11,
    SET_VRING_KICK = 12,
    SET_VRING_CALL = 13,
    SET_PROTOCOL_FEATURES = 16,
    SET_VRING_ENABLE = 18,

    FLAG_VERSION = 1,
    FLAG_REPLY = 4,
    FEATURE_PROTOCOL_FEATURES = 30,
    PROTOCOL_FEATURE_MQ = 0,
};

#define FEATURES                                                                                   \
    (UINT64_C(1) << VIRTIO_RING_F_INDIRECT_DESC | UINT64_C(1) << VIRTIO_RING_F_EVENT_IDX |         \
     UINT64_C(1) << FEATURE_PROTOCOL_FEATURES | UINT64_C(1) << VIRTIO_F_VERSION_1)

struct header {
    uint32_t request, flags, size;
};

int vmm_open(struct vmm *vmm, int socket, unsigned queue_size)
{
    *vmm = (struct vmm){
        .socket = socket,
        .memory_fd = memfd_create("guest", MFD_CLOEXEC),
        .memory_size = QUEUE_COUNT * (VMM_RINGS_SIZE + queue_size * VMM_SLOT_SIZE),
        .queues = {{.kick = -1, .call = -1}, {.kick = -1, .call = -1}},
    };
    if (vmm->memory_fd < 0 || ftruncate(vmm->memory_fd, (off_t)vmm->memory_size) != 0)
        return -errno;
    void *memory =
        mmap(NULL, vmm->memory_size, PROT_READ | PROT_WRITE, MAP_SHARED, vmm->memory_fd, 0);
    if (memory == MAP_FAILED)
        return -errno;
    vmm->memory = memory;
    for (unsigned i = 0; i < QUEUE_COUNT; i++) {
        struct queue *queue = &vmm->queues[i];
        vring_init(&queue->ring, queue_size, vmm->memory + i * VMM_RINGS_SIZE,
                   VRING_DESC_ALIGN_SIZE);
        queue->kick = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        queue->call = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (queue->kick < 0 || queue->call < 0)
            return -errno;
    }
    return 0;
}

void vmm_close(struct vmm *vmm)
{
    for (unsigned i = 0; i < QUEUE_COUNT; i++) {
        close(vmm->queues[i].kick);
        close(vmm->queues[i].call);
    }
    if (vmm->memory)
        munmap(vmm->memory, vmm->memory_size);
    close(vmm->memory_fd);
}

uint64_t vmm_slot(const struct vmm *vmm, unsigned queue, uint16_t head)
{
    return VMM_MEMORY_START + QUEUE_COUNT * VMM_RINGS_SIZE +
           (queue * vmm->queues[0].ring.num + head) * VMM_SLOT_SIZE;
}

int vmm_send(const struct vmm *vmm, const struct vmm_message *message)
{
    struct header header = {message->request, FLAG_VERSION, (uint32_t)message->size};
    struct iovec parts[] = {{&header, sizeof header}, {unconst(message->body), message->size}};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(VMM_MAX_REGIONS * sizeof(int))] = {0};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)};

    if (message->fd_copies > 0) {
        packet.msg_control = control;
        packet.msg_controllen = CMSG_SPACE(message->fd_copies * sizeof(int));
        struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
        rights->cmsg_len = CMSG_LEN(message->fd_copies * sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        for (unsigned i = 0; i < message->fd_copies; i++)
            memcpy(CMSG_DATA(rights) + i * sizeof(int), &message->fd, sizeof(int));
    }
    return sendmsg(vmm->socket, &packet, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* Sends the messages. The last must be one that is answered, which shows that the back end has
 * acted on them all. */
static int ask(const struct vmm *vmm, const struct vmm_message *messages, size_t count,
               uint64_t *answer)
{
    struct header header;
    struct iovec parts[] = {{&header, sizeof header}, {answer, sizeof *answer}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = ARRAY_LENGTH(parts)};

    for (size_t i = 0; i < count; i++) {
        int error = vmm_send(vmm, &messages[i]);
        if (error)
            return error;
    }
    if (TEMP_FAILURE_RETRY(recvmsg(vmm->socket, &packet, MSG_WAITALL)) !=
        sizeof header + sizeof *answer)
        return -ECONNRESET;
    if (header.request != messages[count - 1].request ||
        header.flags != (FLAG_VERSION | FLAG_REPLY) || header.size != sizeof *answer)
        return -EPROTO;
    return 0;
}

int vmm_negotiate(struct vmm *vmm)
{
    uint64_t features = FEATURES;
    uint64_t protocol_features = 1 << PROTOCOL_FEATURE_MQ;
    const struct vmm_message messages[] = {
        {.request = SET_OWNER},
        {SET_PROTOCOL_FEATURES, &protocol_features, .size = sizeof protocol_features},
        {SET_FEATURES, &features, .size = sizeof features},
        {.request = GET_FEATURES},
    };
    uint64_t offered = 0;
    int error = ask(vmm, messages, ARRAY_LENGTH(messages), &offered);

    if (error)
        return error;
    return (offered & features) == features ? 0 : -ENOTSUP;
}

int vmm_share(struct vmm *vmm, const struct vmm_region *regions, unsigned count)
{
    struct {
        uint32_t count, padding;
        struct {
            uint64_t guest_address, size, own_address, file_offset;
        } regions[VMM_MAX_REGIONS];
    } table = {.count = count};
    const struct vmm_message messages[] = {
        {SET_MEM_TABLE, &table, 8 + count * sizeof table.regions[0], vmm->memory_fd, count},
        {.request = GET_FEATURES},
    };

    if (count > VMM_MAX_REGIONS)
        return -E2BIG;
    for (unsigned i = 0; i < count; i++) {
        table.regions[i].guest_address = regions[i].start;
        table.regions[i].size = regions[i].size;
        table.regions[i].own_address = (uintptr_t)vmm_at(vmm, regions[i].start);
        table.regions[i].file_offset = regions[i].start - VMM_MEMORY_START;
    }
    return ask(vmm, messages, ARRAY_LENGTH(messages), &(uint64_t){0});
}

int vmm_start_queue(struct vmm *vmm, unsigned index, uint16_t base)
{
    const struct queue *queue = &vmm->queues[index];
    struct vhost_vring_state size = {index, queue->ring.num};
    struct vhost_vring_state start = {index, base};
    struct vhost_vring_state enable = {index, 1};
    struct vhost_vring_addr addresses = {.index = index,
                                         .desc_user_addr = (uintptr_t)queue->ring.desc,
                                         .used_user_addr = (uintptr_t)queue->ring.used,
                                         .avail_user_addr = (uintptr_t)queue->ring.avail};
    uint64_t which = index;
    const struct vmm_message messages[] = {
        {SET_VRING_NUM, &size, .size = sizeof size},
        {SET_VRING_BASE, &start, .size = sizeof start},
        {SET_VRING_ADDR, &addresses, .size = sizeof addresses},
        {SET_VRING_KICK, &which, sizeof which, queue->kick, 1},
        {SET_VRING_CALL, &which, sizeof which, queue->call, 1},
        {SET_VRING_ENABLE, &enable, .size = sizeof enable},
        {.request = GET_FEATURES},
    };

    return ask(vmm, messages, ARRAY_LENGTH(messages), &(uint64_t){0});
}

int vmm_stop_queue(struct vmm *vmm, unsigned index)
{
    struct vhost_vring_state state = {index, 0};
    const struct vmm_message messages[] = {
        {SET_VRING_ENABLE, &state, .size = sizeof state},
        {GET_VRING_BASE, &state, .size = sizeof state},
    };
    uint64_t answer = 0;
    int error = ask(vmm, messages, ARRAY_LENGTH(messages), &answer);

    return error ? error : (uint16_t)(answer >> 32);
}

static int start_queues_afresh(struct vmm *vmm)
{
    int error = 0;

    for (unsigned i = 0; i < QUEUE_COUNT && !error; i++) {
        queue_clear(&vmm->queues[i]);
        error = vmm_start_queue(vmm, i, 0);
    }
    return error;
}

int vmm_boot(struct vmm *vmm)
{
    int error = vmm_negotiate(vmm);

    if (!error)
        error = vmm_share(vmm, &(struct vmm_region){VMM_MEMORY_START, vmm->memory_size}, 1);
    return error ? error : start_queues_afresh(vmm);
}

int vmm_reset(struct vmm *vmm)
{
    for (unsigned i = 0; i < QUEUE_COUNT; i++) {
        int base = vmm_stop_queue(vmm, i);
        if (base < 0)
            return base;
    }
    return start_queues_afresh(vmm);
}
