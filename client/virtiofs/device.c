#include "client/virtiofs/device.h"

#include "client/fs/lifecycle.h"
#include "client/virtiofs/fuse/decoder.h"
#include "client/virtiofs/fuse/frontend.h"
#include "client/virtiofs/fuse/mount.h"
#include "client/virtiofs/fuse/open_file.h"
#include "client/virtiofs/vhost/backend.h"
#include "common/busypoll.h"

#include <endian.h>
#include <errno.h>
#include <linux/virtio_fs.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    REQUEST_QUEUE = 1, /* queue 0 is for FORGETs, which must not wait behind other requests */
    /* From each queue. A busy guest then does not starve the rest of the loop, and the server works
     * on one batch while we decode the next. With 64, deep 4 KiB reads are 40% slower. */
    ELEMENTS_PER_PASS = 16,
};

static const int stop_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct device {
    struct fs_settings fs_settings;
    struct fs fs;
    struct virtio_fs_config config;
    int listener;            /* -1 once a front end has connected */
    struct backend *backend; /* NULL before that, and once the device stops */
    struct event *acceptable, *next_pass, *signals[ARRAY_LENGTH(stop_signals)];
    bool has_backlog; /* a ring was left with elements, for which no kick will come */
    bool has_failed;
    struct guest guest;
};

/* Returns whether the ring may have more. */
static bool serve_queue(struct device *device, struct virtqueue *queue)
{
    for (unsigned i = 0; i < ELEMENTS_PER_PASS && guest_has_room(&device->guest); i++) {
        struct element *element = virtqueue_take(queue);
        if (!element)
            return false;
        decoder_run(&device->guest, element);
    }
    return true;
}

static void serve_queues(void *context)
{
    struct device *device = context;

    device->has_backlog = false;
    for (size_t i = 0; device->backend && i < BACKEND_QUEUES; i++)
        device->has_backlog |= serve_queue(device, &device->backend->queues[i]);
}

static void on_next_pass(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    serve_queues(context);
}

static void on_reset(void *context, const struct virtqueue *queue)
{
    struct device *device = context;

    if (queue->number == REQUEST_QUEUE)
        mount_end(&device->guest);
}

static void close_listener(struct device *device)
{
    if (device->listener < 0)
        return;
    if (device->acceptable)
        event_del(device->acceptable);
    close(device->listener);
    device->listener = -1;
}

/* The loop goes on until the server has the writes that the guest was told of. */
static void stop(struct device *device, bool at_once)
{
    close_listener(device);
    backend_free(device->backend);
    device->backend = NULL;
    mount_end(&device->guest);
    fs_stop(&device->fs, at_once);
}

static void on_connection_ended(void *context, bool by_fault)
{
    struct device *device = context;

    device->has_failed |= by_fault;
    stop(device, false);
}

/* A second signal gives up on what is pending. */
static void on_signal(evutil_socket_t number, short what, void *context)
{
    struct device *device = context;

    (void)number, (void)what;
    stop(device, device->fs.stopping);
}

static void fail(struct device *device, const char *action, int error)
{
    log_line("cannot %s: %s", action, strerror(-error));
    device->has_failed = true;
    stop(device, false);
}

static void on_acceptable(evutil_socket_t listener, short what, void *context)
{
    struct device *device = context;
    struct backend_options options = {
        {&device->config, device->guest.settings->tag ? sizeof device->config : 0},
        {serve_queues, on_reset, device},
        on_connection_ended};
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    (void)what;
    if (socket < 0) {
        if (errno != EAGAIN && errno != ECONNABORTED)
            fail(device, "accept the front end", -errno);
        return;
    }
    close_listener(device);
    device->backend = backend_new(socket, device->fs.base, &device->fs.buffers, &options);
    if (!device->backend)
        fail(device, "serve the front end", -ENOMEM);
}

static bool add_events(struct device *device)
{
    struct event_base *base = device->fs.base;

    for (size_t i = 0; i < ARRAY_LENGTH(stop_signals); i++) {
        device->signals[i] = evsignal_new(base, stop_signals[i], on_signal, device);
        if (!device->signals[i] || evsignal_add(device->signals[i], NULL) != 0)
            return false;
    }
    device->next_pass = evtimer_new(base, on_next_pass, device);
    device->acceptable =
        event_new(base, device->listener, EV_READ | EV_PERSIST, on_acceptable, device);
    return device->next_pass && device->acceptable &&
           evutil_make_socket_nonblocking(device->listener) == 0 &&
           event_add(device->acceptable, NULL) == 0;
}

bool device_run(struct device *device, int listener)
{
    struct busypoll busypoll = {.length = device->guest.settings->busy_poll};
    const struct timeval at_once = {0};

    device->listener = listener;
    if (!add_events(device))
        fail(device, "wait for the front end", -errno);
    fs_start(&device->fs);
    while (!event_base_got_break(device->fs.base)) {
        if (busypoll_run_once(&busypoll, device->fs.base) != 0) {
            log_line("cannot wait for events: %s", strerror(errno));
            return false;
        }
        /* These two follow from answers, but cannot be done from inside the file system. */
        open_files_close_unused(&device->guest);
        if (device->has_backlog && guest_has_room(&device->guest))
            evtimer_add(device->next_pass, &at_once);
    }
    return !device->has_failed && !device->fs.lost_writes;
}

/* The guest has many users, and checks their permissions itself. */
static struct fs_settings fs_settings_of(const struct device_settings *settings)
{
    return (struct fs_settings){.session = settings->session,
                                .source = settings->source,
                                .cache = settings->cache,
                                .reconnect = true,
                                .reconnect_timeout = settings->reconnect_timeout,
                                .uid = SETTINGS_NO_ID,
                                .gid = SETTINGS_NO_ID,
                                .max_cookies = 2 * (uint64_t)settings->max_inodes,
                                .acls = settings->posix_acl,
                                .reads_ahead = !settings->server_is_private,
                                .shared = true,
                                .kernel_checks = true};
}

struct device *device_open(const struct device_settings *settings)
{
    struct device *device = calloc(1, sizeof *device);

    if (!device) {
        log_line("cannot start: %s", strerror(ENOMEM));
        return NULL;
    }
    device->listener = -1;
    device->fs_settings = fs_settings_of(settings);
    device->config.num_request_queues = htole32(BACKEND_QUEUES - REQUEST_QUEUE);
    if (settings->tag)
        memcpy(device->config.tag, settings->tag,
               strnlen(settings->tag, sizeof device->config.tag));
    guest_init(&device->guest, &device->fs, settings);
    if (fs_open(&device->fs, &device->fs_settings, &device->guest.frontend) == 0) {
        if (nodes_open(&device->guest) == 0)
            return device;
        log_line("cannot start: %s", strerror(ENOMEM));
    }
    device_close(device);
    return NULL;
}

static void free_event(struct event *event)
{
    if (event)
        event_free(event);
}

void device_close(struct device *device)
{
    if (!device)
        return;
    close_listener(device);
    backend_free(device->backend);
    free_event(device->acceptable);
    free_event(device->next_pass);
    for (size_t i = 0; i < ARRAY_LENGTH(device->signals); i++)
        free_event(device->signals[i]);
    fs_close(&device->fs);
    guest_close(&device->guest);
    free(device);
}
