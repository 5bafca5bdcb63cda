#include "client/virtiofs/vhost/message.h"

#include "common/base.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Returns false if there were more than a message can have. */
static bool keep_fds(struct vhost_message *message, struct msghdr *header)
{
    bool all_fit = !(header->msg_flags & MSG_CTRUNC);

    for (struct cmsghdr *control = CMSG_FIRSTHDR(header); control;
         control = CMSG_NXTHDR(header, control)) {
        if (control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t at = 0; CMSG_LEN(at) < control->cmsg_len; at += sizeof(int)) {
            int fd;
            memcpy(&fd, CMSG_DATA(control) + at, sizeof fd);
            if (message->fd_count < ARRAY_LENGTH(message->fds)) {
                message->fds[message->fd_count++] = fd;
            } else {
                close(fd);
                all_fit = false;
            }
        }
    }
    return all_fit;
}

/* Never reads beyond the message, since descriptors belong to the bytes that they came with. */
static int receive_part(struct vhost_message *message, int socket, struct iovec room)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof message->fds)];
    struct msghdr header = {.msg_iov = &room,
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = sizeof control};
    ssize_t count = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (count == 0 || (count < 0 && errno == ECONNRESET))
        return -EPIPE;
    if (count < 0)
        return -errno;
    message->received += (size_t)count;
    return keep_fds(message, &header) ? 0 : -EMSGSIZE;
}

int vhost_message_receive(struct vhost_message *message, int socket)
{
    const size_t header_size = sizeof message->header;
    int error = 0;

    while (!error && message->received < header_size)
        error = receive_part(message, socket,
                             (struct iovec){(char *)&message->header + message->received,
                                            header_size - message->received});
    if (!error && message->header.size > sizeof message->body)
        return -EMSGSIZE;
    while (!error && message->received < header_size + message->header.size) {
        size_t have = message->received - header_size;
        error = receive_part(
            message, socket,
            (struct iovec){(char *)&message->body + have, message->header.size - have});
    }
    return error;
}

int vhost_message_take_fd(struct vhost_message *message)
{
    if (message->fd_count != 1)
        return -1;
    message->fd_count = 0;
    return message->fds[0];
}

/* A front end waits for each reply, so the socket always has room for one. */
int vhost_message_reply(struct vhost_message *message, int socket, size_t size)
{
    struct vhost_header reply = {message->header.request, VHOST_USER_VERSION | VHOST_USER_REPLY,
                                 (uint32_t)size};
    struct iovec vectors[] = {{&reply, sizeof reply}, {&message->body, size}};
    struct msghdr header = {.msg_iov = vectors, .msg_iovlen = ARRAY_LENGTH(vectors)};
    ssize_t count = sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);

    if (count < 0 && errno != EAGAIN)
        return -errno;
    return count == (ssize_t)(sizeof reply + size) ? 0 : -ENOBUFS;
}

void vhost_message_clear(struct vhost_message *message)
{
    for (size_t i = 0; i < message->fd_count; i++)
        close(message->fds[i]);
    *message = (struct vhost_message){0};
}
