#include "client/virtiofs/fuse/answer.h"

#include "client/fs/fuse_abi.h"
#include "client/virtiofs/fuse/node.h"
#include "client/virtiofs/fuse/open_file.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

/* Nothing that a guest was told can be taken back, so this bounds how late it sees a change. */
#define GUEST_LIFETIME SECOND

#define HEADER_SIZE sizeof(struct fuse_out_header)

static size_t bytes_of(const struct element *element)
{
    return element->readable->size + element->writable->size;
}

struct guest_call *answer_begin_call(struct guest *guest, struct element *element)
{
    struct guest_call *call = malloc(sizeof *call);

    if (!call)
        return NULL;
    *call = (struct guest_call){.element = element};
    LIST_INSERT_HEAD(&guest->calls, call, link);
    guest->call_count++;
    guest->call_bytes += bytes_of(element);
    return call;
}

static void end_call(struct guest *guest, struct guest_call *call, size_t written)
{
    guest->call_count--;
    guest->call_bytes -= bytes_of(call->element);
    guest->lock_waiters -= call->waits_for_lock;
    for (size_t i = 0; i < ARRAY_LENGTH(call->files); i++)
        open_file_put(guest, call->files[i]);
    element_finish(call->element, written);
    LIST_REMOVE(call, link);
    free(call);
}

size_t answer_room(const struct guest_call *call)
{
    size_t size = call->element->writable->size;

    return size - MIN(size, HEADER_SIZE);
}

void answer_nothing(struct guest *guest, struct guest_call *call)
{
    end_call(guest, call, 0);
}

/* The body, of `size` bytes, is in place. */
static void add_header(struct guest *guest, struct guest_call *call, int error, size_t size)
{
    struct scatter *room = call->element->writable;
    struct fuse_out_header header = {(uint32_t)(HEADER_SIZE + size), error, call->unique};

    if (room->size < HEADER_SIZE) {
        answer_nothing(guest, call);
        return;
    }
    scatter_write((struct scatter_position){room, 0}, &header, sizeof header);
    end_call(guest, call, header.len);
}

void answer_error(struct guest *guest, struct guest_call *call, int error)
{
    add_header(guest, call, error, 0);
}

static void answer_vectors(struct guest *guest, struct guest_call *call,
                           const struct iovec *vectors, int count)
{
    struct scatter_position body = {call->element->writable, HEADER_SIZE};
    size_t size = 0;

    for (int i = 0; i < count; i++) {
        if (vectors[i].iov_len > answer_room(call) - size) {
            answer_error(guest, call, -ERANGE);
            return;
        }
        scatter_write(scatter_advance(body, size), vectors[i].iov_base, vectors[i].iov_len);
        size += vectors[i].iov_len;
    }
    add_header(guest, call, 0, size);
}

void answer_body(struct guest *guest, struct guest_call *call, const void *body, size_t size)
{
    answer_vectors(guest, call, &(struct iovec){unconst(body), size}, 1);
}

/* For how many nanoseconds the guest may keep what holds until `expires`. */
static uint64_t timeout_of(const struct guest *guest, uint64_t expires, uint64_t now)
{
    uint64_t left = expires - MIN(expires, now);

    return guest->settings->cache == CACHE_LOOSE ? left : MIN(left, GUEST_LIFETIME);
}

/* Returns their timeout. `node` may be NULL. */
static uint64_t tell_attributes(const struct guest *guest, struct node *node,
                                const struct attributes_answer *attributes, uint64_t now)
{
    mode_t mode = attributes->status.st_mode;
    /* A write clears these bits on the host, and the guest would go on honouring them. */
    bool is_privileged = S_ISREG(mode) && mode & (S_ISUID | S_ISGID);
    uint64_t timeout = is_privileged ? 0 : timeout_of(guest, attributes->expires, now);

    if (node)
        node_note_attributes(node, &attributes->status, now + timeout);
    return timeout;
}

static struct fuse_attr attr_of(const struct stat *status)
{
    return (struct fuse_attr){.ino = status->st_ino,
                              .size = (uint64_t)status->st_size,
                              .blocks = (uint64_t)status->st_blocks,
                              .atime = (uint64_t)status->st_atim.tv_sec,
                              .mtime = (uint64_t)status->st_mtim.tv_sec,
                              .ctime = (uint64_t)status->st_ctim.tv_sec,
                              .atimensec = (uint32_t)status->st_atim.tv_nsec,
                              .mtimensec = (uint32_t)status->st_mtim.tv_nsec,
                              .ctimensec = (uint32_t)status->st_ctim.tv_nsec,
                              .mode = status->st_mode,
                              .nlink = (uint32_t)status->st_nlink,
                              .uid = status->st_uid,
                              .gid = status->st_gid,
                              .rdev = (uint32_t)status->st_rdev,
                              .blksize = (uint32_t)status->st_blksize};
}

/* ninepind puts a tag of the host's mount in gen. */
static bool is_mount_point(const struct inode *inode)
{
    const struct dentry *dentry = inode_dentry(inode);

    return inode_is_directory(inode) && dentry &&
           dentry->parent->attributes.gen != inode->attributes.gen;
}

/* Counts a lookup of its inode, unless it fails. */
static int encode_entry(struct guest *guest, const struct entry_answer *entry,
                        struct fuse_entry_out *out)
{
    uint64_t now = clock_now();
    uint64_t name_timeout = timeout_of(guest, entry->expires, now);
    struct node *node;

    *out = (struct fuse_entry_out){.entry_valid = name_timeout / SECOND,
                                   .entry_valid_nsec = (uint32_t)(name_timeout % SECOND)};
    /* A negative entry would hide a file that the host has since made and closed. */
    if (!entry->inode)
        return guest->settings->cache == CACHE_LOOSE ? 0 : -ENOENT;
    int error = node_add_lookup(guest, entry->inode, &node);
    if (error)
        return error;
    uint64_t timeout = tell_attributes(guest, node, &entry->attributes, now);
    node->name_expires = now + name_timeout;
    out->nodeid = node->id;
    out->attr_valid = timeout / SECOND;
    out->attr_valid_nsec = (uint32_t)(timeout % SECOND);
    out->attr = attr_of(&entry->attributes.status);
    if (guest->flags & FUSE_SUBMOUNTS && is_mount_point(entry->inode))
        out->attr.flags = FUSE_ATTR_SUBMOUNT;
    return 0;
}

static int encode_open(struct guest *guest, const struct open_answer *open,
                       struct fuse_open_out *out)
{
    uint64_t id = 0;
    int error = open->handle ? open_file_add(guest, open->handle, &id) : 0;

    *out = (struct fuse_open_out){.fh = id,
                                  .open_flags = (open->direct_io ? FOPEN_DIRECT_IO : 0) |
                                                (open->keep_cache ? FOPEN_KEEP_CACHE : 0) |
                                                (open->no_flush ? FOPEN_NOFLUSH : 0)};
    return error;
}

static struct fuse_kstatfs statfs_of(const struct statvfs *figures)
{
    return (struct fuse_kstatfs){.blocks = figures->f_blocks,
                                 .bfree = figures->f_bfree,
                                 .bavail = figures->f_bavail,
                                 .files = figures->f_files,
                                 .ffree = figures->f_ffree,
                                 .bsize = (uint32_t)figures->f_bsize,
                                 .namelen = (uint32_t)figures->f_namemax,
                                 .frsize = (uint32_t)figures->f_frsize};
}

static struct fuse_file_lock lock_of(const struct flock *lock)
{
    uint64_t start = (uint64_t)lock->l_start;

    return (struct fuse_file_lock){start,
                                   lock->l_len ? start + (uint64_t)lock->l_len - 1 : INT64_MAX,
                                   (uint32_t)lock->l_type, (uint32_t)lock->l_pid};
}

/* The replies of a fixed size. The decoder has seen to it that the guest left room for them. */
union body {
    struct fuse_attr_out attributes;
    struct kernel_statx_out statx;
    struct fuse_entry_out entry;
    struct fuse_open_out open;
    struct {
        struct fuse_entry_out entry;
        struct fuse_open_out open;
    } create;
    struct fuse_write_out written;
    struct fuse_getxattr_out xattr_size;
    struct fuse_lseek_out offset;
    struct fuse_statfs_out statfs;
    struct fuse_lk_out lock;
};

static int encode_create(struct guest *guest, const struct answer *answer, union body *body)
{
    int error = encode_entry(guest, &answer->create.entry, &body->create.entry);

    if (error)
        return error;
    error = encode_open(guest, &answer->create.open, &body->create.open);
    if (error)
        node_undo_lookup(guest, node_find(guest, body->create.entry.nodeid));
    return error;
}

/* Returns the size of the body, or a negative errno. */
static int encode(struct guest *guest, const struct guest_call *call, const struct answer *answer,
                  union body *body)
{
    struct node *node = node_find(guest, call->node_id);
    uint64_t timeout;
    int error;

    switch (answer->kind) {
    case ANSWER_ATTRIBUTES:
        timeout = tell_attributes(guest, node, &answer->attributes, clock_now());
        body->attributes = (struct fuse_attr_out){timeout / SECOND, (uint32_t)(timeout % SECOND),
                                                  .attr = attr_of(&answer->attributes.status)};
        return sizeof body->attributes;
    case ANSWER_STATX:
        timeout = tell_attributes(guest, node, &answer->attributes, clock_now());
        body->statx = fuse_abi_statx(&answer->attributes, timeout);
        return sizeof body->statx;
    case ANSWER_ENTRY:
        error = encode_entry(guest, &answer->entry, &body->entry);
        return error ? error : (int)sizeof body->entry;
    case ANSWER_OPEN:
        error = encode_open(guest, &answer->open, &body->open);
        return error ? error : (int)sizeof body->open;
    case ANSWER_CREATE:
        error = encode_create(guest, answer, body);
        return error ? error : (int)sizeof body->create;
    case ANSWER_WRITTEN:
        body->written = (struct fuse_write_out){.size = (uint32_t)answer->size};
        return sizeof body->written;
    case ANSWER_XATTR_SIZE:
        body->xattr_size = (struct fuse_getxattr_out){.size = (uint32_t)answer->size};
        return sizeof body->xattr_size;
    case ANSWER_OFFSET:
        body->offset = (struct fuse_lseek_out){answer->offset};
        return sizeof body->offset;
    case ANSWER_STATFS:
        body->statfs = (struct fuse_statfs_out){statfs_of(answer->statfs)};
        return sizeof body->statfs;
    case ANSWER_LOCK:
        body->lock = (struct fuse_lk_out){lock_of(&answer->lock)};
        return sizeof body->lock;
    default:
        return answer->error;
    }
}

int answer_send(struct frontend *frontend, void *token, const struct answer *answer)
{
    struct guest *guest = guest_of(frontend);
    struct guest_call *call = token;
    union body body;
    int size = 0;

    if (!call)
        return 0;
    if (call->is_orphan) {
        answer_error(guest, call, -EIO);
        return -ENOTCONN;
    }
    switch (answer->kind) {
    case ANSWER_DATA:
        answer_vectors(guest, call, answer->data.vectors, answer->data.count);
        break;
    case ANSWER_DATA_IN_PLACE:
        add_header(guest, call, 0, answer->size);
        break;
    case ANSWER_IOCTL:
        answer_vectors(
            guest, call,
            (struct iovec[]){{&(struct fuse_ioctl_out){0}, sizeof(struct fuse_ioctl_out)},
                             *answer->data.vectors},
            2);
        break;
    case ANSWER_LINK_TARGET:
        answer_body(guest, call, answer->link_target, strlen(answer->link_target));
        break;
    default:
        size = encode(guest, call, answer, &body);
        if (size > 0)
            answer_body(guest, call, &body, (size_t)size);
        else
            answer_error(guest, call, size);
    }
    return answer->kind == ANSWER_ERROR ? 0 : MIN(size, 0);
}

/* If the guest cannot have the inode, the entry stays a bare name. */
static struct fuse_entry_out listed_entry_of(struct guest *guest, const struct guest_call *call,
                                             const struct entry_answer *entry)
{
    struct fuse_entry_out out;

    if (!entry->inode)
        return (struct fuse_entry_out){0};
    if (!call->is_orphan && encode_entry(guest, entry, &out) == 0)
        return out;
    inode_forget(&guest->fs->cache, entry->inode, 1);
    return (struct fuse_entry_out){0};
}

size_t answer_pack_entry(struct frontend *frontend, void *token, const struct listed_entry *entry,
                         char *to, size_t room)
{
    const struct stat *status = &entry->entry.attributes.status;
    size_t length = strlen(entry->name);
    size_t start = entry->plus ? sizeof(struct fuse_entry_out) : 0;
    size_t size = FUSE_DIRENT_ALIGN(start + FUSE_NAME_OFFSET + length);
    struct fuse_dirent dirent = {status->st_ino, entry->next_cookie, (uint32_t)length,
                                 IFTODT(status->st_mode)};

    if (size > room)
        return size;
    if (entry->plus) {
        struct fuse_entry_out out = listed_entry_of(guest_of(frontend), token, &entry->entry);
        memcpy(to, &out, sizeof out);
    }
    memcpy(to + start, &dirent, FUSE_NAME_OFFSET);
    /* That pads it with zeros. */
    strncpy(to + start + FUSE_NAME_OFFSET, entry->name, size - start - FUSE_NAME_OFFSET);
    return size;
}
