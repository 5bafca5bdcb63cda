/* The device's side of one split virtqueue: takes elements (descriptor chains) from the available
 * ring, and gives them back through the used ring, in any order. For the loop's thread.
 *
 * A front end stops the rings both to pause the guest and to reset it, and only the next start
 * shows which. So while a queue is stopped nothing touches the guest's memory: elements work on
 * copies of their buffers, and finished ones are held back. If the ring then continues where it
 * stopped, they are delivered; if not, they are dropped. */
#pragma once

#include "client/virtiofs/vhost/memory.h"
#include "common/log.h"
#include "common/scatter.h"

#include <event2/event.h>
#include <linux/virtio_ring.h>
#include <sys/queue.h>

enum {
    VIRTQUEUE_MAX_SIZE = 32768,
};

struct element {
    struct scatter *readable, *writable; /* the guest's request, and its room for the reply */
    struct virtqueue *queue;             /* which it was taken from */

    /* Private. */
    enum {
        ELEMENT_TAKEN,
        ELEMENT_HELD,    /* finished while its queue was stopped */
        ELEMENT_DROPPED, /* by a reset: it is in no queue, and the guest will never see it */
    } state;
    LIST_ENTRY(element) link;
    uint16_t head;
    uint32_t written;
};

/* What the device does with its queues. */
struct virtqueue_hooks {
    /* There may be elements to take. No further call is due until virtqueue_take has given NULL. */
    void (*kicked)(void *context);
    /* The queue has started afresh, so the guest has forgotten whatever it sent on it before. */
    void (*reset)(void *context, const struct virtqueue *queue);
    void *context;
};

/* What the front end has said of the ring. It counts from the next start. */
struct ring_layout {
    uint32_t size;
    uint64_t descriptors, available, used; /* front-end addresses */
    uint16_t base;                         /* the next index to take; also set by a stop */
    bool has_event_index;                  /* VIRTIO_RING_F_EVENT_IDX */
};

struct virtqueue {
    unsigned number;
    struct ring_layout layout; /* change it only while the queue is stopped */
    bool is_running;

    /* Private. */
    const struct memory *memory;
    struct buffer_pool *pool;
    struct virtqueue_hooks hooks;
    struct log_limit log_limit; /* the guest can reset and break a ring at will */
    struct event *kick, *call;
    int kick_fd, call_fd; /* or -1 */
    const struct vring_desc *descriptors;
    struct vring_avail *available;
    struct vring_used *used;
    uint16_t next_available, next_used;
    uint16_t notified_used; /* next_used, when the guest was last considered for an interrupt */
    LIST_HEAD(, element) elements;
    bool head_is_taken[VIRTQUEUE_MAX_SIZE];
};

/* Borrows the pointers. Returns 0 or -ENOMEM; close it in either case. */
int virtqueue_open(struct virtqueue *queue, unsigned number, struct event_base *base,
                   const struct memory *memory, struct buffer_pool *pool,
                   struct virtqueue_hooks hooks);
/* Elements that are still taken must yet be finished. */
void virtqueue_close(struct virtqueue *queue);

/* These take an eventfd, or -1. Setting the kick stops the queue. */
void virtqueue_set_kick(struct virtqueue *queue, int fd);
void virtqueue_set_call(struct virtqueue *queue, int fd);

/* Does nothing without a kick descriptor. A broken ring is logged, and loses that descriptor. */
void virtqueue_start(struct virtqueue *queue);
void virtqueue_stop(struct virtqueue *queue);
/* For a stopped queue, before its memory is replaced by `next`. */
void virtqueue_move(struct virtqueue *queue, const struct memory *next);

/* NULL if the ring is empty, stopped or broken. */
struct element *virtqueue_take(struct virtqueue *queue);
/* Gives it back, with so many bytes of `writable` filled in, and frees it. The guest is interrupted
 * once for all that one pass of the loop has finished. */
void element_finish(struct element *element, size_t written);
