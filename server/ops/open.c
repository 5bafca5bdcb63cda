#include "server/ops/open.h"

#include "proto/convert.h"
#include "server/fs/owner_xattr.h"
#include "server/ops/data.h"
#include "server/ops/name.h"
#include "server/ops/xattr.h"
#include "server/session/step.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    CREATE_ATTEMPTS = 64, /* in case somebody keeps making and removing the name */
};

static bool open_modifies(const struct request *request)
{
    return request->in.open_flags & (P9_OPEN_ACCESS_MASK | P9_OPEN_TRUNCATE);
}

static int host_flags(uint32_t wire_flags)
{
    int flags = p9_open_flags_to_host(wire_flags) & ~(O_CREAT | O_EXCL);

    /* A caching Linux client writes whole pages back through read-write fids, at their offsets. */
    return (flags & O_ACCMODE) == O_WRONLY ? flags : flags & ~O_APPEND;
}

/* Opening a FIFO could hang, and opening a device would reach the host's hardware. */
static int check_openable(mode_t type)
{
    if (S_ISREG(type) || S_ISDIR(type))
        return 0;
    return S_ISLNK(type) ? -ELOOP : -ENXIO;
}

/* Allocates the struct file, as step.state, before the work, so that nothing can fail after it. */
static int prepare_file(struct request *request, uint32_t wire_flags)
{
    struct session *session = request->session;
    struct server *server = session->server;
    int error = step_claim_fid(request);

    if (error)
        return error;
    if (session->fids.open_files + session->fids.opening >= server->limits.open_files)
        return step_refuse(request, -EMFILE, "--max-open-files");
    error = step_claim(request, RESOURCE_DESCRIPTORS, 2, -EMFILE); /* its own and its node's */
    if (error)
        return error;
    struct file *file = file_new(&server->locks, &session->lock_quota, &session->closes,
                                 &session->shard->log_limit);
    if (!file)
        return -ENOMEM;
    file->flags = host_flags(wire_flags);
    file->locks.is_writable = file_is_writable(file);
    file->locks.may_mean_flock = !session->dialect;
    file_set_node(file, request->step.main.node);
    request->step.state = file;
    session->fids.opening++;
    return NEXT_WORK;
}

static int open_finish(struct request *request, int error)
{
    struct step *step = &request->step;
    struct file *file = step->state;

    request->session->fids.opening--;
    if (error) {
        file_release(file);
        return error;
    }
    const struct node *node = step->fid->node;
    file_set_node(file, node);
    fid_open(step->fid, file, step->account);
    request->out.opened = (struct p9_ropen){.qid = step_qid(step, node)};
    return NEXT_REPLY;
}

static int reopen(struct request *request, int path_fd)
{
    struct step *step = &request->step;
    struct file *file = step->state;
    int proc = request->session->server->proc;
    uint32_t wire_flags =
        request->in.type == P9_TLOPEN ? request->in.open_flags : request->in.create.flags;
    int fd = hostfs_reopen(proc, path_fd, file->flags);

    /* An append-only file (chattr +a) needs O_APPEND, which host_flags() drops from a read-write
     * open. A client of the dialect asks for that knowing that every write will be an append. */
    if (fd == -EPERM && step->attribute_options.dialect && wire_flags & P9_OPEN_APPEND) {
        file->flags |= O_APPEND;
        fd = hostfs_reopen(proc, path_fd, file->flags);
    }
    if (fd < 0)
        return fd;
    file->fd = fd;
    return (file->flags & O_TRUNC) ? data_clear_mapped_setid(step, file) : 0;
}

static int lopen_prepare(struct request *request)
{
    int error = check_openable(request->step.main.node->type);

    request->step.identity.writes_data = request->in.open_flags & P9_OPEN_TRUNCATE;
    return error ? error : prepare_file(request, request->in.open_flags);
}

static int lopen_work(struct request *request)
{
    return reopen(request, request->step.main.node->fd);
}

const struct operation op_lopen = {
    .modifies = open_modifies, .prepare = lopen_prepare, .work = lopen_work, .finish = open_finish};

static int lcreate_prepare(struct request *request)
{
    int error = step_take_name(request->name, request->in.create.name);

    identity_choose_group(&request->step.identity, request->in.create.gid);
    return error ? error
                 : prepare_file(request, request->in.create.flags & ~(uint32_t)P9_OPEN_DIRECTORY);
}

static int create_new(struct request *request)
{
    struct step *step = &request->step;
    struct file *file = step->state;
    mode_t mode = S_IFREG | name_new_permissions(request);
    int fd = hostfs_create(step->main.node->fd, request->name, file->flags,
                           step->attribute_options.mapped ? owner_xattr_real_permissions(mode)
                                                          : mode & ALLPERMS);

    if (fd < 0)
        return fd;
    file->fd = fd;
    return name_record_owner(request, mode, 0);
}

static int open_existing(struct request *request)
{
    struct step *step = &request->step;
    int error = attributes_lookup(&step->attribute_options, step->main.node->fd,
                                  &step->main.node->id, request->name, &step->found);

    if (error)
        return error;
    step->identity.writes_data = true; /* it may truncate */
    error = S_ISDIR(step->found.type) ? -EISDIR : check_openable(step->found.type);
    if (!error)
        error = credentials_assume(step->credentials, &request->session->server->capabilities,
                                   &step->identity);
    if (!error)
        error = reopen(request, step->found.fd);
    if (error)
        close(step->found.fd);
    return error;
}

static int identify_new_file(struct request *request)
{
    struct step *step = &request->step;
    const struct file *file = step->state;
    int error = hostfs_lookup_open(request->session->server->proc, file->fd, &step->found);

    step->found.id.mount = step->main.node->id.mount;
    return error;
}

static int lcreate_work(struct request *request)
{
    struct step *step = &request->step;
    const struct file *file = step->state;

    /* The file is there already if an earlier try ran out of descriptors after making it. */
    for (int attempt = 1; file->fd < 0; attempt++) {
        int error = create_new(request);
        if (error == -EEXIST && !(request->in.create.flags & P9_OPEN_EXCLUSIVE)) {
            error = open_existing(request);
            if (error != -ENOENT || attempt == CREATE_ATTEMPTS)
                return error;
        } else if (error) {
            return error;
        }
    }
    return identify_new_file(request);
}

static int lcreate_finish(struct request *request, int error)
{
    struct step *step = &request->step;
    if (error)
        return open_finish(request, error);
    struct node *child = node_child(step->main.node, request->name, &step->found);
    if (!child)
        return open_finish(request, -ENOMEM);
    fid_move(step->fid, child);
    node_release(child);
    return open_finish(request, 0);
}

const struct operation op_lcreate = {.flags = ON_DIRECTORY | MODIFIES,
                                     .prepare = lcreate_prepare,
                                     .work = lcreate_work,
                                     .finish = lcreate_finish};

/* The file's node gets the empty name, which no walk, rename or removal can reach. */
static int tmpfile_prepare(struct request *request)
{
    request->name[0] = '\0';
    identity_choose_group(&request->step.identity, request->in.create.gid);
    return prepare_file(request, request->in.create.flags & ~(uint32_t)P9_OPEN_DIRECTORY);
}

static int create_unnamed(struct request *request)
{
    struct step *step = &request->step;
    struct file *file = step->state;
    int directory = step->main.node->fd;
    bool is_mapped = step->attribute_options.mapped;
    mode_t mode = S_IFREG | name_new_permissions(request);
    int exclusive = request->in.create.flags & P9_OPEN_EXCLUSIVE ? O_EXCL : 0;
    int fd =
        hostfs_create_unnamed(directory, file->flags | exclusive,
                              is_mapped ? owner_xattr_real_permissions(mode) : mode & ALLPERMS);

    if (fd < 0)
        return fd;
    file->fd = fd;
    struct owner_xattr owner = {step->identity.mapped_uid, step->identity.mapped_gid, mode, 0};
    return is_mapped ? owner_xattr_create(directory, fd, "", owner, step->identity.maps) : 0;
}

static int tmpfile_work(struct request *request)
{
    const struct file *file = request->step.state;
    /* As in lcreate_work, an earlier try may have got this far. */
    int error = file->fd < 0 ? create_unnamed(request) : 0;

    return error ? error : identify_new_file(request);
}

const struct operation op_tmpfile = {.flags = ON_DIRECTORY | MODIFIES,
                                     .feature = P9_FEATURE_TMPFILE,
                                     .prepare = tmpfile_prepare,
                                     .work = tmpfile_work,
                                     .finish = lcreate_finish};

static void log_lost_writes(struct request *request, int error)
{
    session_log(request->session, "closing %s failed, so writes may be lost: %s",
                request->step.fid->node->key->name, strerror(-error));
}

/* step.flag: close(2) has been called, so an error comes from the file system. */
static int fflush_work(struct request *request)
{
    int error = file_flush(request->step.file);

    request->step.flag = error != -EMFILE;
    return error;
}

/* NFS reports a write error once, so the clunk may have nothing left to log. */
static int fflush_finish(struct request *request, int error)
{
    if (error && request->step.flag)
        log_lost_writes(request, error);
    return error;
}

const struct operation op_fflush = {.flags = ON_OPENED | WAITS,
                                    .feature = P9_FEATURE_FFLUSH,
                                    .work = fflush_work,
                                    .finish = fflush_finish};

static bool clunk_modifies(const struct request *request)
{
    return request->step.fid->xattr && request->step.fid->xattr->incoming;
}

static int clunk_prepare(struct request *request)
{
    const struct fid *fid = request->step.fid;

    /* If other requests hold the fid, its file is closed when the last of them releases it. */
    return clunk_modifies(request) || (fid->file && fid->references == 1) ? NEXT_WORK : NEXT_REPLY;
}

static int clunk_work(struct request *request)
{
    return request->step.file ? file_close(request->step.file) : xattr_commit(request);
}

/* Clients seldom wait for a clunk, so its error may reach nobody else. */
static int clunk_finish(struct request *request, int error)
{
    if (error && request->step.file && request->step.file->fd < 0)
        log_lost_writes(request, error);
    return error;
}

const struct operation op_clunk = {.flags = CLUNKS | ON_XATTR_TOO,
                                   .modifies = clunk_modifies,
                                   .prepare = clunk_prepare,
                                   .work = clunk_work,
                                   .finish = clunk_finish};
