/* Positions in a directory that fit in 31 bits.
 *
 * ext4's offsets are 64-bit hashes, and readdir(3) gives a 32-bit program EOVERFLOW for those. So
 * the kernel gets a small cookie for each large offset, and the directory remembers which. */
#pragma once

#include "client/fs/core/fs.h"

/* Without memory, or beyond the settings' max_cookies, that is the offset itself. */
uint64_t cookie_from_offset(struct fs *fs, struct inode *directory, uint64_t offset);
/* Returns 0, or -ESTALE for a cookie that was never given out or has been forgotten. */
int cookie_to_offset(const struct inode *directory, uint64_t cookie, uint64_t *offset);
/* Call it when a listing starts. It keeps a directory whose entries come and go from growing. */
void cookie_prune(struct fs *fs, struct inode *directory);
/* Accepts NULL. */
void cookie_jar_free(struct fs *fs, struct cookie_jar *jar);
