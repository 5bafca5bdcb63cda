#include "server/net/listener.h"

#include "common/base.h"
#include "server/net/bind.h"
#include "server/net/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define DEFAULT_ADDRESS "127.0.0.1:5640"
#define PAUSE (100 * MILLISECOND)

enum {
    ACCEPTS_PER_TURN = 64,
    BIND_RETRIES = 10,
};

/* A non-local address is a mistake if no export allows any peer of that kind. */
static int check_reachable(const struct server *server, const struct endpoint *endpoint)
{
    bool is_vsock = endpoint->storage.ss_family == AF_VSOCK;
    char text[ENDPOINT_TEXT_SIZE];

    if (endpoint_is_local(endpoint))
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

bool listeners_will_listen(const struct settings *settings, int passed)
{
    bool listens = passed > 0 || settings->listener_count == 0;

    for (size_t i = 0; i < settings->listener_count; i++) {
        const struct address *address = &settings->listeners[i];
        if (address->kind == ADDRESS_FD || address->kind == ADDRESS_STDIO)
            listens |= sd_is_socket(address->kind == ADDRESS_FD ? address->fd : STDIN_FILENO,
                                    AF_UNSPEC, SOCK_STREAM, 1) > 0;
        else
            listens = true;
    }
    return listens;
}

int listeners_offer(struct listeners *listeners, const struct listener *offered)
{
    struct listener *listener = add(listeners, offered->fd, offered->fd);

    if (!listener)
        return -ENOMEM;
    listener->address = offered->address;
    listener->path = offered->path;
    listener->path_id = offered->path_id;
    listener->is_spare = offered->address != NULL;
    listeners->has_predecessor = true;
    return 0;
}

static int inherit(struct listeners *listeners, const char *address, int fd, int output_fd)
{
    struct listener *listener = add(listeners, fd, output_fd);

    if (!listener)
        return EXIT_FAILURE;
    listener->address = address;
    return listener->listening ? check_reachable(listeners->server, &listener->endpoint)
                               : EXIT_SUCCESS;
}

/* Keeps what a predecessor had for these very words, so that port 0 stays the same port, and no
 * name is resolved again. Returns whether there was any. */
static bool keep_by_address(struct listeners *listeners, const struct address *address)
{
    bool found = false;

    for (size_t i = 0; listeners->has_predecessor && i < listeners->count; i++) {
        struct listener *listener = &listeners->each[i];
        if (!listener->is_new && listener->address &&
            strcmp(listener->address, address->text) == 0) {
            listener->is_spare = false;
            found = true;
        }
    }
    return found;
}

/* Likewise for a predecessor's or systemd's socket that is bound there. */
static bool keep_by_endpoint(struct listeners *listeners, const struct address *address,
                             const struct endpoint *endpoint)
{
    char wanted[ENDPOINT_TEXT_SIZE];
    char bound[ENDPOINT_TEXT_SIZE];

    endpoint_format(endpoint, wanted);
    for (size_t i = 0; i < listeners->count; i++) {
        struct listener *listener = &listeners->each[i];
        endpoint_format(&listener->endpoint, bound);
        if (listener->is_new || !listener->listening || strcmp(wanted, bound) != 0)
            continue;
        if (listener->is_spare)
            listener->address = address->text;
        listener->is_spare = false;
        return true;
    }
    return false;
}

static void share_ports(const struct listeners *listeners, int on)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (!listeners->each[i].is_new)
            setsockopt(listeners->each[i].fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    }
}

static int listen_despite_own(const struct listeners *listeners, const struct endpoint *endpoint,
                              const char *path)
{
    int fd = bind_listen(endpoint, path, false);

    /* 0.0.0.0:564 conflicts with a socket on 127.0.0.1:564 that systemd has passed, or that has to
     * stay until the hand-over has succeeded. So for a moment those let others share their port. */
    if (fd == -EADDRINUSE && !path && listeners->count > 0) {
        share_ports(listeners, 1);
        fd = bind_listen(endpoint, path, true);
        share_ports(listeners, 0);
        if (fd >= 0)
            setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){0}, sizeof(int));
    }
    /* When SIGKILL has ended a monitor, its server holds the address for a moment longer. */
    for (int i = 0; fd == -EADDRINUSE && !listeners->has_predecessor && i < BIND_RETRIES; i++) {
        poll(NULL, 0, 1 << i);
        fd = bind_listen(endpoint, path, false);
    }
    return fd;
}

static int open_endpoint(struct listeners *listeners, const struct address *address,
                         const struct endpoint *endpoint)
{
    const char *path = address->kind == ADDRESS_UNIX ? address->target : NULL;
    int fd = listen_despite_own(listeners, endpoint, path);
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
    listener->address = address->text;
    listener->is_new = true;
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

    /* A successor gets inherited connections as sessions. */
    bool may_inherit = !check_only && !listeners->has_predecessor;
    if (keep_by_address(listeners, address))
        return status;
    if (address->kind == ADDRESS_STDIO)
        return may_inherit ? inherit(listeners, address->text, STDIN_FILENO, STDOUT_FILENO)
                           : status;
    if (address->kind == ADDRESS_FD)
        return may_inherit ? inherit(listeners, address->text, address->fd, address->fd) : status;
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
        if (status == EXIT_SUCCESS && !check_only &&
            !keep_by_endpoint(listeners, address, &endpoints[i]))
            status = open_endpoint(listeners, address, &endpoints[i]);
    }
    return status;
}

static void close_spares(struct listeners *listeners)
{
    size_t kept = 0;

    for (size_t i = 0; i < listeners->count; i++) {
        if (listeners->each[i].is_spare)
            close(listeners->each[i].fd);
        else
            listeners->each[kept++] = listeners->each[i];
    }
    listeners->count = kept;
}

static bool has_systemds(const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        if (!listeners->each[i].address)
            return true;
    }
    return false;
}

int listeners_open(struct listeners *listeners, int passed, bool check_only)
{
    const struct settings *settings = listeners->server->settings;
    int status = EXIT_SUCCESS;

    listeners->sock_diag = peer_open_sock_diag();
    for (int fd = SD_LISTEN_FDS_START; !status && fd < SD_LISTEN_FDS_START + passed; fd++) {
        /* With Accept=yes, systemd would pass anybody's connection, which would be trusted as
         * PEER_INHERITED. */
        if (sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0) {
            log_line("the socket unit must have ListenStream= and Accept=no");
            return EXIT_FAILURE;
        }
        status = inherit(listeners, NULL, fd, fd);
    }
    for (size_t i = 0; !status && i < settings->listener_count; i++)
        status = open_address(listeners, &settings->listeners[i], check_only);
    if (!status && !has_systemds(listeners) && settings->listener_count == 0) {
        struct address address;
        const char *problem;
        address_parse(&address, DEFAULT_ADDRESS, ADDRESS_TO_LISTEN, &problem);
        status = open_address(listeners, &address, check_only);
    }
    close_spares(listeners);
    if (!status && listeners->has_predecessor && listeners->count == 0) {
        log_line("no address would be left to listen on");
        return EXIT_FAILURE;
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
    listeners->count = 0;
    listeners->sock_diag = -1;
}

void listeners_remove_new_sockets(const struct listeners *listeners)
{
    for (size_t i = 0; i < listeners->count; i++) {
        const struct listener *listener = &listeners->each[i];
        if (listener->is_new && listener->path)
            bind_remove_socket(listener->path, &listener->path_id);
    }
}

void listeners_free(struct listeners *listeners)
{
    free(listeners->each);
}
