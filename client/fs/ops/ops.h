/* The handlers of the kernel's requests, by the file that has them. A front end calls them, and
 * each answers its call exactly once, then or later. core/request.h says how they work.
 *
 * Names and data are borrowed for the handler alone. Flags and modes are those of the system calls.
 */
#pragma once

#include "client/fs/core/fs.h"

/* lookup.c */
void op_lookup(const struct call *call, struct inode *parent, const char *name);
/* As op_lookup, but without the server if a watch vouches for the name. It is for a kernel whose
 * dentry has merely timed out. One that asks early, for O_EXCL or after ESTALE, needs the server.
 */
void op_lookup_again(const struct call *call, struct inode *parent, const char *name);
/* Has no call to answer. */
void op_forget(struct fs *fs, struct inode *inode, uint64_t lookups);
void op_readlink(const struct call *call, struct inode *inode);

/* attributes.c */
void op_getattr(const struct call *call, struct inode *inode);
/* As op_getattr, but answers with ANSWER_STATX. */
void op_statx(const struct call *call, struct inode *inode);

/* setattr.c */
/* `handle` is that of ftruncate(2), or NULL. */
void op_setattr(const struct call *call, struct inode *inode, struct handle *handle,
                const struct p9_tsetattr *change);

/* access.c */
void op_access(const struct call *call, struct inode *inode, int mask);

/* statfs.c */
void op_statfs(const struct call *call, struct inode *inode);
/* No handler. Before mounting, blocks for the figures that df gets if the server goes silent. */
void statfs_fetch_first(struct fs *fs);

/* names/create.c */
void op_create(const struct call *call, struct inode *parent, const char *name, mode_t mode,
               int flags);
void op_tmpfile(const struct call *call, struct inode *parent, mode_t mode, int flags);

/* names/mknod.c */
void op_mknod(const struct call *call, struct inode *parent, const char *name, mode_t mode,
              dev_t device);
void op_mkdir(const struct call *call, struct inode *parent, const char *name, mode_t mode);
void op_symlink(const struct call *call, struct inode *parent, const char *name,
                const char *target);
void op_link(const struct call *call, struct inode *parent, const char *name, struct inode *source);

/* names/rename.c */
void op_unlink(const struct call *call, struct inode *parent, const char *name);
void op_rmdir(const struct call *call, struct inode *parent, const char *name);
void op_rename(const struct call *call, struct inode *parent, const char *name,
               struct inode *new_parent, const char *new_name, unsigned flags);

/* open.c */
void op_open(const struct call *call, struct inode *inode, int flags);

/* close.c. The handle is NULL for the replay agent's files. */
void op_flush(const struct call *call, struct handle *handle, uint64_t lock_owner);
/* For files and directories. Takes the kernel's reference. */
void op_release(const struct call *call, struct handle *handle);

/* read.c. `flags` are the open file's, as they are now. */
void op_read(const struct call *call, struct handle *handle, uint64_t offset, size_t size,
             int flags);

/* write.c */
struct write_arguments {
    uint64_t offset;
    const char *data; /* NULL if the call has pages */
    size_t size;
    int flags;         /* as in op_read */
    bool from_mapping; /* FUSE_WRITE_CACHE: the kernel is writing back dirty pages */
};
void op_write(const struct call *call, struct handle *handle, const struct write_arguments *write);

/* fsync.c */
void op_fsync(const struct call *call, struct handle *handle, bool data_only);

/* syncfs.c */
void op_syncfs(const struct call *call);

/* readdir.c. `handle` is NULL if the kernel opened the directory by itself. */
void op_opendir(const struct call *call, struct inode *inode, int flags);
void op_readdir(const struct call *call, struct inode *inode, struct handle *handle,
                uint64_t cookie, size_t size, bool plus);
void op_fsyncdir(const struct call *call, struct inode *inode, struct handle *handle);

/* xattr.c. A size of 0 asks for the size alone. */
void op_getxattr(const struct call *call, struct inode *inode, const char *name, size_t size);
void op_listxattr(const struct call *call, struct inode *inode, size_t size);
/* With `keeps_setgid`, the kernel has found that the caller may set an ACL and keep that bit. */
void op_setxattr(const struct call *call, struct inode *inode, const char *name, const char *value,
                 size_t size, int flags, bool keeps_setgid);
void op_removexattr(const struct call *call, struct inode *inode, const char *name);

/* lock.c */
void op_getlk(const struct call *call, struct handle *handle, uint64_t owner,
              const struct flock *range);
void op_setlk(const struct call *call, struct handle *handle, uint64_t owner,
              const struct flock *range, bool may_wait);
void op_flock(const struct call *call, struct handle *handle, uint64_t owner, int operation);

/* fallocate.c */
void op_fallocate(const struct call *call, struct handle *handle, int mode, uint64_t offset,
                  uint64_t length);
void op_lseek(const struct call *call, struct handle *handle, uint64_t offset, int whence);
void op_copy_file_range(const struct call *call, struct handle *from, uint64_t from_offset,
                        struct handle *to, uint64_t to_offset, size_t length);
