#include "server/state/passing.h"

#include "common/base.h"

#include <endian.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

enum {
    FDS_PER_BATCH = 253, /* the kernel's SCM_MAX_FD */
};

struct header {
    uint32_t version, fd_count;
    uint64_t size;
};

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(FDS_PER_BATCH * sizeof(int))];
};

static int failure(ssize_t result)
{
    return result == 0 || errno == ECONNRESET ? -EPIPE : -errno;
}

static int send_batch(int socket, uint8_t byte, const int *fds, size_t count, int flags)
{
    union rights rights = {.room = {0}};
    struct iovec part = {&byte, 1};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};

    if (count > 0) {
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(count * sizeof *fds);
        rights.header.cmsg_len = CMSG_LEN(count * sizeof *fds);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), fds, count * sizeof *fds);
    }
    ssize_t result = TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL | flags));
    return result == 1 ? 0 : failure(result);
}

/* Takes up to `*count` descriptors, and sets that to how many came, also on failure. */
static int receive_batch(int socket, uint8_t *byte, int *fds, size_t *count)
{
    union rights rights = {.room = {0}};
    struct iovec part = {byte, 1};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = *count ? &rights : NULL,
                             .msg_controllen = *count ? CMSG_LEN(*count * sizeof *fds) : 0};
    ssize_t result = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

    *count = 0;
    if (result != 1)
        return failure(result);
    if (CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS) {
        *count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof *fds;
        memcpy(fds, CMSG_DATA(&rights.header), *count * sizeof *fds);
    }
    return 0;
}

int passing_send_byte(int socket, uint8_t byte, int fd)
{
    return send_batch(socket, byte, &fd, fd >= 0 ? 1 : 0, MSG_DONTWAIT);
}

int passing_receive_byte(int socket, uint8_t *byte, int *fd)
{
    int received = -1;
    size_t count = fd ? 1 : 0;
    int error = receive_batch(socket, byte, &received, &count);

    if (fd)
        *fd = received;
    return error;
}

static int send_all(int socket, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t result = TEMP_FAILURE_RETRY(
            send(socket, (const uint8_t *)bytes + done, size - done, MSG_NOSIGNAL));
        if (result <= 0)
            return failure(result);
        done += (size_t)result;
    }
    return 0;
}

static int receive_all(int socket, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t result = TEMP_FAILURE_RETRY(recv(socket, (uint8_t *)bytes + done, size - done, 0));
        if (result <= 0)
            return failure(result);
        done += (size_t)result;
    }
    return 0;
}

int passing_send_state(int socket, const struct state *state)
{
    struct header header = {htole32(STATE_VERSION), htole32((uint32_t)state->fd_count),
                            htole64(state->size)};
    int error = state->error ? state->error : send_all(socket, &header, sizeof header);

    for (size_t done = 0; !error && done < state->fd_count; done += FDS_PER_BATCH)
        error =
            send_batch(socket, 0, state->fds + done, MIN(state->fd_count - done, FDS_PER_BATCH), 0);
    return error ? error : send_all(socket, state->data, state->size);
}

int passing_receive_state(int socket, struct state *state)
{
    struct header header;
    int error = receive_all(socket, &header, sizeof header);

    state->owns_fds = true;
    if (error)
        return error;
    if (le32toh(header.version) != STATE_VERSION)
        return -EPROTONOSUPPORT;
    if (le64toh(header.size) > SSIZE_MAX)
        return -EBADMSG;
    state->fd_capacity = le32toh(header.fd_count);
    state->capacity = (size_t)le64toh(header.size);
    state->fds = calloc(MAX(state->fd_capacity, 1), sizeof *state->fds);
    state->data = malloc(MAX(state->capacity, 1));
    if (!state->fds || !state->data)
        return -ENOMEM;
    while (!error && state->fd_count < state->fd_capacity) {
        size_t wanted = MIN(state->fd_capacity - state->fd_count, FDS_PER_BATCH);
        size_t count = wanted;
        uint8_t byte;
        error = receive_batch(socket, &byte, state->fds + state->fd_count, &count);
        state->fd_count += count;
        /* The kernel drops those for which there is no room under RLIMIT_NOFILE. */
        if (!error && count < wanted)
            error = -EMFILE;
    }
    if (!error)
        error = receive_all(socket, state->data, state->capacity);
    if (!error)
        state->size = state->capacity;
    return error;
}

const char *passing_explain(int error)
{
    switch (-error) {
    case EPIPE:
        return "the other process has gone";
    case EPROTONOSUPPORT:
        return "the state is from a newer release, and has what this one cannot take";
    case EBADMSG:
        return "the state is damaged";
    default:
        return strerror(-error);
    }
}
