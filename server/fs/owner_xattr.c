#include "server/fs/owner_xattr.h"

#include "common/base.h"
#include "server/fs/hostfs.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/xattr.h>

#define PREFIX "user.virtfs."
#define PREFIX_LENGTH (sizeof PREFIX - 1)

/* A real ACL would change the real mode, so QEMU keeps these under the prefix too. */
static const char *const acl_names[] = {PREFIX "system.posix_acl_access",
                                        PREFIX "system.posix_acl_default"};

static uint64_t get(int fd, const char *name, const char *key, size_t size, uint64_t otherwise)
{
    struct hostfs_path path = hostfs_path(fd, name);
    uint64_t little = 0;
    ssize_t length = (*name ? lgetxattr : getxattr)(path.text, key, &little, size);

    return length == (ssize_t)size ? le64toh(little) : otherwise;
}

static int set(int fd, const char *name, const char *key, size_t size, uint64_t value)
{
    struct hostfs_path path = hostfs_path(fd, name);
    uint64_t little = htole64(value);
    int result = *name ? lsetxattr(path.text, key, &little, size, 0)
                       : setxattr(path.text, key, &little, size, 0);

    return result == 0 ? 0 : -errno;
}

mode_t owner_xattr_mode(int fd, const char *name, mode_t real_mode)
{
    if (!S_ISREG(real_mode) && !S_ISDIR(real_mode))
        return real_mode;
    mode_t mode = (mode_t)get(fd, name, PREFIX "mode", 4, real_mode);
    /* A regular file may stand for anything but a directory. */
    bool keeps_type = S_ISDIR(real_mode) || S_ISDIR(mode) || !(mode & S_IFMT);
    return (mode & ALLPERMS) | ((keeps_type ? real_mode : mode) & S_IFMT);
}

void owner_xattr_read(int fd, const char *name, struct owner_xattr *owner)
{
    owner->uid = (uint32_t)get(fd, name, PREFIX "uid", 4, owner->uid);
    owner->gid = (uint32_t)get(fd, name, PREFIX "gid", 4, owner->gid);
    owner->mode = owner_xattr_mode(fd, name, owner->mode);
    if (S_ISCHR(owner->mode) || S_ISBLK(owner->mode))
        owner->rdev = get(fd, name, PREFIX "rdev", 8, owner->rdev);
}

mode_t owner_xattr_real_permissions(mode_t mode)
{
    return (mode & 0755) | (S_ISDIR(mode) ? 0700 : 0600);
}

static int read_own(int fd, struct owner_xattr *owner, mode_t *real_mode)
{
    struct stat status;

    if (fstat(fd, &status) != 0)
        return -errno;
    *real_mode = status.st_mode;
    *owner = (struct owner_xattr){status.st_uid, status.st_gid, status.st_mode, status.st_rdev};
    owner_xattr_read(fd, "", owner);
    return 0;
}

static int set_ids(int fd, const char *name, uint32_t uid, uint32_t gid)
{
    int error = uid == UINT32_MAX ? 0 : set(fd, name, PREFIX "uid", 4, uid);

    return error || gid == UINT32_MAX ? error : set(fd, name, PREFIX "gid", 4, gid);
}

int owner_xattr_create(int directory, int fd, const char *name, struct owner_xattr owner,
                       const struct id_maps *maps)
{
    struct owner_xattr parent = {0};
    mode_t real_mode;
    int error = read_own(directory, &parent, &real_mode);

    if (parent.mode & S_ISGID) {
        uint32_t real_gid = maps ? id_map_to_client(&maps->gids, parent.gid) : parent.gid;
        owner.gid = (uint32_t)get(directory, "", PREFIX "gid", 4, real_gid);
        owner.mode |= S_ISDIR(owner.mode) ? S_ISGID : 0;
    }
    if (!error && (S_ISCHR(owner.mode) || S_ISBLK(owner.mode)))
        error = set(fd, name, PREFIX "rdev", 8, owner.rdev);
    if (!error)
        error = set(fd, name, PREFIX "mode", 4, owner.mode);
    return error ? error : set_ids(fd, name, owner.uid, owner.gid);
}

/* Also gives the real file the permissions of owner_xattr_real_permissions, which one that the host
 * made may lack. */
static int record_mode(int fd, mode_t mode, mode_t real_mode)
{
    mode_t permissions = owner_xattr_real_permissions(mode);

    if ((real_mode & ALLPERMS) != permissions && chmod(hostfs_path(fd, "").text, permissions) != 0)
        return -errno;
    return set(fd, "", PREFIX "mode", 4, mode);
}

static mode_t without_setid(mode_t mode)
{
    if (S_ISDIR(mode))
        return mode;
    return mode & ~(mode_t)(mode & S_IXGRP ? S_ISUID | S_ISGID : S_ISUID);
}

int owner_xattr_chown(int fd, uint32_t uid, uint32_t gid)
{
    struct owner_xattr owner = {0};
    mode_t real_mode = 0;
    int error = read_own(fd, &owner, &real_mode);

    if (error || S_ISLNK(real_mode))
        return error;
    if (!(real_mode & S_IWUSR) || without_setid(owner.mode) != owner.mode)
        error = record_mode(fd, without_setid(owner.mode), real_mode);
    return error ? error : set_ids(fd, "", uid, gid);
}

int owner_xattr_chmod(int fd, mode_t mode)
{
    struct owner_xattr owner = {0};
    mode_t real_mode = 0;
    int error = read_own(fd, &owner, &real_mode);

    return error ? error : record_mode(fd, (owner.mode & S_IFMT) | mode, real_mode);
}

int owner_xattr_clear_setid(int fd)
{
    mode_t mode = owner_xattr_mode(fd, "", S_IFREG);

    return without_setid(mode) == mode ? 0 : set(fd, "", PREFIX "mode", 4, without_setid(mode));
}

const char *owner_xattr_host_name(const char *name)
{
    for (size_t i = 0; i < ARRAY_LENGTH(acl_names); i++) {
        if (strcmp(name, acl_names[i] + PREFIX_LENGTH) == 0)
            return acl_names[i];
    }
    return strncmp(name, PREFIX, PREFIX_LENGTH) == 0 ? NULL : name;
}

size_t owner_xattr_filter_names(char *names, size_t length)
{
    size_t kept = 0;

    for (size_t at = 0; at < length;) {
        const char *name = names + at;
        bool ours = strncmp(name, PREFIX, PREFIX_LENGTH) == 0;
        const char *shown = ours ? name + PREFIX_LENGTH : name;
        const char *stored = owner_xattr_host_name(shown);
        size_t size = strlen(shown) + 1;

        at += strlen(name) + 1;
        if (stored && strcmp(stored, name) == 0) {
            memmove(names + kept, shown, size);
            kept += size;
        }
    }
    return kept;
}
