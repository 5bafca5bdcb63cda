/* Keeps track of the kernel's i_size of each file.
 *
 * read(2) has the kernel refresh a file's attributes first. sendfile(2), splice(2),
 * copy_file_range(2) and page faults do not: they trust i_size, which neither the reply to an open
 * nor an invalidation can set. So an open or a lock that finds another size must do more.
 *
 * FUSE_NOTIFY_STORE raises i_size. Only a short read lowers it, and the kernel ignores one that was
 * overtaken by an invalidation or by another short read, and fills the rest with zeros. */
#pragma once

#include "client/fs/core/request.h"

/* The inode's attributes, asked for at that time, are about to be sent to the kernel. */
void kernel_size_note_attributes(struct mount *mount, struct inode *inode, uint64_t asked);
/* Has the kernel ask for the attributes before its next read(2). */
void kernel_size_invalidate(struct mount *mount, struct inode *inode);
/* The kernel is sure to have this size now. */
void kernel_size_note_exactly(struct inode *inode, uint64_t size);
/* The kernel is about to be told of a write that ends here. */
void kernel_size_note_write(struct inode *inode, uint64_t end);
/* The kernel is about to get a short read that ends here, which it may take for the size. */
void kernel_size_note_end(struct inode *inode, uint64_t end);

bool kernel_size_may_be_short(const struct inode *inode);
bool kernel_size_may_be_long(const struct inode *inode);

/* Cures a short size by storing the file's last byte in the page cache. This adds the step that
 * reads it from an open fid. */
void kernel_size_add_step(struct request *request, const struct fid *fid);
/* For the finish of a chain that may end in that step. It posts notices about the inode's pages. */
void kernel_size_extend(struct request *request);
