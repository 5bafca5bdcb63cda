/* --map-owners: owner, mode and device number kept in the user.virtfs.* attributes of QEMU's
 * mapped-xattr model, as little-endian integers. ninepin-security(7) describes the format.
 *
 * Work only. A file is the one of `fd` if `name` is empty, else that entry of it. Descriptors and
 * names are borrowed. */
#pragma once

#include "common/id_map.h"

#include <sys/types.h>

struct owner_xattr {
    uint32_t uid, gid, mode;
    uint64_t rdev;
};

/* Replaces each field of `owner`, which holds the real values, by the recorded one, if any. */
void owner_xattr_read(int fd, const char *name, struct owner_xattr *owner);
mode_t owner_xattr_mode(int fd, const char *name, mode_t real_mode);

/* The permissions for the real file. Its owner can always read and write it, which user.*
 * attributes require. Other users of the host cannot write, and there are no setuid bits. */
mode_t owner_xattr_real_permissions(mode_t mode);

/* Records the owner of a new file, with the group of `directory` if that is setgid. `maps`,
 * which may be NULL, apply to that group if it is not a recorded one. */
int owner_xattr_create(int directory, int fd, const char *name, struct owner_xattr owner,
                       const struct id_maps *maps);
/* An id of -1 stays as it is. */
int owner_xattr_chown(int fd, uint32_t uid, uint32_t gid);
int owner_xattr_chmod(int fd, mode_t mode);
/* Clears the recorded setuid and setgid bits, as a write by an ordinary user would. */
int owner_xattr_clear_setid(int fd);

/* The host's name for a client's extended attribute, or NULL if the name is reserved for this
 * format. */
const char *owner_xattr_host_name(const char *name);
/* Turns the host's list of names into the client's, in place. Returns the new length. */
size_t owner_xattr_filter_names(char *names, size_t length);
