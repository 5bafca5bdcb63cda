/* Writes that failed after their program was told of success.
 *
 * As with the kernel's errseq, the error belongs to the file. Every handle that is open at the time
 * reports it at each close, and at its next fsync. Shells ignore close, so the inode keeps it as
 * well: for the next fsync by anyone, and to refuse a rename that would replace another file.
 * The root inode keeps the latest error of any file, for the next syncfs. */
#pragma once

#include "client/fs/core/handle.h"

/* Logs it too. The inode is held for as long as it has an error. */
void late_error_record(struct fs *fs, struct inode *inode, int error);
/* Only stores it in the inode. For a guest, that may push out the oldest of another inode. */
void late_error_keep(struct fs *fs, struct inode *inode, int error);
/* For fsync: the error to report, or 0. It counts as reported from then on. */
int late_error_take(struct fs *fs, struct handle *handle);
/* For a file that was emptied or removed. The caller holds the inode. */
void late_error_forget(struct fs *fs, struct inode *inode);
