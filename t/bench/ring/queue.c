#include "t/bench/ring/queue.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

void queue_clear(struct queue *queue)
{
    memset(queue->ring.desc, 0, vring_size(queue->ring.num, VRING_DESC_ALIGN_SIZE));
    queue->posted = queue->taken = 0;
}

void queue_post(struct queue *queue, uint16_t head)
{
    queue->ring.avail->ring[queue->posted++ % queue->ring.num] = head;
}

void queue_publish(struct queue *queue)
{
    uint16_t before = queue->ring.avail->idx;

    __atomic_store_n(&queue->ring.avail->idx, queue->posted, __ATOMIC_RELEASE);
    atomic_thread_fence(memory_order_seq_cst);
    if (vring_need_event(vring_avail_event(&queue->ring), queue->posted, before))
        eventfd_write(queue->kick, 1);
}

static bool has_used(const struct queue *queue)
{
    return __atomic_load_n(&queue->ring.used->idx, __ATOMIC_ACQUIRE) != queue->taken;
}

bool queue_take(struct queue *queue, struct vring_used_elem *used, int milliseconds)
{
    struct pollfd call = {.fd = queue->call, .events = POLLIN};
    eventfd_t calls;

    while (!has_used(queue)) {
        if (milliseconds == 0)
            return false;
        vring_used_event(&queue->ring) = queue->taken;
        atomic_thread_fence(memory_order_seq_cst);
        if (has_used(queue))
            break;
        if (TEMP_FAILURE_RETRY(poll(&call, 1, milliseconds)) != 1)
            return false;
        eventfd_read(queue->call, &calls);
    }
    *used = queue->ring.used->ring[queue->taken++ % queue->ring.num];
    return true;
}
