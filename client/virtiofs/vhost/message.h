/* The messages of the vhost-user protocol, as far as a file system device needs them, and their
 * framing on a non-blocking unix socket. QEMU's docs/interop/vhost-user.rst is the specification.
 * All numbers are in the host's byte order. */
#pragma once

#include "client/virtiofs/vhost/memory.h"

enum vhost_request {
    VHOST_USER_GET_FEATURES = 1,
    VHOST_USER_SET_FEATURES = 2,
    VHOST_USER_SET_OWNER = 3,
    VHOST_USER_RESET_OWNER = 4,
    VHOST_USER_SET_MEM_TABLE = 5,
    VHOST_USER_SET_VRING_NUM = 8,
    VHOST_USER_SET_VRING_ADDR = 9,
    VHOST_USER_SET_VRING_BASE = 10,
    VHOST_USER_GET_VRING_BASE = 11,
    VHOST_USER_SET_VRING_KICK = 12,
    VHOST_USER_SET_VRING_CALL = 13,
    VHOST_USER_SET_VRING_ERR = 14,
    VHOST_USER_GET_PROTOCOL_FEATURES = 15,
    VHOST_USER_SET_PROTOCOL_FEATURES = 16,
    VHOST_USER_GET_QUEUE_NUM = 17,
    VHOST_USER_SET_VRING_ENABLE = 18,
    VHOST_USER_SET_BACKEND_REQ_FD = 21,
    VHOST_USER_GET_CONFIG = 24,
};

enum vhost_flag {
    VHOST_USER_VERSION = 1,
    VHOST_USER_VERSION_MASK = 3,
    VHOST_USER_REPLY = 4,
    VHOST_USER_NEED_REPLY = 8,
};

enum {
    VHOST_USER_MAX_CONFIG = 256,
};

struct vhost_header {
    uint32_t request, flags, size;
};

union vhost_body {
    uint64_t number;
    struct {
        uint32_t queue, value;
    } state;
    struct {
        uint32_t queue, flags;
        uint64_t descriptors, used, available, log;
    } addresses;
    struct vhost_memory_table {
        uint32_t count, padding;
        struct region_layout regions[MEMORY_MAX_REGIONS];
    } memory;
    struct vhost_config {
        uint32_t offset, size, flags;
        uint8_t bytes[VHOST_USER_MAX_CONFIG];
    } config;
};

/* Starts zeroed. */
struct vhost_message {
    struct vhost_header header;
    union vhost_body body;
    int fds[MEMORY_MAX_REGIONS]; /* owned */
    size_t fd_count;
    size_t received; /* bytes of the header and the body */
};

/* Continues to receive a message. Returns 0 once it is whole, -EAGAIN, -EPIPE if the connection has
 * ended, -EMSGSIZE if it has too many bytes or descriptors, or another negative errno. */
int vhost_message_receive(struct vhost_message *message, int socket);
/* Takes the message's descriptor, or returns -1 if it has not exactly one. */
int vhost_message_take_fd(struct vhost_message *message);
/* Sends the first `size` bytes of its body back. Returns 0 or a negative errno. */
int vhost_message_reply(struct vhost_message *message, int socket, size_t size);
/* Closes its descriptors, and makes it ready for the next. */
void vhost_message_clear(struct vhost_message *message);
