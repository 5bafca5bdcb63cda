/* ninepin-notify: the replay agent for a guest of ninepin-virtiofsd.
 *
 * A child waits for commands in an ioctl, which on virtio-fs no signal can end. So the parent holds
 * the directory that the token is tied to. However it dies, the daemon then frees the child. */
#include "client/notify/mount_root.h"
#include "client/notify/replayer.h"
#include "common/base.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static const char help[] =
    "Usage: ninepin-notify MOUNTPOINT\n"
    "Raise inotify events for the host's changes to a directory of ninepin-virtiofsd.\n"
    "Run it as root in the guest. It ends when the directory is unmounted.\n"
    "\n"
    "  -h, --help     show this help\n"
    "      --version  show the version\n"
    "\n"
    "Examples:\n"
    "  ninepin-notify /mnt/src &\n"
    "  systemctl enable --now \"ninepin-notify@$(systemd-escape --path /mnt/src)\"\n";

static const char *take_arguments(int argc, char *argv[])
{
    static const struct option flags[] = {
        {"help", no_argument, NULL, 'h'}, {"version", no_argument, NULL, 'V'}, {0}};
    int flag = getopt_long(argc, argv, "h", flags, NULL);

    if (flag == 'h' || flag == 'V') {
        fputs(flag == 'h' ? help : "ninepin-notify " PACKAGE_VERSION "\n", stdout);
        exit(EXIT_SUCCESS);
    }
    if (flag != -1 || argc - optind != 1)
        errx(EXIT_USAGE, "usage: ninepin-notify MOUNTPOINT; see --help");
    return argv[optind];
}

static const char *explain_refusal(int error)
{
    switch (error) {
    case ENOTTY:
    case ENOSYS:
        return "it is not served by a ninepin-virtiofsd that has events; ninepin-mount needs no "
               "agent";
    case EINVAL:
        return "it is not the top of the shared directory; name the mount point";
    case EPERM:
        return "the daemon does not recognise us; run this as root, outside any user namespace";
    case EBUSY:
        return "another ninepin-notify is running for it";
    case EOPNOTSUPP:
        return "the daemon hears of no changes, because of --cache always or an older server";
    default:
        return strerror(error);
    }
}

/* In this group a process can look up no path on any share, and the guest's root may be one. */
static void join_replay_group(void)
{
    if (setegid(REPLAY_GID) != 0)
        err(EXIT_FAILURE, "cannot join group %u, which takes root", REPLAY_GID);
}

static int open_again(int directory)
{
    int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY);

    if (fd < 0)
        err(EXIT_FAILURE, "cannot open the mount again");
    return fd;
}

/* Returns the directory that the token is tied to. */
static int attach(const char *mountpoint, int root, uint64_t *token)
{
    join_replay_group();
    int held = open_again(root);
    if (ioctl(held, REPLAY_ATTACH, token) != 0)
        errx(EXIT_FAILURE, "cannot raise events in %s: %s", mountpoint, explain_refusal(errno));
    if (setegid(getgid()) != 0)
        err(EXIT_FAILURE, "cannot leave group %u", REPLAY_GID);
    return held;
}

/* The child. ECANCELED says that the parent has gone. */
static _Noreturn void replay(int root, uint64_t token)
{
    struct replayer replayer;
    int status = 1;

    if (replayer_init(&replayer, token) != 0)
        err(EXIT_FAILURE, "cannot open /proc/self/fd");
    join_replay_group();
    replayer.root = root;
    while (status >= 0)
        status = replayer_step(&replayer, status == 0);
    if (status != -ECANCELED)
        errx(EXIT_FAILURE, "the daemon no longer answers: %s", strerror(-status));
    exit(EXIT_SUCCESS);
}

/* 0 if there is no such file. */
static dev_t device_of(int directory, const char *path)
{
    struct statx status;

    if (statx(directory, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) != 0)
        return 0;
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

/* Returns the exit status, when the child has ended or the mount has gone. */
static int supervise(const char *mountpoint, int root, int mount_table, pid_t child)
{
    struct pollfd watched[] = {{pidfd_open(child, 0), POLLIN, 0}, {mount_table, POLLPRI, 0}};

    if (watched[0].fd < 0)
        err(EXIT_FAILURE, "cannot watch the child");
    while (device_of(AT_FDCWD, mountpoint) == device_of(root, "")) {
        if (poll(watched, ARRAY_LENGTH(watched), -1) < 0 && errno != EINTR)
            err(EXIT_FAILURE, "cannot wait");
        if (watched[0].revents)
            return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}

int main(int argc, char *argv[])
{
    const char *given = take_arguments(argc, argv);
    struct mount_root root = MOUNT_ROOT_CLOSED;
    char mountpoint[PATH_MAX];
    uint64_t token;

    if (!realpath(given, mountpoint))
        err(EXIT_FAILURE, "cannot use %s", given);
    /* A working directory inside the mount would keep it busy. */
    if (chdir("/") != 0)
        err(EXIT_FAILURE, "cannot leave the working directory");
    int mount_table = mount_root_watch_table();
    if (mount_table < 0)
        err(EXIT_FAILURE, "cannot open /proc/self/mountinfo");
    int error = mount_root_open(&root, mountpoint);
    if (error)
        errx(EXIT_FAILURE, "cannot open %s: %s", given, strerror(-error));
    int held = attach(given, root.fd, &token);
    if (root.tree < 0)
        warnx("cannot copy the mount, so umount will fail until this has been stopped");
    pid_t child = fork();
    if (child < 0)
        err(EXIT_FAILURE, "cannot fork");
    if (child == 0) {
        close(held);
        replay(root.fd, token);
    }
    warnx("raising events in %s", mountpoint);
    return supervise(mountpoint, root.fd, mount_table, child);
}
