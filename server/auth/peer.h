/* Who is at the other end of a connection, according to the kernel. Peers are identified on the
 * main thread, and do not change afterwards. */
#pragma once

#include "common/address.h"
#include "server/auth/account.h"

#include <netinet/in.h>

enum peer_kind {
    PEER_INHERITED, /* stdio or fd:N: whoever started the server picked it */
    PEER_LOCAL,
    PEER_NETWORK,
    PEER_VSOCK,
};

/* An IPv4 address is kept in its IPv6-mapped form. */
struct peer {
    enum peer_kind kind;
    uid_t uid;               /* PEER_LOCAL */
    struct account *account; /* PEER_LOCAL on a unix socket; held by the peer's owner */
    struct in6_addr address; /* PEER_NETWORK */
    uint32_t cid;            /* PEER_VSOCK */
    char text[ENDPOINT_TEXT_SIZE + 32];
};

/* The sock_diag(7) socket that peer_identify needs for loopback TCP, or a negative errno. */
int peer_open_sock_diag(void);

/* Identifies the peer of a socket that was just accepted. `text` is set on failure too. One thread
 * at a time for each `sock_diag`. */
int peer_identify(struct peer *peer, int fd, int sock_diag);

/* Whether two connections come from the same user or machine. */
bool peer_equals(const struct peer *one, const struct peer *other);

struct in6_addr peer_map_ipv4(struct in_addr address);
