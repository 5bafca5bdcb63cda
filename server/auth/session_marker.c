#include "server/auth/session_marker.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    EXIT_TIMEOUT_MILLISECONDS = 3000,
};

static uint64_t rotate(uint64_t value, unsigned bits)
{
    return value << bits | value >> (64 - bits);
}

static void sip_rounds(uint64_t v[4], int count)
{
    for (int i = 0; i < count; i++) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotate(v[1], 13) ^ v[0];
        v[3] = rotate(v[3], 16) ^ v[2];
        v[0] = rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotate(v[1], 17) ^ v[2];
        v[3] = rotate(v[3], 21) ^ v[0];
        v[2] = rotate(v[2], 32);
    }
}

/* SipHash-2-4 of the empty message, with the secret as its key. */
static uint64_t hash_secret(const uint8_t secret[P9_SECRET_SIZE])
{
    uint64_t key[2];

    memcpy(key, secret, sizeof key);
    uint64_t v[] = {le64toh(key[0]) ^ 0x736f6d6570736575, le64toh(key[1]) ^ 0x646f72616e646f6d,
                    le64toh(key[0]) ^ 0x6c7967656e657261, le64toh(key[1]) ^ 0x7465646279746573};
    sip_rounds(v, 2);
    v[2] ^= 0xff;
    sip_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

uint64_t session_marker_byte(const uint8_t secret[P9_SECRET_SIZE])
{
    return SESSION_MARKER_FIRST_BYTE + hash_secret(secret) % (SESSION_MARKER_FIRST_BYTE / 2);
}

int session_marker_set(int directory, struct session_marker marker)
{
    struct flock lock = {
        .l_type = F_RDLCK, .l_start = (off_t)marker.byte, .l_len = (off_t)marker.pid + 1};

    return fcntl(directory, F_OFD_SETLK, &lock) == 0 ? 0 : -errno;
}

int session_marker_find(int directory, struct session_marker *marker)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)marker->byte, .l_len = 1};

    if (fcntl(directory, F_OFD_GETLK, &lock) != 0)
        return -errno;
    if (lock.l_type == F_UNLCK)
        return 0;
    /* A program on the host has a wider lock, which would hide the marker. */
    if (lock.l_start != (off_t)marker->byte || lock.l_len < 1 || lock.l_len > INT32_MAX)
        return -ENOLCK;
    marker->pid = (pid_t)(lock.l_len - 1);
    return -EBUSY;
}

static bool has_line_with(const char *path, const char *start, const char *rest)
{
    FILE *file = fopen(path, "re");
    char line[256];
    bool found = false;

    if (!file)
        return false;
    while (fgets(line, sizeof line, file)) {
        found = strncmp(line, start, strlen(start)) == 0 && strstr(line, rest);
        if (found)
            break;
    }
    fclose(file);
    return found;
}

/* The pid may be of another pid namespace, and anyone who can read the directory can forge a
 * marker. Each file in /proc/PID/fdinfo lists the locks of that descriptor, with first and last
 * byte. */
static bool holds_marker(struct session_marker marker)
{
    char pattern[64];
    char range[64];
    glob_t descriptors = {0};
    bool found = false;

    snprintf(pattern, sizeof pattern, "/proc/%d/fdinfo/*", marker.pid);
    snprintf(range, sizeof range, " %" PRIu64 " %" PRIu64 "\n", marker.byte,
             marker.byte + (uint64_t)marker.pid);
    if (glob(pattern, GLOB_NOSORT, NULL, &descriptors) == 0) {
        for (size_t i = 0; !found && i < descriptors.gl_pathc; i++)
            found = has_line_with(descriptors.gl_pathv[i], "lock:", range);
    }
    globfree(&descriptors);
    return found;
}

int session_marker_kill_holder(struct session_marker marker)
{
    /* With a pidfd, the process that gets the signal is the one that was checked. */
    struct pollfd process = {.fd = (int)syscall(SYS_pidfd_open, marker.pid, 0), .events = POLLIN};
    int error = 0;

    if (process.fd < 0)
        return -errno;
    if (!holds_marker(marker))
        error = -ESRCH;
    else if (syscall(SYS_pidfd_send_signal, process.fd, SIGKILL, NULL, 0) != 0)
        error = -errno;
    else if (poll(&process, 1, EXIT_TIMEOUT_MILLISECONDS) != 1)
        error = -ETIMEDOUT;
    close(process.fd);
    return error;
}
