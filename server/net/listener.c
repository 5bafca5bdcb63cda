#include "server/net/listener.h"

#include "common/base.h"
#include "server/net/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define DEFAULT_ADDRESS "127.0.0.1:5640"
#define PAUSE (100 * MILLISECOND)

enum {
    ACCEPTS_PER_TURN = 64,
};

/* A non-local address is a mistake if no export allows any peer of that kind. */
static int check_reachable(const struct server *server, const struct endpoint *endpoint)
{
    bool is_vsock = endpoint->storage.ss_family == AF_VSOCK;
    char text[ENDPOINT_TEXT_SIZE];

    if (peer_endpoint_is_local(endpoint))
        return EXIT_SUCCESS;
    for (size_t i = 0; i < server->export_count; i++) {
        if (rules_allow_any(server->exports[i].rules, is_vsock ? PEER_VSOCK : PEER_NETWORK))
            return EXIT_SUCCESS;
    }
    endpoint_format(endpoint, text);
    log_line(
        "%s is open to other machines, and 9P has no passwords: say whom to trust with --allow %s",
        text, is_vsock ? "vsock:CID" : "CIDR, such as 192.168.122.0/24");
    return EXIT_USAGE;
}

static struct listener *add(struct listeners *listeners, int fd, int output_fd)
{
    struct listener *grown = reallocarray(listeners->each, listeners->count + 1, sizeof *grown);

    if (!grown) {
        log_line("out of memory");
        return NULL;
    }
    listeners->each = grown;
    struct listener *listener = &grown[listeners->count++];
    *listener = (struct listener){.fd = fd,
                                  .output_fd = output_fd,
                                  .listening = sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) > 0,
                                  .endpoint.length = sizeof listener->endpoint.storage,
                                  .all = listeners};
    getsockname(fd, (struct sockaddr *)&listener->endpoint.storage, &listener->endpoint.length);
    return listener;
}

static bool is_stream(int fd)
{
    return sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, -1) > 0 || sd_is_fifo(fd, NULL) > 0;
}

bool listeners_check_inherited(const struct settings *settings)
{
    for (size_t i = 0; i < settings->listener_count; i++) {
        const struct address *address = &settings->listeners[i];
        if ((address->kind == ADDRESS_FD && !is_stream(address->fd)) ||
            (address->kind == ADDRESS_STDIO &&
             !(is_stream(STDIN_FILENO) && is_stream(STDOUT_FILENO)))) {
            log_line("cannot serve on %s: it is not an open socket or pipe", address->text);
            return false;
        }
    }
    return true;
}

static int inherit(struct listeners *listeners, int fd, int output_fd)
{
    const struct listener *listener = add(listeners, fd, output_fd);

    if (!listener)
        return EXIT_FAILURE;
    return listener->listening ? check_reachable(listeners->server, &listener->endpoint)
                               : EXIT_SUCCESS;
}

/* A socket file is stale if nobody accepts on it. */
static bool is_stale(const struct endpoint *endpoint, const char *path)
{
    struct lookup_result found;

    if (hostfs_identify(AT_FDCWD, path, &found) != 0)
        return false;
    if (!S_ISSOCK(found.type))
        return false;
    int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return false;
    int result = connect(probe, (const struct sockaddr *)&endpoint->storage, endpoint->length);
    bool refused = result != 0 && errno == ECONNREFUSED;
    close(probe);
    return refused;
}

static int listen_at(const struct endpoint *endpoint, const char *path)
{
    const struct sockaddr *name = (const struct sockaddr *)&endpoint->storage;
    const int on = 1;
    int fd = socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (name->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    int error = bind(fd, name, endpoint->length) == 0 ? 0 : -errno;
    if (error == -EADDRINUSE && path && is_stale(endpoint, path)) {
        if (unlink(path) == 0)
            error = bind(fd, name, endpoint->length) == 0 ? 0 : -errno;
    }
    if (!error)
        error = listen(fd, SOMAXCONN) == 0 ? 0 : -errno;
    if (error)
        close(fd);
    return error ? error : fd;
}

static int open_endpoint(struct listeners *listeners, const struct address *address,
                         const struct endpoint *endpoint)
{
    const char *path = address->kind == ADDRESS_UNIX ? address->target : NULL;
    int fd = listen_at(endpoint, path);
    struct lookup_result found;

    if (fd < 0) {
        log_line("cannot listen on %s: %s; choose another address with --listen", address->text,
                 strerror(-fd));
        return EXIT_FAILURE;
    }
    struct listener *listener = add(listeners, fd, fd);
    if (!listener) {
        close(fd);
        return EXIT_FAILURE;
    }
    if (path && hostfs_identify(AT_FDCWD, path, &found) == 0) {
        listener->path = path;
        listener->path_id = found.id;
    }
    return EXIT_SUCCESS;
}

static int open_address(struct listeners *listeners, const struct address *address, bool check_only)
{
    struct endpoint endpoints[ADDRESS_MAX_ENDPOINTS];
    const char *problem;
    int status = EXIT_SUCCESS;

    if (address->kind == ADDRESS_STDIO)
        return check_only ? status : inherit(listeners, STDIN_FILENO, STDOUT_FILENO);
    if (address->kind == ADDRESS_FD)
        return check_only ? status : inherit(listeners, address->fd, address->fd);
    int count = address_resolve(address, endpoints, &problem);
    if (count < 0) {
        log_line("cannot listen on %s: %s", address->text, problem);
        return EXIT_FAILURE;
    }
    for (int i = 0; status == EXIT_SUCCESS && i < count; i++) {
        /* A hosts file may give one address twice. */
        if (i > 0 &&
            memcmp(&endpoints[i].storage, &endpoints[i - 1].storage, endpoints[i].length) == 0)
            continue;
        status = check_reachable(listeners->server, &endpoints[i]);
        if (status == EXIT_SUCCESS && !check_only)
            status = open_endpoint(listeners, address, &endpoints[i]);
    }
    return status;
}

int listeners_open(struct listeners *listeners, bool check_only)
{
    const struct settings *settings = listeners->server->settings;
    int passed = sd_listen_fds(1);
    int status = EXIT_SUCCESS;

    listeners->sock_diag = peer_open_sock_diag();
    for (int fd = SD_LISTEN_FDS_START; !status && fd < SD_LISTEN_FDS_START + passed; fd++) {
        /* With Accept=yes, systemd would pass anybody's connection, which would be trusted as
         * PEER_INHERITED. */
        if (sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0) {
            log_line("the socket unit must have ListenStream= and Accept=no");
            return EXIT_FAILURE;
        }
        status = inherit(listeners, fd, fd);
    }
    for (size_t i = 0; !status && i < settings->listener_count; i++)
        status = open_address(listeners, &settings->listeners[i], check_only);
    if (passed <= 0 && settings->listener_count == 0) {
        struct address address;
        const char *problem;
        address_parse(&address, DEFAULT_ADDRESS, ADDRESS_TO_LISTEN, &problem);
        status = open_address(listeners, &address, check_only);
    }
    return status;
}

static void accept_peer(struct listeners *listeners, int fd)
{
    struct server *server = listeners->server;
    struct peer peer;
    int error = peer_identify(&peer, fd, listeners->sock_diag);

    if (!error) {
        connection_accept(server, fd, fd, &peer);
        return;
    }
    log_limited(&server->log_limit, "refused %s: cannot tell which user it is: %s", peer.text,
                error == -ENOTCONN ? "it has closed its socket, or the kernel lacks tcp_diag"
                                   : strerror(-error));
    account_release(peer.account);
    close(fd);
}

static void on_connection(evutil_socket_t fd, short what, void *context)
{
    struct listener *listener = context;

    (void)what;
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        int connection = accept4(fd, NULL, NULL, SOCK_CLOEXEC);
        if (connection >= 0) {
            accept_peer(listener->all, connection);
        } else if (errno == EAGAIN) {
            return;
        } else if (errno != ECONNABORTED) {
            /* The connection stays ready to accept, so without a pause the loop would spin. */
            struct timeval pause = clock_timeval(PAUSE);
            log_limited(&listener->all->server->log_limit, "cannot accept for now: %s%s",
                        strerror(errno), errno == EMFILE ? "; raise the limit (ulimit -n)" : "");
            event_del(listener->readable);
            evtimer_add(listener->pause, &pause);
            return;
        }
    }
}

static void on_pause_over(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    event_add(((struct listener *)context)->readable, NULL);
}

int listeners_start(struct listeners *listeners, struct event_base *base)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->each[i];
        if (!listener->listening) {
            connection_accept(listeners->server, listener->fd, listener->output_fd,
                              &(struct peer){.kind = PEER_INHERITED, .text = "the chosen peer"});
            listener->fd = -1;
            continue;
        }
        evutil_make_socket_nonblocking(listener->fd);
        listener->readable =
            event_new(base, listener->fd, EV_READ | EV_PERSIST, on_connection, listener);
        listener->pause = evtimer_new(base, on_pause_over, listener);
        if (!listener->readable || !listener->pause)
            return -ENOMEM;
        if (event_add(listener->readable, NULL) != 0)
            return -ENOMEM;
    }
    return 0;
}

bool listeners_are_listening(const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->each[i].listening)
            return true;
    }
    return false;
}

void listeners_close(struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->each[i];
        if (listener->readable)
            event_free(listener->readable);
        if (listener->pause)
            event_free(listener->pause);
        if (listener->fd >= 0)
            close(listener->fd);
    }
    if (listeners->sock_diag >= 0)
        close(listeners->sock_diag);
}

void listeners_remove_sockets(void *context)
{
    const struct listeners *listeners = context;

    for (size_t i = 0; i < listeners->count; i++) {
        const struct listener *listener = &listeners->each[i];
        struct lookup_result now;
        if (listener->path && hostfs_identify(AT_FDCWD, listener->path, &now) == 0 &&
            hostfs_same_file(&now.id, &listener->path_id))
            unlink(listener->path);
    }
}

void listeners_free(struct listeners *listeners)
{
    free(listeners->each);
}
