/* What a daemon and its replay agent say to each other, by ioctl(2) on the mount's root directory.
 * ninepin-notify(8) has the specification. A guest's agent may be of another release than the
 * daemon, so a change here needs new ioctl numbers. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

/* The group that a guest's agent runs in. The daemon lets this group open or change no file on
 * the server, whatever else it knows or has forgotten about the agent. */
#define REPLAY_GID UINT32_C(4294967209)

enum replay_action {
    REPLAY_IDLE,
    REPLAY_CHANGE,     /* `steps`, on the name */
    REPLAY_DELETE,     /* unlink(2) or rmdir(2) */
    REPLAY_MOVE,       /* rename(2), to the second directory and name */
    REPLAY_REVALIDATE, /* have the kernel ask again about the name, and both directories' paths */
};

/* They are taken in this order. */
enum replay_step {
    REPLAY_CREATE = 0x1,
    REPLAY_MODIFY = 0x2,
    REPLAY_ATTRIB = 0x4,
    REPLAY_CLOSE_WRITE = 0x8,
};

enum replay_flag {
    REPLAY_IS_DIRECTORY = 0x1,   /* the name is a directory's */
    REPLAY_SAME_DIRECTORY = 0x2, /* the first directory is that of the last command */
    REPLAY_MAY_WAIT = 0x4,       /* from the agent: it would rather block than get REPLAY_IDLE */
};

enum {
    /* For an agent on the daemon's own machine, `flags` may have 1 + the daemon's CPU up here. */
    REPLAY_CPU_SHIFT = 16,
};

enum replay_string {
    REPLAY_DIRECTORY,
    REPLAY_NAME, /* "." for the directory itself */
    REPLAY_NEW_DIRECTORY,
    REPLAY_NEW_NAME,
    REPLAY_STRINGS,
};

/* The agent sends back the last command, with its result, and gets the next. */
struct replay_command {
    uint64_t token;  /* which proves that the caller is the agent */
    uint32_t action; /* enum replay_action */
    uint32_t steps;  /* enum replay_step; the agent clears those that it has taken */
    uint32_t flags;  /* enum replay_flag */
    uint32_t error;  /* an errno, or 0. EIDRM: some watchers may have missed IN_CLOSE_WRITE */
    char text[4072]; /* REPLAY_STRINGS terminated strings; directories are relative to the root */
};

/* For a guest. Gives the token, which is good until that open directory is closed. */
#define REPLAY_ATTACH _IOR('9', 1, uint64_t)
#define REPLAY_NEXT _IOWR('9', 2, struct replay_command)
