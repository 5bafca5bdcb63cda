#include "common/address.h"

#include "common/base.h"
#include "common/value.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <linux/vm_sockets.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NEEDS_BRACKETS "an IPv6 address goes in brackets, before a colon: [::1]:5640"

/* The parsers of each kind return NULL or what is wrong. */

static const char *parse_unix(struct address *address, const char *path)
{
    address->kind = ADDRESS_UNIX;
    address->target = path;
    if (!*path)
        return "the socket's path is empty";
    if (strlen(path) >= sizeof((struct sockaddr_un){0}).sun_path)
        return "a socket's path can have at most 107 bytes";
    return NULL;
}

static const char *parse_vsock(struct address *address, const char *rest)
{
    const char *colon = strchr(rest, ':');
    uint64_t cid =
        (uint32_t)(address->role == ADDRESS_TO_LISTEN ? VMADDR_CID_ANY : VMADDR_CID_HOST);
    uint64_t port;

    address->kind = ADDRESS_VSOCK;
    int error = value_parse_number(colon ? colon + 1 : rest, UINT32_MAX, &port);
    if (!error && colon) {
        snprintf(address->host, sizeof address->host, "%.*s", (int)(colon - rest), rest);
        error = value_parse_number(address->host, UINT32_MAX, &cid);
    }
    if (error)
        return "expected vsock:PORT or vsock:CID:PORT, with numbers";
    address->cid = (uint32_t)cid;
    address->port = (uint32_t)port;
    return NULL;
}

static const char *parse_fd(struct address *address, const char *rest)
{
    uint64_t fd;

    address->kind = ADDRESS_FD;
    if (value_parse_number(rest, INT_MAX, &fd) != 0)
        return "expected fd:N, with the number of an open descriptor";
    address->fd = (int)fd;
    return NULL;
}

static const char *parse_exec(struct address *address, const char *command)
{
    address->kind = ADDRESS_EXEC;
    address->target = command;
    if (address->role == ADDRESS_TO_LISTEN)
        return "exec: is for clients; the command's side listens on stdio";
    return *command ? NULL : "the command is empty";
}

static const char *parse_tcp(struct address *address, const char *text)
{
    const char *colon = strrchr(text, ':');
    uint64_t port;

    address->kind = ADDRESS_TCP;
    if (!colon || colon == text)
        return address->role == ADDRESS_TO_DIAL
                   ? "expected HOST:PORT, such as 127.0.0.1:5640, [USER@]HOST:[DIR] for ssh, or a "
                     "socket's path, such as ./socket"
                   : "expected HOST:PORT, such as 127.0.0.1:5640, or a socket's path, such as "
                     "./socket";
    size_t length = (size_t)(colon - text);
    if (text[0] == '[' && colon[-1] == ']') {
        text++;
        length -= 2;
    } else if (memchr(text, ':', length) || text[0] == '[') {
        return NEEDS_BRACKETS;
    }
    if (length == 0 || length >= sizeof address->host)
        return "the host's name must have 1 to 255 bytes";
    memcpy(address->host, text, length);
    if (value_parse_number(colon + 1, UINT16_MAX, &port) != 0)
        return "the port must be a number up to 65535";
    address->port = (uint32_t)port;
    return NULL;
}

static bool is_number(const char *text, size_t length)
{
    return length > 0 && strspn(text, DIGITS) == length;
}

static bool is_ipv6(const char *text, size_t length)
{
    char copy[INET6_ADDRSTRLEN];
    struct in6_addr unused;

    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    return inet_pton(AF_INET6, copy, &unused) == 1;
}

/* ssh would take a leading '-' for an option, and puts names into a ProxyCommand unquoted. */
static bool is_safe_for_ssh(const char *name, size_t length, const char *also_unsafe)
{
    for (size_t i = 0; i < length; i++) {
        if (iscntrl((unsigned char)name[i]) || strchr("'`\";&<>|(){}", name[i]) ||
            strchr(also_unsafe, name[i]))
            return false;
    }
    return length > 0 && name[0] != '-';
}

static const char *check_remote_directory(const char *directory)
{
    size_t first = strcspn(directory, "/");

    if (strlen(directory) >= PATH_MAX)
        return "the directory's path can have at most 4095 bytes";
    if (strncmp(directory, "//", 2) == 0)
        return "it is no URL; write [USER@]HOST:[DIR] for ssh, or HOST:PORT";
    if (directory[strspn(directory, DIGITS)] == ':' && isdigit((unsigned char)directory[0]))
        return "give a port or a directory: an export is named apart from HOST:PORT, by aname, and "
               "ssh's port by -p";
    /* The remote shell expands this name, and would give ~- or ~1 a meaning of its own. */
    if (directory[0] == '~' && first > 1 &&
        (!strchr(LETTERS "_", directory[1]) ||
         1 + strspn(directory + 1, LETTERS DIGITS "_-.@") != first))
        return "what follows ~ is no user's name; for a directory that starts with ~, write ./~";
    return NULL;
}

/* As in scp, the host ends at the first colon outside brackets, and begins after the last @. */
static const char *parse_ssh(struct address *address, const char *text)
{
    const char *at = memrchr(text, '@', strcspn(text, ":["));
    const char *host = at ? at + 1 : text;
    int user_length = (int)(host - text); /* with its @ */
    bool has_brackets = *host == '[';
    const char *end = strchr(host, has_brackets ? ']' : ':');

    address->kind = ADDRESS_SSH;
    if (!end || end[has_brackets] != ':')
        return NEEDS_BRACKETS;
    if (is_ipv6(host, strlen(host)) || is_ipv6(host, (size_t)(strrchr(host, ':') - host)))
        return NEEDS_BRACKETS;
    address->target = end + has_brackets + 1;
    host += has_brackets;
    size_t length = (size_t)(end - host);
    if (length == 0 || (size_t)user_length + length >= sizeof address->host)
        return "the host's name must have 1 to 255 bytes";
    if (!is_safe_for_ssh(host, length, " $\\,@[]"))
        return "a host's name cannot start with -, or have spaces or a shell's special characters";
    if (at && !is_safe_for_ssh(text, (size_t)(at - text), ""))
        return "a user's name cannot be empty, start with -, or have a shell's special characters";
    snprintf(address->host, sizeof address->host, "%.*s%.*s", user_length, text, (int)length, host);
    return check_remote_directory(address->target);
}

/* Whether text with a colon is meant for ssh. A bare number after the host is a TCP port, unless a
 * user is named. */
static bool is_for_ssh(const char *text)
{
    const char *bracket = text[0] == '[' ? strstr(text, "]:") : NULL;
    const char *rest = bracket ? bracket + 2 : strchr(text, ':') + 1;

    return text[0] != ':' &&
           (!is_number(rest, strlen(rest)) || memchr(text, '@', strcspn(text, ":[")));
}

static const char *parse(struct address *address, const char *text)
{
    static const struct {
        const char *prefix;
        const char *(*parse)(struct address *address, const char *rest);
    } schemes[] = {
        {"unix:", parse_unix}, {"vsock:", parse_vsock}, {"fd:", parse_fd}, {"exec:", parse_exec}};

    for (size_t i = 0; i < ARRAY_LENGTH(schemes); i++) {
        size_t length = strlen(schemes[i].prefix);
        if (strncasecmp(text, schemes[i].prefix, length) == 0)
            return schemes[i].parse(address, text + length);
    }
    if (strcasecmp(text, "stdio") == 0) {
        address->kind = ADDRESS_STDIO;
        return address->role == ADDRESS_TO_DIAL ? "stdio is for the server; use exec:COMMAND"
                                                : NULL;
    }
    const char *mark = strpbrk(text, ":/");
    if (mark && *mark == '/')
        return parse_unix(address, text);
    if (mark && address->role == ADDRESS_TO_DIAL && is_for_ssh(text))
        return parse_ssh(address, text);
    if (mark && strchr(mark, '/'))
        return "expected HOST:PORT; the export is named apart from the address, by aname";
    /* A bare word could be a host without its port or a socket in this directory. */
    size_t length = strlen(text);
    if (!mark && length > 5 && strcmp(text + length - 5, ".sock") == 0)
        return parse_unix(address, text);
    return parse_tcp(address, text);
}

int address_parse(struct address *address, const char *text, enum address_role role,
                  const char **problem)
{
    *address = (struct address){.text = text, .role = role, .fd = -1};
    *problem = parse(address, text);
    return *problem ? -EINVAL : 0;
}

bool address_is_command(const struct address *address)
{
    return address->kind == ADDRESS_EXEC || address->kind == ADDRESS_SSH;
}

bool address_uses_ssh(const struct address *address)
{
    if (address->kind != ADDRESS_EXEC)
        return address->kind == ADDRESS_SSH;
    for (const char *at = address->target; (at = strstr(at, "ssh ")); at++) {
        if (at == address->target || at[-1] == ' ' || at[-1] == '/')
            return true;
    }
    return false;
}

static void set_endpoint(struct endpoint *endpoint, const void *socket_address, socklen_t length)
{
    *endpoint = (struct endpoint){.length = length};
    memcpy(&endpoint->storage, socket_address, length);
}

int address_resolve(const struct address *address, struct endpoint endpoints[ADDRESS_MAX_ENDPOINTS],
                    const char **problem)
{
    if (address->kind == ADDRESS_UNIX) {
        struct sockaddr_un local = {.sun_family = AF_UNIX};
        snprintf(local.sun_path, sizeof local.sun_path, "%s", address->target);
        set_endpoint(endpoints, &local, sizeof local);
        return 1;
    }
    if (address->kind == ADDRESS_VSOCK) {
        struct sockaddr_vm vm = {
            .svm_family = AF_VSOCK, .svm_cid = address->cid, .svm_port = address->port};
        set_endpoint(endpoints, &vm, sizeof vm);
        return 1;
    }

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    char port[16];
    snprintf(port, sizeof port, "%u", address->port);
    int status = getaddrinfo(address->host, port, &hints, &found);
    if (status != 0) {
        *problem = gai_strerror(status);
        return -EHOSTUNREACH;
    }
    int count = 0;
    for (struct addrinfo *at = found; at && count < ADDRESS_MAX_ENDPOINTS; at = at->ai_next)
        set_endpoint(&endpoints[count++], at->ai_addr, at->ai_addrlen);
    freeaddrinfo(found);
    return count;
}

void endpoint_format(const struct endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE])
{
    const void *generic = &endpoint->storage;
    sa_family_t family = endpoint->storage.ss_family;
    char host[64] = "?";
    char port[8] = "?";

    if (family == AF_UNIX) {
        const struct sockaddr_un *local = generic;
        snprintf(text, ENDPOINT_TEXT_SIZE, "unix:%.108s", local->sun_path);
    } else if (family == AF_VSOCK) {
        const struct sockaddr_vm *vm = generic;
        if (vm->svm_cid == VMADDR_CID_ANY)
            snprintf(text, ENDPOINT_TEXT_SIZE, "vsock:%u", vm->svm_port);
        else
            snprintf(text, ENDPOINT_TEXT_SIZE, "vsock:%u:%u", vm->svm_cid, vm->svm_port);
    } else {
        getnameinfo(generic, endpoint->length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV);
        snprintf(text, ENDPOINT_TEXT_SIZE, family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    }
}

bool endpoint_is_local(const struct endpoint *endpoint)
{
    const struct sockaddr_in *v4 = (const void *)&endpoint->storage;
    const struct sockaddr_in6 *v6 = (const void *)&endpoint->storage;

    switch (endpoint->storage.ss_family) {
    case AF_INET:
        return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    case AF_INET6:
        return IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr) ||
               (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr) &&
                v6->sin6_addr.s6_addr[12] == IN_LOOPBACKNET);
    default:
        return endpoint->storage.ss_family == AF_UNIX;
    }
}

static void set_option(int fd, int level, int name, int value)
{
    setsockopt(fd, level, name, &value, sizeof value);
}

void socket_keep_alive(int fd, int idle_seconds, int interval_seconds, int probes)
{
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle_seconds);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval_seconds);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, probes);
}

/* Loopback has no congestion to control. Where BBR is the default, it still paces each packet with
 * a timer, which takes a third of a server's CPU time for large reads. Reno does not pace, and
 * every kernel has it and lets anyone choose it. */
static void avoid_pacing_on_loopback(int fd)
{
    static const char algorithm[] = "reno";
    struct endpoint peer = {.length = sizeof peer.storage};

    if (getpeername(fd, (struct sockaddr *)&peer.storage, &peer.length) == 0 &&
        endpoint_is_local(&peer))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, algorithm, sizeof algorithm);
}

int socket_tune(int fd)
{
    int family = AF_UNSPEC;
    socklen_t size = sizeof family;

    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size);
    if (family == AF_INET || family == AF_INET6) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        /* So the server frees the locks of a peer that vanished after two minutes, not after the
         * default two hours. */
        socket_keep_alive(fd, 60, 10, 6);
        avoid_pacing_on_loopback(fd);
    } else if (family == AF_UNIX) {
        /* Unlike TCP's, this buffer does not grow by itself to hold a large message. */
        set_option(fd, SOL_SOCKET, SO_SNDBUF, (int)MIB);
    }
    return family;
}
