#include "client/cli/kmount.h"

#include "client/cli/base/remote.h"
#include "client/rpc/session.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

/* The kernel takes the last value of each option, so the user's follow these. */
#define DEFAULTS "version=9p2000.L,msize=1048576,access=client,uname=root,cache=mmap,locktimeout=1"

enum {
    DATA_SIZE = 4096, /* the kernel cuts what is longer than a page */
    TRANSPORT_SIZE = 64,
};

struct mount_request {
    unsigned long flags;
    char data[DATA_SIZE - TRANSPORT_SIZE];
};

/* Applies one of the options that mount(8) turns into flags. Returns whether `word` is one. */
static bool apply_flag(unsigned long *flags, const char *word)
{
    static const struct {
        const char *on, *off;
        unsigned long flag;
    } words[] = {
        {"ro", "rw", MS_RDONLY},
        {"nosuid", "suid", MS_NOSUID},
        {"nodev", "dev", MS_NODEV},
        {"noexec", "exec", MS_NOEXEC},
        {"sync", "async", MS_SYNCHRONOUS},
        {"noatime", "atime", MS_NOATIME},
        {"relatime", "norelatime", MS_RELATIME},
        {"defaults", "", 0},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        if (strcmp(word, words[i].on) == 0)
            *flags |= words[i].flag;
        else if (strcmp(word, words[i].off) == 0)
            *flags &= ~words[i].flag;
        else
            continue;
        return true;
    }
    return false;
}

static bool has_key(const char *option, const char *const *keys)
{
    size_t length = strcspn(option, "=");

    for (; *keys; keys++) {
        if (strlen(*keys) == length && strncmp(option, *keys, length) == 0)
            return true;
    }
    return false;
}

static bool append(struct mount_request *request, const char *key, const char *value)
{
    size_t used = strlen(request->data);
    size_t room = sizeof request->data - used;

    if ((size_t)snprintf(request->data + used, room, ",%s%s", key, value) < room)
        return true;
    log_line("the mount options are longer than the kernel's limit of %d bytes", DATA_SIZE);
    return false;
}

static bool add_option(struct mount_request *request, const char *option)
{
    static const char *const ours[] = {"trans", "rfdno", "wfdno", "port", "privport", NULL};
    static const char *const known[] = {
        "access",   "aname",   "cache",    "cachetag",    "debug",   "dfltgid",    "dfltuid",
        "directio", "fscache", "ignoreqv", "locktimeout", "loose",   "mmap",       "msize",
        "nodevmap", "noxattr", "posixacl", "uname",       "version", "negtimeout", NULL};

    if (!*option)
        return true;
    if (apply_flag(&request->flags, option))
        return true;
    if (has_key(option, ours)) {
        log_line("option %s does not apply: the address says how to connect", option);
        return false;
    }
    /* Pass it on, since a later kernel may know it. But warn, since the kernel silently ignores a
     * misspelled option. */
    if (!has_key(option, known))
        log_line("warning: unknown option %s, which the kernel may ignore", option);
    return append(request, "", option);
}

static bool build_request(struct mount_request *request, const struct arguments *arguments)
{
    const char *aname = arguments->session.aname;

    *request = (struct mount_request){.data = DEFAULTS};
    if (strchr(aname, ',')) {
        log_line("the kernel cannot take an export with a comma; serve it as NAME=DIR");
        return false;
    }
    if (*aname) {
        if (!append(request, "aname=", aname))
            return false;
    }
    for (char **list = arguments->mount_options; *list; list++) {
        for (char *rest = *list; rest;) {
            char *option = strsep(&rest, ",");
            if (!add_option(request, option + strspn(option, " \t")))
                return false;
        }
    }
    return true;
}

/* Exchanges Tversion before the kernel gets the socket. The kernel would wait for ever on a peer
 * that does not answer, and gives only an errno for one that is not 9P. Its own Tversion later
 * resets the session. */
static int check_server(const struct arguments *arguments, int fd)
{
    struct session_options options = {.address = arguments->session.address, .plain = true};
    struct remote remote;

    options.address.kind = ADDRESS_FD;
    options.address.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    options.rpc.trace = arguments->session.rpc.trace;
    int error = remote_open(&remote, &options, arguments->timeout);
    remote_close(&remote);
    return error;
}

static const char *advice(int error)
{
    switch (error) {
    case ENODEV:
        return "; this kernel has no 9P client: modprobe 9p, or use ninepin-mount";
    case EINVAL:
        return "; check the options and that the module 9pnet_fd is there; dmesg may say more";
    case ENOENT:
        return "; the server has no such export: name one with --aname";
    case EPERM:
    case EACCES:
        return "; either this process may not mount, or the server refused and its log says why";
    default:
        return "";
    }
}

static bool check_mount_point(const char *path)
{
    int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0) {
        log_line("cannot mount on %s: %s%s", path, strerror(errno),
                 errno == ENOENT ? "; make the directory first" : "");
        return false;
    }
    close(fd);
    if (geteuid() != 0)
        log_line("only root can mount with the kernel's client; use sudo, or ninepin-mount");
    return geteuid() == 0;
}

int command_kmount(const struct arguments *arguments)
{
    const struct address *address = &arguments->session.address;
    const char *mount_point = arguments->operands[0];
    struct mount_request request;
    struct ssh_login login;
    char data[DATA_SIZE];
    char problem[SESSION_PROBLEM_SIZE];

    if (!build_request(&request, arguments))
        return EXIT_USAGE;
    if (!check_mount_point(mount_point))
        return EXIT_FAILURE;
    int fd = session_dial(&arguments->session, &login, problem);
    if (fd < 0) {
        log_line("cannot connect to %s: %s", address->text, problem);
        return EXIT_FAILURE;
    }
    snprintf(data, sizeof data, "trans=fd,rfdno=%d,wfdno=%d,%s", fd, fd, request.data);
    /* A command such as ssh may be waiting for a password. */
    int error = address->kind == ADDRESS_EXEC ? 0 : check_server(arguments, fd);
    if (!error) {
        error = mount(address->text, mount_point, "9p", request.flags, data) == 0 ? 0 : errno;
        if (error)
            log_line("cannot mount %s on %s: %s%s", address->text, mount_point, strerror(error),
                     advice(error));
    }
    close(fd);
    if (login.log_fd >= 0)
        close(login.log_fd);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
