/* Whole conversations between two clients and a server in this process.
 *
 * The exports lie in the world of world.h. An input is a row of records:
 * control[1] length[1] bytes[length], where the bytes are a message's type and body. Both clients
 * start with a fid on each export, as `offers` says. The first has every feature; the second has
 * none, so that it can still send a Tresume of its own. Whatever they say, every reply must decode,
 * nothing outside the writable exports may change, and no descriptor may be left.
 *
 * After each record the sessions are saved and restored, as in a hand-over to this same process. */
#include "proto/codec.h"
#include "server/handover/transfer.h"
#include "server/net/connection.h"
#include "server/server.h"
#include "server/session/shard.h"
#include "t/fuzz/world.h"

#include <endian.h>
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    MSIZE = 8192,
    REPLY_TIMEOUT_MS = 20, /* some requests are rightly never answered */
};

/* A record's control byte. */
enum {
    TAG_MASK = 0x0f,
    SECOND_CLIENT = 0x10,
    PIPELINED = 0x20, /* the next record does not wait for the reply */
    UNFRAMED = 0x40,  /* the bytes go out as they are */
    HANG_UP = 0x80,
};

static const struct {
    const char *name;
    uint32_t fid;
    struct rules rules;
} offers[] = {
    {"trusting", 0, {.no_root_squash = true}},
    {"squashing", 1, {0}},
    {"mapped", 2, {.map_owners = true}},
    {"paced", 255, {.rates.peer = {[RATE_OPERATIONS] = 20, [RATE_BYTES] = 1000}}},
    {"fixed", 3, {.read_only = true, .no_root_squash = true}},
};

struct client {
    int fd;            /* -1 once either side has hung up */
    uint8_t last_type; /* of the replies so far */
    size_t filled;
    uint8_t input[P9_MSIZE_MAX];
};

/* All are emptied first, since any of them may have filled the file system. */
static void refurnish(const struct server *server)
{
    for (size_t i = 0; i < server->export_count; i++) {
        if (!offers[i].rules.read_only)
            world_empty(server->exports[i].root.fd);
    }
    for (size_t i = 0; i < server->export_count; i++) {
        if (!offers[i].rules.read_only)
            world_furnish(server->exports[i].root.fd);
    }
}

static void start_server(struct server *server)
{
    struct settings *settings = settings_new();
    char path[64];

    FUZZ_REQUIRE(settings);
    /* Low enough for a short input to reach. */
    settings->limits = (struct limits){.total[RESOURCE_CONNECTIONS] = 2,
                                       .fids = 17,
                                       .open_files = 4,
                                       .locks = 4,
                                       .requests = 8,
                                       .xattr = 256,
                                       .memory = 4 * MIB};
    for (size_t i = 0; i < ARRAY_LENGTH(offers); i++) {
        snprintf(path, sizeof path, "%s/%s", world_path(), offers[i].name);
        REQUIRE_ZERO(mkdir(path, 0777));
        FUZZ_REQUIRE(!settings_add_export(settings, offers[i].name, path));
        settings->exports[i].rules = offers[i].rules;
    }
    REQUIRE_ZERO(server_open(server, settings, &(struct state){0}));
    for (size_t i = 0; i < server->shard_count; i++)
        server->shards[i].nodes.limit = 2;
    server->privsep = privsep_start(&(struct privsep_options){0});
    FUZZ_REQUIRE(server->privsep);
    REQUIRE_ZERO(server_drop_privilege(server));
    REQUIRE_ZERO(server_start(server));
}

static struct server *the_server(void)
{
    static struct server server;

    return &server;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    struct server *server = the_server();

    (void)argc, (void)argv;
    world_create();
    start_server(server);
    world_furnish(server->exports[ARRAY_LENGTH(offers) - 1].root.fd);
    world_protect("fixed");
    world_protect("fixed/f");
    world_protect(".");
    return 0;
}

static void hang_up(struct client *client)
{
    if (client->fd >= 0)
        close(client->fd);
    client->fd = -1;
}

/* Checks the replies that have come, or the first to come in `milliseconds`. Returns how many. */
static unsigned listen_to(struct client *client, int milliseconds)
{
    struct pollfd ready = {.fd = client->fd, .events = POLLIN};
    struct p9_message reply;
    struct p9_header header;
    unsigned replies = 0;

    if (client->fd < 0 || poll(&ready, 1, milliseconds) != 1)
        return 0;
    ssize_t count =
        read(client->fd, client->input + client->filled, sizeof client->input - client->filled);
    if (count <= 0) {
        hang_up(client);
        return 0;
    }
    client->filled += (size_t)count;
    for (int error;
         (error = p9_peek(&header, client->input, client->filled, P9_MSIZE_MAX)) != -EAGAIN;
         replies++) {
        REQUIRE_ZERO(error);
        if (header.size > client->filled)
            break;
        REQUIRE_ZERO(p9_decode(&reply, client->input, header.size));
        FUZZ_REQUIRE(reply.type % 2 == 1);
        FUZZ_REQUIRE(reply.type != P9_RLERROR || (reply.ecode > 0 && reply.ecode <= EHWPOISON));
        client->last_type = reply.type;
        client->filled -= header.size;
        memmove(client->input, client->input + header.size, client->filled);
    }
    return replies;
}

static void say(struct client *client, const void *bytes, size_t length)
{
    if (client->fd >= 0 &&
        send(client->fd, bytes, length, MSG_NOSIGNAL | MSG_DONTWAIT) != (ssize_t)length)
        hang_up(client);
}

static void say_message(struct client *client, const struct p9_message *message)
{
    uint8_t bytes[128];

    say(client, bytes, p9_encode_step(message, bytes, sizeof bytes));
}

static void greet(struct client *client, struct server *server)
{
    int ends[2];

    REQUIRE_ZERO(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    client->fd = ends[0];
    client->filled = 0;
    connection_accept(server, ends[1], ends[1],
                      &(struct peer){.kind = PEER_INHERITED, .text = "a client"});
    say_message(client, &(struct p9_message){.type = P9_TVERSION,
                                             .version = {MSIZE, p9_string_of(P9_DIALECT_2)}});
    for (size_t i = 0; i < ARRAY_LENGTH(offers); i++)
        say_message(client, &(struct p9_message){
                                .type = P9_TATTACH,
                                .tag = (uint16_t)(i + 1),
                                .fid = offers[i].fid,
                                .attach = {.afid = P9_NOFID, .aname = p9_string_of(offers[i].name)},
                            });
    for (size_t replies = 0; replies <= ARRAY_LENGTH(offers); replies += listen_to(client, -1))
        FUZZ_REQUIRE(client->fd >= 0);
}

static void agree_on_features(struct client *client)
{
    say_message(client, &(struct p9_message){.type = P9_TRESUME, .session.features = P9_FEATURES});
    while (listen_to(client, -1) == 0)
        FUZZ_REQUIRE(client->fd >= 0);
    FUZZ_REQUIRE(client->last_type == P9_RRESUME);
}

static void play(struct client *client, uint8_t control, const uint8_t *bytes, size_t length)
{
    uint8_t message[6 + UINT8_MAX];

    if (control & UNFRAMED) {
        say(client, bytes, length);
    } else if (length > 0) {
        uint32_t size = htole32((uint32_t)(6 + length));
        memcpy(message, &size, sizeof size);
        memcpy(message + 4, (uint8_t[]){bytes[0], control & TAG_MASK, 0}, 3);
        memcpy(message + 7, bytes + 1, length - 1);
        say(client, message, 6 + length);
    }
    if (control & HANG_UP)
        hang_up(client);
    else if (!(control & (PIPELINED | UNFRAMED)) && length > 0)
        listen_to(client, REPLY_TIMEOUT_MS);
}

static void await_departure(const struct server *server, size_t staying)
{
    eventfd_t ended;

    while (shard_total_sessions(server) > staying) {
        poll(&(struct pollfd){.fd = server->ended_eventfd, .events = POLLIN}, 1, -1);
        eventfd_read(server->ended_eventfd, &ended);
    }
}

/* What passing_receive_state would give. */
static struct state copy_state(const struct state *state)
{
    struct state copy = {.owns_fds = true};

    for (size_t i = 0; i < state->fd_count; i++)
        state_put_fd(&copy, 0, dup(state->fds[i]));
    copy.size = 0;
    state_append(&copy, state->data, state->size);
    FUZZ_REQUIRE(!state->error && !copy.error && copy.fd_count == state->fd_count);
    return copy;
}

static void hand_over(struct server *server, bool is_committed)
{
    struct outgoing outgoing = {0};

    transfer_save(&outgoing, server);
    struct incoming incoming = {.state = copy_state(&outgoing.state)};
    size_t moving = outgoing.sessions.count;
    size_t before = shard_total_sessions(server);
    transfer_finish_sending(&outgoing, server, is_committed);
    await_departure(server, is_committed ? before - moving : before);
    REQUIRE_ZERO(transfer_restore(&incoming, server));
    FUZZ_REQUIRE(incoming.arrivals.count == moving);
    for (size_t i = 0; i < incoming.state.fd_count; i++)
        FUZZ_REQUIRE(incoming.state.fds[i] < 0); /* each has found its owner */
    transfer_finish_receiving(&incoming, server, is_committed);
    await_departure(server, before);
    transfer_survey(server, false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct client clients[2];
    struct server *server = the_server();
    size_t descriptors = world_count_descriptors(getpid());
    size_t greeted = 0;

    refurnish(server);
    for (size_t at = 0, length; at + 2 <= size; at += 2 + length) {
        size_t speaker = data[at] & SECOND_CLIENT ? 1 : 0;
        for (; greeted <= speaker; greeted++) {
            greet(&clients[greeted], server);
            if (greeted == 0)
                agree_on_features(&clients[greeted]);
        }
        length = MIN(data[at + 1], size - at - 2);
        play(&clients[speaker], data[at], data + at + 2, length);
        hand_over(server, (at + length) % 4 != 0);
    }
    for (size_t i = 0; i < greeted; i++) {
        listen_to(&clients[i], 0);
        hang_up(&clients[i]);
    }
    await_departure(server, 0);
    FUZZ_REQUIRE(world_count_descriptors(getpid()) == descriptors);
    FUZZ_REQUIRE(table_count(&server->locks.files) == 0);
    world_check_protected();
    return 0;
}
