#include "server/auth/peer.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/vm_sockets.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>

struct tcp_end {
    struct in6_addr address;
    in_port_t port;
};

struct in6_addr peer_map_ipv4(struct in_addr address)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), address.s_addr}};
}

static struct tcp_end tcp_end_of(const struct endpoint *endpoint)
{
    const struct sockaddr_in *v4 = (const void *)&endpoint->storage;
    const struct sockaddr_in6 *v6 = (const void *)&endpoint->storage;

    if (endpoint->storage.ss_family == AF_INET)
        return (struct tcp_end){peer_map_ipv4(v4->sin_addr), v4->sin_port};
    return (struct tcp_end){v6->sin6_addr, v6->sin6_port};
}

int peer_open_sock_diag(void)
{
    int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);

    return fd < 0 ? -errno : fd;
}

static int find_tcp_owner(int sock_diag, struct tcp_end theirs, struct tcp_end ours, uid_t *uid)
{
    bool v4 = IN6_IS_ADDR_V4MAPPED(&theirs.address);
    size_t skipped = v4 ? 12 : 0;
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } query = {
        {.nlmsg_len = sizeof query,
         .nlmsg_type = SOCK_DIAG_BY_FAMILY,
         .nlmsg_flags = NLM_F_REQUEST},
        {.sdiag_family = v4 ? AF_INET : AF_INET6,
         .sdiag_protocol = IPPROTO_TCP,
         .id = {.idiag_sport = theirs.port,
                .idiag_dport = ours.port,
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;

    memcpy(query.body.id.idiag_src, theirs.address.s6_addr + skipped, 16 - skipped);
    memcpy(query.body.id.idiag_dst, ours.address.s6_addr + skipped, 16 - skipped);
    if (send(sock_diag, &query, sizeof query, 0) < 0)
        return -errno;
    /* A socket that its owner has closed has no inode and reports uid 0, while what it sent can
     * still be read. */
    ssize_t length = recv(sock_diag, &answer, sizeof answer, 0);
    if (length != sizeof answer || answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
        answer.body.idiag_state != TCP_ESTABLISHED || answer.body.idiag_inode == 0)
        return -ENOTCONN;
    *uid = answer.body.idiag_uid;
    return 0;
}

static int identify_loopback(struct peer *peer, int fd, int sock_diag,
                             const struct endpoint *theirs)
{
    struct endpoint ours = {.length = sizeof ours.storage};

    if (getsockname(fd, (struct sockaddr *)&ours.storage, &ours.length) != 0)
        return -errno;
    int error = find_tcp_owner(sock_diag, tcp_end_of(theirs), tcp_end_of(&ours), &peer->uid);
    size_t used = strlen(peer->text);
    if (!error)
        snprintf(peer->text + used, sizeof peer->text - used, " (uid %u)", peer->uid);
    return error;
}

static int identify_unix(struct peer *peer, int fd)
{
    struct ucred who;
    socklen_t size = sizeof who;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &who, &size) != 0)
        return -errno;
    peer->uid = who.uid;
    snprintf(peer->text, sizeof peer->text, "pid %d (uid %u)", who.pid, who.uid);

    size = 0; /* the first call fails, and says how much there is */
    getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size);
    peer->account = account_new(who.uid, who.gid, size / sizeof(gid_t));
    if (!peer->account)
        return -ENOMEM;
    return getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, peer->account->groups, &size) ? -errno : 0;
}

int peer_identify(struct peer *peer, int fd, int sock_diag)
{
    struct endpoint theirs = {.length = sizeof theirs.storage};

    *peer = (struct peer){.kind = PEER_LOCAL, .text = "a peer"};
    if (getpeername(fd, (struct sockaddr *)&theirs.storage, &theirs.length) != 0)
        return -errno;
    if (theirs.storage.ss_family == AF_UNIX)
        return identify_unix(peer, fd);
    endpoint_format(&theirs, peer->text);
    if (theirs.storage.ss_family == AF_VSOCK) {
        peer->kind = PEER_VSOCK;
        peer->cid = ((const struct sockaddr_vm *)(const void *)&theirs.storage)->svm_cid;
        return 0;
    }
    if (endpoint_is_local(&theirs))
        return identify_loopback(peer, fd, sock_diag, &theirs);
    peer->kind = PEER_NETWORK;
    peer->address = tcp_end_of(&theirs).address;
    return 0;
}

bool peer_equals(const struct peer *one, const struct peer *other)
{
    return one->kind == other->kind && one->uid == other->uid && one->cid == other->cid &&
           IN6_ARE_ADDR_EQUAL(&one->address, &other->address);
}
