#include "client/virtiofs/vhost/virtqueue.h"

#include "client/virtiofs/vhost/descriptors.h"
#include "common/log.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The guest's CPUs run beside us. An index publishes the entries before it. */

static uint16_t load_shared(const uint16_t *field)
{
    return le16toh(__atomic_load_n(field, __ATOMIC_ACQUIRE));
}

static void store_shared(uint16_t *field, uint16_t value)
{
    __atomic_store_n(field, htole16(value), __ATOMIC_RELEASE);
}

/* With VIRTIO_RING_F_EVENT_IDX each ring ends in an index: its writer wants to be woken when the
 * other ring passes that. */

static const uint16_t *used_event(const struct virtqueue *queue)
{
    return &queue->available->ring[queue->layout.size];
}

static uint16_t *available_event(const struct virtqueue *queue)
{
    return (uint16_t *)&queue->used->ring[queue->layout.size];
}

static void notify_guest(struct virtqueue *queue)
{
    uint16_t notified = queue->notified_used;

    if (!queue->is_running || notified == queue->next_used)
        return;
    queue->notified_used = queue->next_used;
    /* The guest must see the new used index before we look at whether it has gone to sleep. */
    __sync_synchronize();
    bool is_wanted =
        queue->layout.has_event_index
            ? vring_need_event(load_shared(used_event(queue)), queue->next_used, notified)
            : !(load_shared(&queue->available->flags) & VRING_AVAIL_F_NO_INTERRUPT);
    if (is_wanted && queue->call_fd >= 0)
        eventfd_write(queue->call_fd, 1);
}

static void on_call(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    notify_guest(context);
}

/* The event is edge-triggered, which saves reading the eventfd. */
static void on_kick(evutil_socket_t fd, short what, void *context)
{
    const struct virtqueue *queue = context;

    (void)fd, (void)what;
    queue->hooks.kicked(queue->hooks.context);
}

static void free_element(struct element *element)
{
    scatter_release(element->readable);
    scatter_release(element->writable);
    free(element);
}

static void leave_queue(struct element *element)
{
    element->queue->head_is_taken[element->head] = false;
    LIST_REMOVE(element, link);
}

static void deliver(struct element *element)
{
    struct virtqueue *queue = element->queue;

    scatter_write_back(element->writable, element->written);
    queue->used->ring[queue->next_used % queue->layout.size] =
        (struct vring_used_elem){htole32(element->head), htole32(element->written)};
    if (queue->next_used == queue->notified_used)
        event_active(queue->call, 0, 0);
    store_shared(&queue->used->idx, ++queue->next_used);
    leave_queue(element);
    free_element(element);
}

/* It must be detached. */
static void drop(struct element *element)
{
    leave_queue(element);
    if (element->state == ELEMENT_HELD)
        free_element(element);
    else
        element->state = ELEMENT_DROPPED;
}

static void drop_all(struct virtqueue *queue)
{
    for (struct element *next, *element = LIST_FIRST(&queue->elements); element; element = next) {
        next = LIST_NEXT(element, link);
        drop(element);
    }
}

void element_finish(struct element *element, size_t written)
{
    assert(element->state != ELEMENT_HELD && written <= element->writable->size);
    element->written = (uint32_t)written;
    if (element->state == ELEMENT_DROPPED)
        free_element(element);
    else if (element->queue->is_running)
        deliver(element);
    else
        element->state = ELEMENT_HELD;
}

void virtqueue_stop(struct virtqueue *queue)
{
    struct element *element;

    if (!queue->is_running)
        return;
    notify_guest(queue);
    queue->is_running = false;
    queue->layout.base = queue->next_available;
    event_del(queue->kick);
    LIST_FOREACH (element, &queue->elements, link) {
        if (!scatter_detach(element->readable, queue->pool) ||
            !scatter_detach(element->writable, queue->pool)) {
            log_line("out of memory: I/O that is under way would corrupt the guest");
            abort();
        }
    }
}

static void replace_fd(int *kept, int fd)
{
    if (*kept >= 0)
        close(*kept);
    *kept = fd;
}

void virtqueue_set_kick(struct virtqueue *queue, int fd)
{
    virtqueue_stop(queue);
    replace_fd(&queue->kick_fd, fd);
}

void virtqueue_set_call(struct virtqueue *queue, int fd)
{
    replace_fd(&queue->call_fd, fd);
    if (fd < 0)
        return;
    /* User-Mode Linux gives a pipe, which could fill. */
    evutil_make_socket_nonblocking(fd);
    /* The last interrupt may have gone to the old descriptor after the front end had left it. */
    if (queue->is_running)
        eventfd_write(fd, 1);
}

static void declare_broken(struct virtqueue *queue, const char *fault)
{
    log_limited(&queue->log_limit, "queue %u is broken, and stops until the device is reset: %s",
                queue->number, fault);
    virtqueue_set_kick(queue, -1);
}

static bool find_rings(struct virtqueue *queue)
{
    const struct ring_layout *layout = &queue->layout;
    size_t event_size = layout->has_event_index ? sizeof(uint16_t) : 0;

    queue->descriptors = memory_at_front_end_address(queue->memory, layout->descriptors,
                                                     layout->size * sizeof(struct vring_desc),
                                                     VRING_DESC_ALIGN_SIZE);
    queue->available = memory_at_front_end_address(queue->memory, layout->available,
                                                   sizeof(struct vring_avail) +
                                                       layout->size * sizeof(uint16_t) + event_size,
                                                   VRING_AVAIL_ALIGN_SIZE);
    queue->used = memory_at_front_end_address(
        queue->memory, layout->used,
        sizeof(struct vring_used) + layout->size * sizeof(struct vring_used_elem) + event_size,
        VRING_USED_ALIGN_SIZE);
    return queue->descriptors && queue->available && queue->used;
}

static const char *prepare_to_start(struct virtqueue *queue)
{
    uint32_t size = queue->layout.size;

    if (size == 0 || size > VIRTQUEUE_MAX_SIZE || !powerof2(size))
        return "its size is not a power of two up to 32768";
    if (queue->memory->count == 0)
        return MEMORY_NOT_SHARED;
    if (!find_rings(queue))
        return "its rings are misaligned, or outside the guest's memory";
    if (event_assign(queue->kick, event_get_base(queue->call), queue->kick_fd,
                     EV_READ | EV_PERSIST | EV_ET, on_kick, queue) != 0 ||
        event_add(queue->kick, NULL) != 0)
        return "its kick descriptor cannot be polled";
    return NULL;
}

void virtqueue_start(struct virtqueue *queue)
{
    if (queue->is_running || queue->kick_fd < 0)
        return;
    const char *fault = prepare_to_start(queue);
    if (fault) {
        declare_broken(queue, fault);
        return;
    }
    queue->is_running = true;
    /* A reset zeroes both indices. With an element outstanding, ours cannot both be 0. */
    uint16_t used = load_shared(&queue->used->idx);
    if (queue->layout.base != queue->next_available || used != queue->next_used) {
        drop_all(queue);
        queue->next_available = queue->layout.base;
        queue->next_used = queue->notified_used = used;
        queue->hooks.reset(queue->hooks.context, queue);
    }
    for (struct element *next, *element = LIST_FIRST(&queue->elements); element; element = next) {
        next = LIST_NEXT(element, link);
        if (element->state == ELEMENT_HELD)
            deliver(element);
    }
    event_active(queue->kick, EV_READ, 0); /* requests may wait, with no kick to come */
}

/* Only the room for the reply matters: a detached request is never looked for in the guest again.
 */
void virtqueue_move(struct virtqueue *queue, const struct memory *next)
{
    assert(!queue->is_running);
    for (struct element *after, *element = LIST_FIRST(&queue->elements); element; element = after) {
        struct scatter *room = element->writable;
        bool is_there = true;
        after = LIST_NEXT(element, link);
        for (size_t i = 0; i < room->count && is_there; i++)
            is_there = memory_move_vector(queue->memory, next, &room->vectors[i]);
        if (!is_there)
            drop(element);
    }
}

/* If the ring is empty, asks for a kick. The guest may add an entry just before it sees that. */
static uint16_t count_available(struct virtqueue *queue)
{
    uint16_t index = load_shared(&queue->available->idx);

    if (index == queue->next_available && queue->layout.has_event_index) {
        store_shared(available_event(queue), index);
        __sync_synchronize();
        index = load_shared(&queue->available->idx);
    }
    return (uint16_t)(index - queue->next_available);
}

static struct element *new_element(const struct chain_buffers *buffers)
{
    struct element *element = malloc(sizeof *element);

    if (!element)
        return NULL;
    *element = (struct element){
        scatter_new(buffers->vectors, buffers->readable_count),
        scatter_new(buffers->vectors + buffers->readable_count, buffers->writable_count),
        .state = ELEMENT_TAKEN};
    if (element->readable && element->writable)
        return element;
    free_element(element);
    return NULL;
}

/* Returns NULL, or what is wrong with the ring. */
static const char *take_next(struct virtqueue *queue, uint16_t count, struct element **taken)
{
    struct chain_buffers buffers;
    uint32_t size = queue->layout.size;
    uint16_t head = load_shared(&queue->available->ring[queue->next_available % size]);

    if (count > size)
        return "the available index has jumped";
    const char *fault = descriptors_read(queue->memory, queue->descriptors, size, head, &buffers);
    if (fault)
        return fault;
    if (queue->head_is_taken[head])
        return "a descriptor that is in use was made available again";
    *taken = new_element(&buffers);
    if (!*taken)
        return "the daemon is out of memory";
    (*taken)->queue = queue;
    (*taken)->head = head;
    LIST_INSERT_HEAD(&queue->elements, *taken, link);
    queue->head_is_taken[head] = true;
    queue->next_available++;
    return NULL;
}

struct element *virtqueue_take(struct virtqueue *queue)
{
    struct element *element = NULL;
    uint16_t count = queue->is_running ? count_available(queue) : 0;
    const char *fault = count > 0 ? take_next(queue, count, &element) : NULL;

    if (fault)
        declare_broken(queue, fault);
    return element;
}

int virtqueue_open(struct virtqueue *queue, unsigned number, struct event_base *base,
                   const struct memory *memory, struct buffer_pool *pool,
                   struct virtqueue_hooks hooks)
{
    *queue = (struct virtqueue){.number = number,
                                .memory = memory,
                                .pool = pool,
                                .hooks = hooks,
                                .kick = event_new(base, -1, 0, on_kick, queue),
                                .call = event_new(base, -1, 0, on_call, queue),
                                .kick_fd = -1,
                                .call_fd = -1};
    return queue->kick && queue->call ? 0 : -ENOMEM;
}

void virtqueue_close(struct virtqueue *queue)
{
    virtqueue_set_kick(queue, -1);
    virtqueue_set_call(queue, -1);
    drop_all(queue);
    if (queue->kick)
        event_free(queue->kick);
    if (queue->call)
        event_free(queue->call);
}
