/* A vhost-user back end: answers the front end (QEMU or another VMM), which shares the guest's
 * memory and sets up the virtqueues. It knows nothing of what the queues carry.
 *
 * For the loop's thread. It must not move. */
#pragma once

#include "client/virtiofs/vhost/message.h"
#include "client/virtiofs/vhost/virtqueue.h"

enum {
    BACKEND_QUEUES = 2,
};

struct backend_options {
    struct iovec config; /* the device's configuration space, which may be empty; borrowed */
    struct virtqueue_hooks hooks;
    /* The connection has ended; if by a fault, that has been logged. Gets the hooks' context. */
    void (*ended)(void *context, bool by_fault);
};

struct backend {
    struct virtqueue queues[BACKEND_QUEUES];

    /* Private. */
    struct backend_options options;
    int socket;
    int request_socket; /* for requests of ours, of which there are none; or -1 */
    struct event *readable;
    struct event *memory_overdue; /* a timer from SET_FEATURES, which SET_MEM_TABLE should follow */
    struct vhost_message message;
    uint64_t features, protocol_features;
    bool is_enabled[BACKEND_QUEUES];
    struct memory memory;
};

/* Takes the connected socket, also on failure, and borrows the base and the pool. Returns NULL if
 * out of memory. */
struct backend *backend_new(int socket, struct event_base *base, struct buffer_pool *pool,
                            const struct backend_options *options);
/* Accepts NULL. Elements that are still taken must yet be finished. */
void backend_free(struct backend *backend);
