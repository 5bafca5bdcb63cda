/* The virtio-fs device in this process, between the guest of guest.h and a real ninepind. That is a
 * child, because the server's functions and the clients' share names.
 *
 * An input's first byte chooses the settings, and the rest is for the guest. Whatever it does, the
 * device must end when the VMM hangs up, leave no descriptor and no memory, and change nothing
 * outside the export. */
#include "client/virtiofs/device.h"
#include "common/base.h"
#include "t/fuzz/guest.h"
#include "t/fuzz/world.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

/* The first byte. */
enum {
    CACHE_MASK = 3,
    READ_ONLY = 4,
    NO_XATTRS = 8,
    POSIX_ACL = 16,
    NO_LOCKS = 32,
    REMOTE_SERVER = 64,
    PLAIN_SERVER = 128, /* it is not offered the dialect */
};

struct child {
    pid_t pid;
    size_t idle_descriptors;
    atomic_int connection; /* a duplicate of the device's socket to it, or -1 */
};

struct run {
    struct device *device;
    int listener;
};

static struct sockaddr_un socket_in_world(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s/run/%s", world_path(), name);
    return address;
}

static int listen_on(const char *name)
{
    struct sockaddr_un address = socket_in_world(name);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    unlink(address.sun_path);
    FUZZ_REQUIRE(fd >= 0);
    REQUIRE_ZERO(bind(fd, (struct sockaddr *)&address, sizeof address));
    REQUIRE_ZERO(listen(fd, 1));
    return fd;
}

static int connect_to(const char *name)
{
    struct sockaddr_un address = socket_in_world(name);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    FUZZ_REQUIRE(fd >= 0);
    REQUIRE_ZERO(connect(fd, (struct sockaddr *)&address, sizeof address));
    return fd;
}

static int open_directory(const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "%s/%s", world_path(), name);
    mkdir(path, 0777);
    int fd = open(path, O_RDONLY | O_DIRECTORY);
    FUZZ_REQUIRE(fd >= 0);
    return fd;
}

static struct child *the_server(void)
{
    static struct child server;

    return &server;
}

/* It is the ninepind of the same build, and ends with this process. */
static void start_server(char *own_path)
{
    char program[PATH_MAX];
    char export[64];
    char address[32];
    int listener = listen_on("server");

    snprintf(program, sizeof program, "%s/../../ninepind", dirname(own_path));
    snprintf(export, sizeof export, "%s/export", world_path());
    snprintf(address, sizeof address, "fd:%d", listener);
    REQUIRE_ZERO(access(program, X_OK));
    pid_t child = fork();
    FUZZ_REQUIRE(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execl(program, "ninepind", "--no-sandbox", "--no-root-squash", "--listen", address, export,
              NULL);
        _exit(EXIT_FAILURE);
    }
    close(listener);
    /* It hangs up on a client that has, and by then it has opened all that it keeps. */
    int probe = connect_to("server");
    REQUIRE_ZERO(shutdown(probe, SHUT_WR));
    REQUIRE_ZERO(read(probe, &(char){0}, 1));
    close(probe);
    *the_server() = (struct child){child, world_count_descriptors(child), -1};
}

static void cut_connection(void)
{
    int fd = atomic_exchange(&the_server()->connection, -1);

    if (fd >= 0) {
        shutdown(fd, SHUT_RDWR);
        close(fd);
    }
}

static int dial_server(void *context, char problem[SESSION_PROBLEM_SIZE])
{
    int fd = connect_to("server");

    (void)context, (void)problem;
    cut_connection();
    the_server()->connection = dup(fd);
    return fd;
}

/* A thread that was reconnecting outlives the device, and the server may still be changing the
 * export. So a descriptor that either leaks shows as libFuzzer's timeout in here. */
static void await_descriptors(size_t own)
{
    const struct child *server = the_server();

    while (world_count_descriptors(getpid()) > own ||
           world_count_descriptors(server->pid) > server->idle_descriptors) {
        cut_connection();
        usleep(100);
    }
    REQUIRE_ZERO(waitpid(server->pid, NULL, WNOHANG));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    char own_path[PATH_MAX];

    (void)argc;
    FUZZ_REQUIRE(realpath((*argv)[0], own_path));
    world_create();
    close(open_directory("run"));
    close(open_directory("export"));
    start_server(own_path);
    world_protect(".");
    return 0;
}

static struct device_settings settings_for(uint8_t choice)
{
    static const enum cache_mode caches[] = {CACHE_AUTO, CACHE_NONE, CACHE_LOOSE, CACHE_FAST};
    const char *problem;
    /* The limits are low enough for a short input to reach. */
    struct device_settings settings = {
        .session = {.dial = dial_server, .aname = "", .plain = choice & PLAIN_SERVER},
        .source = "the server",
        .server_is_private = !(choice & REMOTE_SERVER),
        .reconnect_timeout = 60 * SECOND,
        .tag = "fuzz",
        .cache = caches[choice & CACHE_MASK],
        .read_only = choice & READ_ONLY,
        .xattrs = !(choice & NO_XATTRS),
        .posix_acl = choice & POSIX_ACL,
        .posix_locks = !(choice & NO_LOCKS),
        .flocks = !(choice & NO_LOCKS),
        .max_inodes = 12,
        .max_open_files = 6,
    };

    REQUIRE_ZERO(
        address_parse(&settings.session.address, "unix:server", ADDRESS_TO_DIAL, &problem));
    return settings;
}

static void *run_device(void *context)
{
    struct run *run = context;

    device_run(run->device, run->listener);
    device_close(run->device);
    return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    size_t descriptors = world_count_descriptors(getpid());
    struct device_settings settings = settings_for(data[0]);
    int export = open_directory("export");
    pthread_t thread;

    world_empty(export);
    world_furnish(export);
    struct run run = {device_open(&settings), listen_on("device")};
    FUZZ_REQUIRE(run.device);
    int vmm = connect_to("device");
    REQUIRE_ZERO(pthread_create(&thread, NULL, run_device, &run));
    guest_play(vmm, (struct guest_host){export, cut_connection}, data + 1, size - 1);
    close(vmm);
    REQUIRE_ZERO(pthread_join(thread, NULL));

    close(export);
    await_descriptors(descriptors);
    world_check_protected();
    return 0;
}
