/* The driver's side of a split virtqueue, with EVENT_IDX, on a little-endian host. For one thread.
 * It checks nothing that it posts, so that tests can post anything. */
#pragma once

#include <linux/virtio_ring.h>
#include <stdbool.h>
#include <stdint.h>

struct queue {
    struct vring ring; /* in the guest's memory */
    int kick, call;    /* eventfds */
    uint16_t posted;   /* the avail index, with what has not been published yet */
    uint16_t taken;    /* the used index, as far as it has been read */
};

/* Empties the rings, as a driver does after a reset. */
void queue_clear(struct queue *queue);
/* Adds a chain to the avail ring. The device sees it after queue_publish. */
void queue_post(struct queue *queue, uint16_t head);
/* Stores the avail index, and kicks if the device has asked for that. */
void queue_publish(struct queue *queue);
/* Takes the next used entry. If there is none, sleeps on the call eventfd for at most that long,
 * so a call that the device owes and omits shows as a timeout. */
bool queue_take(struct queue *queue, struct vring_used_elem *used, int milliseconds);
