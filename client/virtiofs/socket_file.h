/* The unix socket of --socket-path, and its name in the file system. For one thread. */
#pragma once

#include <sys/types.h>

struct socket_file {
    const char *path; /* borrowed; NULL while there is no file */
    int fd;           /* an O_PATH descriptor, which keeps the inode's number from being reused */
};

/* Makes a listening socket at `path`, which only this user and `group`, unless that is -1, may
 * connect to. The name appears once connecting works, and replaces a socket that nobody listens
 * on. Returns the listener or a negative errno. */
int socket_file_create(struct socket_file *file, const char *path, gid_t group);
/* A static phrase that says what to do about that error. */
const char *socket_file_advice(int error);

/* Removes the name, unless there is none or it has become another file's. */
void socket_file_remove(struct socket_file *file);
