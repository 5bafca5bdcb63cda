#include "client/virtiofs/vhost/backend.h"

#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <linux/virtio_config.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BIT(number) (UINT64_C(1) << (number))

#define HAS_PROTOCOL_FEATURES BIT(30)
#define FEATURES                                                                                   \
    (BIT(VIRTIO_RING_F_INDIRECT_DESC) | BIT(VIRTIO_RING_F_EVENT_IDX) | HAS_PROTOCOL_FEATURES |     \
     BIT(VIRTIO_F_VERSION_1))

#define PROTOCOL_MQ BIT(0)
#define PROTOCOL_REPLY_ACK BIT(3)
#define PROTOCOL_BACKEND_REQ BIT(5) /* User-Mode Linux gets its interrupt line only with this */
#define PROTOCOL_CONFIG BIT(9)

/* In the body of SET_VRING_KICK, SET_VRING_CALL and SET_VRING_ERR. */
#define QUEUE_MASK UINT64_C(0xff)
#define HAS_NO_FD BIT(8)

enum {
    MEMORY_WAIT_SECONDS = 3,
};

/* A handler finds its message in backend->message, and leaves any reply in its body. `queue` is the
 * one that the message names, or NULL. It returns NULL, or what is wrong with the message. */
typedef const char *handler_fn(struct backend *backend, struct virtqueue *queue);

static const char *get_features(struct backend *backend, struct virtqueue *queue)
{
    (void)queue;
    backend->message.body.number = FEATURES;
    return NULL;
}

/* If QEMU cannot share its memory, it breaks off the device's start without telling us. */
static void on_memory_overdue(evutil_socket_t fd, short what, void *context)
{
    const struct backend *backend = context;

    (void)fd, (void)what;
    if (backend->memory.count == 0)
        log_line("the device has not started: " MEMORY_NOT_SHARED);
}

static const char *set_features(struct backend *backend, struct virtqueue *queue)
{
    (void)queue;
    if (backend->memory.count == 0)
        evtimer_add(backend->memory_overdue, &(struct timeval){.tv_sec = MEMORY_WAIT_SECONDS});
    backend->features = backend->message.body.number;
    if (backend->features & BIT(VIRTIO_F_RING_PACKED))
        return "packed rings are not supported";
    for (size_t i = 0; i < BACKEND_QUEUES; i++) {
        virtqueue_stop(&backend->queues[i]);
        backend->queues[i].layout.has_event_index =
            backend->features & BIT(VIRTIO_RING_F_EVENT_IDX);
    }
    return NULL;
}

static const char *get_protocol_features(struct backend *backend, struct virtqueue *queue)
{
    (void)queue;
    backend->message.body.number = PROTOCOL_MQ | PROTOCOL_REPLY_ACK | PROTOCOL_BACKEND_REQ;
    /* QEMU has a configuration space of its own, and warns if it is offered ours. */
    if (backend->options.config.iov_len > 0)
        backend->message.body.number |= PROTOCOL_CONFIG;
    return NULL;
}

static const char *set_protocol_features(struct backend *backend, struct virtqueue *queue)
{
    (void)queue;
    backend->protocol_features = backend->message.body.number;
    return NULL;
}

static const char *get_queue_count(struct backend *backend, struct virtqueue *queue)
{
    (void)queue;
    backend->message.body.number = BACKEND_QUEUES;
    return NULL;
}

static const char *do_nothing(struct backend *backend, struct virtqueue *queue)
{
    (void)backend, (void)queue;
    return NULL;
}

/* The front end takes its closing for a failure of the device. */
static const char *set_request_socket(struct backend *backend, struct virtqueue *queue)
{
    (void)queue;
    if (backend->request_socket >= 0)
        close(backend->request_socket);
    backend->request_socket = vhost_message_take_fd(&backend->message);
    return backend->request_socket < 0 ? "it has no descriptor" : NULL;
}

static const char *get_config(struct backend *backend, struct virtqueue *queue)
{
    struct vhost_config *wanted = &backend->message.body.config;
    struct iovec config = backend->options.config;

    (void)queue;
    if (wanted->size != backend->message.header.size - offsetof(struct vhost_config, bytes))
        return "its sizes disagree";
    /* A newer front end may know of more fields, which belong to features that we lack. */
    memset(wanted->bytes, 0, sizeof wanted->bytes);
    if (wanted->offset < config.iov_len)
        memcpy(wanted->bytes, (const char *)config.iov_base + wanted->offset,
               config.iov_len - wanted->offset);
    return NULL;
}

/* It also comes while the guest runs, when memory is plugged in. */
static const char *set_memory(struct backend *backend, struct virtqueue *queue)
{
    const struct vhost_message *message = &backend->message;
    const struct vhost_memory_table *table = &message->body.memory;
    struct memory next = {0};
    int error = 0;

    (void)queue;
    if (table->count != message->fd_count ||
        message->header.size <
            offsetof(struct vhost_memory_table, regions) + table->count * sizeof *table->regions)
        return "its regions and descriptors do not match";
    for (size_t i = 0; i < table->count && !error; i++)
        error = memory_map(&next, table->regions[i], message->fds[i]);
    if (error) {
        log_line("cannot map the guest's memory: %s", strerror(-error));
        memory_unmap_all(&next);
        return "a region is impossible, or larger than its file";
    }
    for (size_t i = 0; i < BACKEND_QUEUES; i++) {
        virtqueue_stop(&backend->queues[i]);
        virtqueue_move(&backend->queues[i], &next);
    }
    memory_unmap_all(&backend->memory);
    backend->memory = next;
    return NULL;
}

/* The next three begin a new set-up of the ring, which ends with its kick descriptor. */

static const char *set_ring_size(struct backend *backend, struct virtqueue *queue)
{
    virtqueue_set_kick(queue, -1);
    queue->layout.size = backend->message.body.state.value;
    return NULL;
}

static const char *set_ring_base(struct backend *backend, struct virtqueue *queue)
{
    virtqueue_set_kick(queue, -1);
    queue->layout.base = (uint16_t)backend->message.body.state.value;
    return NULL;
}

/* QEMU's main loop waits for this reply, so it cannot wait for requests: a lock may never come. */
static const char *get_ring_base(struct backend *backend, struct virtqueue *queue)
{
    virtqueue_set_kick(queue, -1);
    backend->message.body.state.value = queue->layout.base;
    return NULL;
}

static const char *set_ring_addresses(struct backend *backend, struct virtqueue *queue)
{
    const union vhost_body *body = &backend->message.body;

    virtqueue_stop(queue);
    queue->layout.descriptors = body->addresses.descriptors;
    queue->layout.available = body->addresses.available;
    queue->layout.used = body->addresses.used;
    return NULL;
}

static const char *set_kick(struct backend *backend, struct virtqueue *queue)
{
    int fd = vhost_message_take_fd(&backend->message);

    virtqueue_set_kick(queue, fd);
    return fd < 0 ? "it has no descriptor, and rings are not polled" : NULL;
}

static const char *set_call(struct backend *backend, struct virtqueue *queue)
{
    int fd = vhost_message_take_fd(&backend->message);

    virtqueue_set_call(queue, fd);
    return fd < 0 && !(backend->message.body.number & HAS_NO_FD) ? "it has no descriptor" : NULL;
}

static const char *enable_ring(struct backend *backend, struct virtqueue *queue)
{
    backend->is_enabled[queue->number] = backend->message.body.state.value != 0;
    return NULL;
}

#define NUMBER sizeof(uint64_t)
#define ADDRESSES sizeof(((union vhost_body *)NULL)->addresses)
#define SAME_SIZE SIZE_MAX

static const struct handler {
    handler_fn *run;
    size_t least_size; /* of the body */
    size_t reply_size; /* 0 if it has no reply */
    enum {
        NO_QUEUE,
        QUEUE_IN_STATE,
        QUEUE_IN_NUMBER,
    } queue;
} handlers[] = {
    [VHOST_USER_GET_FEATURES] = {get_features, 0, NUMBER, NO_QUEUE},
    [VHOST_USER_SET_FEATURES] = {set_features, NUMBER, 0, NO_QUEUE},
    [VHOST_USER_SET_OWNER] = {do_nothing, 0, 0, NO_QUEUE},
    [VHOST_USER_RESET_OWNER] = {do_nothing, 0, 0, NO_QUEUE},
    [VHOST_USER_SET_MEM_TABLE] = {set_memory, NUMBER, 0, NO_QUEUE},
    [VHOST_USER_SET_VRING_NUM] = {set_ring_size, NUMBER, 0, QUEUE_IN_STATE},
    [VHOST_USER_SET_VRING_ADDR] = {set_ring_addresses, ADDRESSES, 0, QUEUE_IN_STATE},
    [VHOST_USER_SET_VRING_BASE] = {set_ring_base, NUMBER, 0, QUEUE_IN_STATE},
    [VHOST_USER_GET_VRING_BASE] = {get_ring_base, NUMBER, NUMBER, QUEUE_IN_STATE},
    [VHOST_USER_SET_VRING_KICK] = {set_kick, NUMBER, 0, QUEUE_IN_NUMBER},
    [VHOST_USER_SET_VRING_CALL] = {set_call, NUMBER, 0, QUEUE_IN_NUMBER},
    [VHOST_USER_SET_VRING_ERR] = {do_nothing, NUMBER, 0, QUEUE_IN_NUMBER},
    [VHOST_USER_GET_PROTOCOL_FEATURES] = {get_protocol_features, 0, NUMBER, NO_QUEUE},
    [VHOST_USER_SET_PROTOCOL_FEATURES] = {set_protocol_features, NUMBER, 0, NO_QUEUE},
    [VHOST_USER_GET_QUEUE_NUM] = {get_queue_count, 0, NUMBER, NO_QUEUE},
    [VHOST_USER_SET_VRING_ENABLE] = {enable_ring, NUMBER, 0, QUEUE_IN_STATE},
    [VHOST_USER_SET_BACKEND_REQ_FD] = {set_request_socket, 0, 0, NO_QUEUE},
    [VHOST_USER_GET_CONFIG] = {get_config, offsetof(struct vhost_config, bytes), SAME_SIZE,
                               NO_QUEUE},
};

/* A ring runs once it has a kick descriptor and, if the front end can say so, is enabled. */
static void update_queues(struct backend *backend)
{
    for (size_t i = 0; i < BACKEND_QUEUES; i++) {
        if (backend->is_enabled[i] || !(backend->features & HAS_PROTOCOL_FEATURES))
            virtqueue_start(&backend->queues[i]);
        else
            virtqueue_stop(&backend->queues[i]);
    }
}

/* Returns NULL, or what is wrong with the message. */
static const char *handle(struct backend *backend, size_t *reply_size)
{
    const struct vhost_header *header = &backend->message.header;
    const union vhost_body *body = &backend->message.body;

    if ((header->flags & VHOST_USER_VERSION_MASK) != VHOST_USER_VERSION)
        return "it is of an unknown version";
    if (header->request >= ARRAY_LENGTH(handlers) || !handlers[header->request].run)
        return "it is not supported";
    const struct handler *handler = &handlers[header->request];
    if (header->size < handler->least_size)
        return "it is too short";
    uint64_t number =
        handler->queue == QUEUE_IN_STATE ? body->state.queue : body->number & QUEUE_MASK;
    if (handler->queue != NO_QUEUE && number >= BACKEND_QUEUES)
        return "there is only one request queue; set num-request-queues=1";
    *reply_size = handler->reply_size == SAME_SIZE ? header->size : handler->reply_size;
    return handler->run(backend, handler->queue == NO_QUEUE ? NULL : &backend->queues[number]);
}

/* Returns 0, -EPROTO for a message whose fault has been logged, or the socket's error. */
static int answer(struct backend *backend)
{
    struct vhost_message *message = &backend->message;
    size_t reply_size = 0;
    const char *fault = handle(backend, &reply_size);

    if (fault) {
        log_line("cannot follow the front end's message of type %u: %s", message->header.request,
                 fault);
        return -EPROTO;
    }
    update_queues(backend);
    if (reply_size == 0 && message->header.flags & VHOST_USER_NEED_REPLY &&
        backend->protocol_features & PROTOCOL_REPLY_ACK) {
        message->body.number = 0;
        reply_size = NUMBER;
    }
    return reply_size ? vhost_message_reply(message, backend->socket, reply_size) : 0;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    struct backend *backend = context;
    int error = vhost_message_receive(&backend->message, fd);

    (void)what;
    if (error == -EAGAIN)
        return;
    if (!error)
        error = answer(backend);
    vhost_message_clear(&backend->message);
    if (!error)
        return;
    if (error != -EPIPE && error != -EPROTO)
        log_line("cannot talk to the front end: %s", strerror(-error));
    event_del(backend->readable);
    backend->options.ended(backend->options.hooks.context, error != -EPIPE);
}

struct backend *backend_new(int socket, struct event_base *base, struct buffer_pool *pool,
                            const struct backend_options *options)
{
    struct backend *backend = calloc(1, sizeof *backend);
    bool is_ready = true;

    if (!backend) {
        close(socket);
        return NULL;
    }
    backend->options = *options;
    backend->socket = socket;
    backend->request_socket = -1;
    for (unsigned i = 0; i < BACKEND_QUEUES; i++) {
        if (virtqueue_open(&backend->queues[i], i, base, &backend->memory, pool, options->hooks))
            is_ready = false;
    }
    backend->readable = event_new(base, socket, EV_READ | EV_PERSIST, on_readable, backend);
    backend->memory_overdue = evtimer_new(base, on_memory_overdue, backend);
    if (is_ready && backend->readable && backend->memory_overdue &&
        event_add(backend->readable, NULL) == 0)
        return backend;
    backend_free(backend);
    return NULL;
}

void backend_free(struct backend *backend)
{
    if (!backend)
        return;
    for (size_t i = 0; i < BACKEND_QUEUES; i++)
        virtqueue_close(&backend->queues[i]);
    memory_unmap_all(&backend->memory);
    vhost_message_clear(&backend->message);
    if (backend->readable)
        event_free(backend->readable);
    if (backend->memory_overdue)
        event_free(backend->memory_overdue);
    if (backend->request_socket >= 0)
        close(backend->request_socket);
    close(backend->socket);
    free(backend);
}
