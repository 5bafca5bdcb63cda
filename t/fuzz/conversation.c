/* Whole conversations between two clients and a server in this process.
 *
 * The exports lie on a small tmpfs in a private mount namespace. An input is a row of records:
 * control[1] length[1] bytes[length], where the bytes are a message's type and body. Both clients
 * start with a fid on each export, numbered from 0. The first has every feature; the second has
 * none, so that it can still send a Tresume of its own. Whatever they say, every reply must decode,
 * nothing outside the writable exports may change, and no descriptor may be left. */
#include "proto/codec.h"
#include "server/net/connection.h"
#include "server/server.h"
#include "server/session/shard.h"
#include "t/fuzz/fuzz.h"

#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <unistd.h>

#define REQUIRE_ZERO(call) FUZZ_REQUIRE((call) == 0)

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
    struct rules rules;
} offers[] = {
    {"trusting", {.no_root_squash = true}},
    {"squashing", {0}},
    {"mapped", {.map_owners = true}},
    {"fixed", {.read_only = true, .no_root_squash = true}},
};
static const char *const untouchable[] = {".", "outside", "outside/f", "fixed", "fixed/f"};

struct world {
    char path[32];
    struct server server;
    struct timespec changed[ARRAY_LENGTH(untouchable)];
};

struct client {
    int fd;            /* -1 once either side has hung up */
    uint8_t last_type; /* of the replies so far */
    size_t filled;
    uint8_t input[P9_MSIZE_MAX];
};

static void put(int directory, const char *name, const char *text)
{
    int fd = openat(directory, name, O_WRONLY | O_CREAT, 0666);

    FUZZ_REQUIRE(fd >= 0 && write(fd, text, strlen(text)) > 0);
    close(fd);
}

// NOLINTNEXTLINE(misc-no-recursion): no deeper than an input is long
static void empty(int parent, const char *name)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY);
    FUZZ_REQUIRE(fd >= 0);
    DIR *directory = fdopendir(fd);

    FUZZ_REQUIRE(directory);
    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (entry->d_type == DT_DIR)
            empty(fd, entry->d_name);
        REQUIRE_ZERO(unlinkat(fd, entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0));
    }
    closedir(directory);
}

static void furnish(int root)
{
    REQUIRE_ZERO(fchownat(root, ".", 0, 0, 0));
    REQUIRE_ZERO(fchmodat(root, ".", 0777, 0));
    put(root, "f", "some data");
    REQUIRE_ZERO(mkdirat(root, "d", 0777));
    REQUIRE_ZERO(symlinkat("../outside", root, "l"));
    REQUIRE_ZERO(symlinkat("../outside/f", root, "m"));
    REQUIRE_ZERO(mkfifoat(root, "p", 0666));
}

/* All are emptied first, since any of them may have filled the file system. */
static void refurnish(const struct server *server)
{
    for (size_t i = 0; i < server->export_count; i++) {
        if (!offers[i].rules.read_only)
            empty(server->exports[i].root.fd, ".");
    }
    for (size_t i = 0; i < server->export_count; i++) {
        if (!offers[i].rules.read_only)
            furnish(server->exports[i].root.fd);
    }
}

static size_t count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    size_t count = 0;

    FUZZ_REQUIRE(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void enter_namespace(void)
{
    char uid_map[32];
    char gid_map[32];

    snprintf(uid_map, sizeof uid_map, "0 %u 1", geteuid());
    snprintf(gid_map, sizeof gid_map, "0 %u 1", getegid());
    if (geteuid() != 0) {
        REQUIRE_ZERO(unshare(CLONE_NEWUSER));
        put(AT_FDCWD, "/proc/self/setgroups", "deny");
        put(AT_FDCWD, "/proc/self/uid_map", uid_map);
        put(AT_FDCWD, "/proc/self/gid_map", gid_map);
    }
    REQUIRE_ZERO(unshare(CLONE_NEWNS));
    REQUIRE_ZERO(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
}

static struct timespec change_time(const struct world *world, const char *name)
{
    char path[64];
    struct stat status;

    snprintf(path, sizeof path, "%s/%s", world->path, name);
    REQUIRE_ZERO(stat(path, &status));
    return status.st_ctim;
}

static void start_server(struct world *world)
{
    struct settings *settings = settings_new();
    char path[64];

    FUZZ_REQUIRE(settings);
    /* Low enough for a short input to reach. */
    settings->limits = (struct limits){.connections = 2,
                                       .fids = 16,
                                       .open_files = 4,
                                       .locks = 4,
                                       .requests = 8,
                                       .xattr = 256,
                                       .memory = 4 * MIB};
    for (size_t i = 0; i < ARRAY_LENGTH(offers); i++) {
        snprintf(path, sizeof path, "%s/%s", world->path, offers[i].name);
        REQUIRE_ZERO(mkdir(path, 0777));
        FUZZ_REQUIRE(!settings_add_export(settings, offers[i].name, path));
        settings->exports[i].rules = offers[i].rules;
    }
    REQUIRE_ZERO(server_open(&world->server, settings));
    for (size_t i = 0; i < world->server.shard_count; i++)
        world->server.shards[i].nodes.limit = 2;
    world->server.privsep = privsep_start(&(struct privsep_options){0});
    FUZZ_REQUIRE(world->server.privsep);
    REQUIRE_ZERO(server_drop_privilege(&world->server));
    REQUIRE_ZERO(server_start(&world->server));
}

static struct world *the_world(void)
{
    static struct world world = {.path = "/tmp/ninepin-fuzz-XXXXXX"};

    return &world;
}

static void remove_world(void)
{
    umount2(the_world()->path, MNT_DETACH);
    rmdir(the_world()->path);
}

int LLVMFuzzerInitialize(int *argc, char ***argv);

/* Before libFuzzer has started a thread. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    struct world *world = the_world();

    (void)argc, (void)argv;
    enter_namespace();
    FUZZ_REQUIRE(mkdtemp(world->path));
    atexit(remove_world);
    REQUIRE_ZERO(mount("tmpfs", world->path, "tmpfs", MS_NODEV | MS_NOSUID, "size=4m"));
    start_server(world);
    int top = open(world->path, O_PATH);
    REQUIRE_ZERO(mkdirat(top, "outside", 0777));
    put(top, "outside/f", "out of reach");
    close(top);
    furnish(world->server.exports[ARRAY_LENGTH(offers) - 1].root.fd);
    for (size_t i = 0; i < ARRAY_LENGTH(untouchable); i++)
        world->changed[i] = change_time(world, untouchable[i]);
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
                                .fid = (uint32_t)i,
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

static void await_departure(const struct server *server)
{
    eventfd_t ended;

    while (shard_total_sessions(server) > 0) {
        poll(&(struct pollfd){.fd = server->ended_eventfd, .events = POLLIN}, 1, -1);
        eventfd_read(server->ended_eventfd, &ended);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct client clients[2];
    struct world *world = the_world();
    size_t descriptors = count_descriptors();
    size_t greeted = 0;

    refurnish(&world->server);
    for (size_t at = 0, length; at + 2 <= size; at += 2 + length) {
        size_t speaker = data[at] & SECOND_CLIENT ? 1 : 0;
        for (; greeted <= speaker; greeted++) {
            greet(&clients[greeted], &world->server);
            if (greeted == 0)
                agree_on_features(&clients[greeted]);
        }
        length = MIN(data[at + 1], size - at - 2);
        play(&clients[speaker], data[at], data + at + 2, length);
    }
    for (size_t i = 0; i < greeted; i++) {
        listen_to(&clients[i], 0);
        hang_up(&clients[i]);
    }
    await_departure(&world->server);
    FUZZ_REQUIRE(count_descriptors() == descriptors);
    FUZZ_REQUIRE(table_count(&world->server.locks.files) == 0);
    for (size_t i = 0; i < ARRAY_LENGTH(untouchable); i++) {
        struct timespec now = change_time(world, untouchable[i]);
        FUZZ_REQUIRE(now.tv_sec == world->changed[i].tv_sec &&
                     now.tv_nsec == world->changed[i].tv_nsec);
    }
    return 0;
}
