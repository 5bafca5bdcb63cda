#include "server/ops/attribute.h"

#include "proto/convert.h"
#include "server/fs/owner_xattr.h"
#include "server/session/step.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

static int getattr_prepare(struct request *request)
{
    struct step *step = &request->step;

    if (step->attribute_options.mapped && S_ISLNK(step->main.node->type))
        step_set_node(&step->other, step->main.node->parent);
    return NEXT_WORK;
}

static int getattr_work(struct request *request)
{
    const struct step *step = &request->step;

    return attributes_of_file(&step->attribute_options, step->main.node->fd, &step->main.node->id,
                              step->other.node ? step->other.node->fd : -1,
                              &request->out.attributes);
}

const struct operation op_getattr = {.prepare = getattr_prepare, .work = getattr_work};

static int setattr_prepare(struct request *request)
{
    struct p9_tsetattr *in = &request->in.setattr;
    struct identity *identity = &request->step.identity;

    if (((in->valid & P9_SETATTR_ATIME_SET) && in->atime.nanoseconds >= SECOND) ||
        ((in->valid & P9_SETATTR_MTIME_SET) && in->mtime.nanoseconds >= SECOND) ||
        ((in->valid & P9_SETATTR_SIZE) && in->size > INT64_MAX))
        return -EINVAL;
    /* Truncating sets mtime by itself, and unlike setting it, needs no ownership. */
    if ((in->valid & (P9_SETATTR_SIZE | P9_SETATTR_MTIME_SET)) == P9_SETATTR_SIZE)
        in->valid &= ~(uint32_t)P9_SETATTR_MTIME;
    /* 9P carries no supplementary groups, so the new group counts as one of the user's, as far as
     * the peer may choose it. */
    if (in->valid & P9_SETATTR_GID)
        identity_choose_group(identity, in->gid);
    identity->writes_data = (in->valid & (P9_SETATTR_SIZE | P9_SETATTR_MODE)) == P9_SETATTR_SIZE;
    return NEXT_WORK;
}

static int set_owner(const struct step *step, const struct p9_tsetattr *in)
{
    uid_t uid = in->valid & P9_SETATTR_UID ? in->uid : (uid_t)-1;
    gid_t gid = in->valid & P9_SETATTR_GID ? in->gid : (gid_t)-1;

    if (step->attribute_options.mapped)
        return owner_xattr_chown(step->main.node->fd, uid, gid);
    uid_t host_uid = identity_host_uid(step->identity.maps, uid);
    gid_t host_gid = identity_host_gid(step->identity.maps, gid);
    /* As in a user namespace, nothing can be given to an unmapped id. */
    if ((uid != ID_NONE && host_uid == ID_NONE) || (gid != ID_NONE && host_gid == ID_NONE))
        return -EINVAL;
    return fchownat(step->main.node->fd, "", host_uid, host_gid, AT_EMPTY_PATH) == 0 ? 0 : -errno;
}

/* Before a write to a setuid file, Linux's client sends a Tsetattr that clears those bits, as the
 * writer, who need not be the owner. Refusing that would fail the write, which clears them on the
 * host anyway. */
static bool only_clears_setid(int fd, mode_t mode)
{
    struct stat now;

    if (fstat(fd, &now) != 0)
        return false;
    return S_ISREG(now.st_mode) && mode != (now.st_mode & ALLPERMS) &&
           (mode | (now.st_mode & (S_ISUID | S_ISGID))) == (now.st_mode & ALLPERMS) &&
           faccessat(fd, "", W_OK, AT_EMPTY_PATH | AT_EACCESS) == 0;
}

static int set_mode(const struct step *step, mode_t mode)
{
    const struct node *node = step->main.node;

    if (S_ISLNK(node->type))
        return -EOPNOTSUPP;
    if (step->attribute_options.mapped)
        return owner_xattr_chmod(node->fd, mode);
    int error = chmod(hostfs_path(node->fd, "").text, mode) == 0 ? 0 : -errno;
    return error == -EPERM && only_clears_setid(node->fd, mode) ? 0 : error;
}

static int set_size(const struct step *step, off_t size)
{
    const struct node *node = step->main.node;

    if (!S_ISREG(node->type))
        return S_ISDIR(node->type) ? -EISDIR : -EINVAL;
    /* An open file may be truncated whatever its mode has become. */
    int result = step->file && file_is_writable(step->file)
                     ? ftruncate(step->file->fd, size)
                     : truncate(hostfs_path(node->fd, "").text, size);
    if (result != 0)
        return -errno;
    return step->attribute_options.mapped && step->identity.mapped_uid != 0
               ? owner_xattr_clear_setid(node->fd)
               : 0;
}

static struct timespec choose_time(bool changes, bool is_given, struct p9_time time)
{
    if (changes && is_given)
        return p9_time_to_host(time);
    return (struct timespec){.tv_nsec = changes ? UTIME_NOW : UTIME_OMIT};
}

static int set_times(const struct step *step, const struct p9_tsetattr *in)
{
    const struct timespec times[] = {
        choose_time(in->valid & P9_SETATTR_ATIME, in->valid & P9_SETATTR_ATIME_SET, in->atime),
        choose_time(in->valid & P9_SETATTR_MTIME, in->valid & P9_SETATTR_MTIME_SET, in->mtime),
    };

    return utimensat(step->main.node->fd, "", times, AT_EMPTY_PATH) == 0 ? 0 : -errno;
}

static int setattr_work(struct request *request)
{
    const struct p9_tsetattr *in = &request->in.setattr;
    const struct step *step = &request->step;
    int error = 0;

    /* chown(-1, -1) arrives as a change of ctime alone. */
    if ((in->valid & (P9_SETATTR_UID | P9_SETATTR_GID)) || in->valid == P9_SETATTR_CTIME)
        error = set_owner(step, in);
    if (!error && (in->valid & P9_SETATTR_MODE))
        error = set_mode(step, in->mode & ALLPERMS);
    if (!error && (in->valid & P9_SETATTR_SIZE))
        error = set_size(step, (off_t)in->size);
    if (!error && (in->valid & (P9_SETATTR_ATIME | P9_SETATTR_MTIME)))
        error = set_times(step, in);
    return error;
}

const struct operation op_setattr = {
    .flags = MODIFIES, .prepare = setattr_prepare, .work = setattr_work};

_Static_assert(R_OK == 4 && W_OK == 2 && X_OK == 1, "the wire has the values of Linux");

/* As on a read-only mount, special files stay writable: their data is not the file system's. */
static bool access_modifies(const struct request *request)
{
    mode_t type = request->step.fid->node->type;

    return request->in.access_mode & W_OK && (S_ISREG(type) || S_ISDIR(type) || S_ISLNK(type));
}

static int access_work(struct request *request)
{
    int mode = (int)request->in.access_mode;

    return faccessat(request->step.main.node->fd, "", mode, AT_EMPTY_PATH | AT_EACCESS) == 0
               ? 0
               : -errno;
}

const struct operation op_access = {
    .feature = P9_FEATURE_ACCESS, .modifies = access_modifies, .work = access_work};

static int readlink_prepare(struct request *request)
{
    step_set_reply_room(request, PATH_MAX);
    return S_ISLNK(request->step.main.node->type) ? NEXT_WORK : -EINVAL;
}

/* QEMU keeps a link's target as the contents of a regular file. */
static ssize_t read_mapped_link(const struct request *request, char *target)
{
    int fd = hostfs_reopen(request->session->server->proc, request->step.main.node->fd, O_RDONLY);

    if (fd < 0)
        return fd;
    ssize_t length = read(fd, target, request->step.room);
    if (length < 0)
        length = -errno;
    close(fd);
    return length;
}

static int readlink_work(struct request *request)
{
    const struct step *step = &request->step;
    char *target = (char *)step->buffer->data;
    ssize_t length = readlinkat(step->main.node->fd, "", target, step->room);

    if (length < 0)
        length = step->attribute_options.mapped && errno == ENOENT
                     ? read_mapped_link(request, target)
                     : -errno;
    if (length < 0)
        return (int)length;
    request->out.target = (struct p9_string){target, (uint16_t)length};
    return length < step->room ? 0 : -ENAMETOOLONG;
}

const struct operation op_readlink = {.prepare = readlink_prepare, .work = readlink_work};

static int statfs_work(struct request *request)
{
    struct statfs host;

    if (fstatfs(request->step.main.node->fd, &host) != 0)
        return -errno;
    request->out.statfs = (struct p9_rstatfs){
        /* Linux's client passes the type on to programs, which tell by it that files are remote. */
        .type = request->step.features & P9_FEATURE_FFLUSH ? (uint32_t)host.f_type : V9FS_MAGIC,
        .bsize = (uint32_t)host.f_frsize,
        .blocks = host.f_blocks,
        .bfree = host.f_bfree,
        .bavail = host.f_bavail,
        .files = host.f_files,
        .ffree = host.f_ffree,
        .namelen = (uint32_t)MIN(host.f_namelen, P9_NAME_MAX),
    };
    memcpy(&request->out.statfs.fsid, &host.f_fsid, sizeof request->out.statfs.fsid);
    return 0;
}

const struct operation op_statfs = {.work = statfs_work};
