/* Changes that failed after their program was told of success.
 *
 * As with the kernel's errseq, the error belongs to the file. Every handle that is open at the time
 * reports it at each close, and at its next fsync. Shells ignore close, so the inode keeps it as
 * well: for the next fsync by anyone, and to refuse a rename that would replace another file.
 * The root inode keeps the latest error of any file, for the next syncfs.
 *
 * Where not even close waits, with cache=fast and cache=loose, each directory above the file keeps
 * the error too, for its own next fsync. */
#pragma once

#include "client/fs/core/handle.h"

/* Where a file was when a change to it returned. The host may take that name away, and so make the
 * change fail. */
struct last_name {
    struct inode *parent; /* held, or NULL */
    char name[P9_NAME_MAX + 1];
};

/* Leaves `last` as it is where directories keep no errors, or if the file has no name. */
void late_error_hold_name(const struct fs *fs, const struct inode *inode, struct last_name *last);
/* Logs it too. The inode is held for as long as it has an error. */
void late_error_record(struct fs *fs, struct inode *inode, int error);
/* The same for any change. `what` is such as "changing". `last` serves if the file has no name. */
void late_error_record_change(struct fs *fs, const char *what, struct inode *inode,
                              const struct last_name *last, int error);
/* The same for a change to a name. Its inode is a file that has lost data by that, or else NULL. */
void late_error_record_name(struct fs *fs, const char *what, struct cache_name name, int error);
/* Only stores it in the inode. For a guest, that may push out the oldest of another inode. */
void late_error_keep(struct fs *fs, struct inode *inode, int error);
/* For fsync: the error to report, or 0. It counts as reported from then on. */
int late_error_take(struct fs *fs, struct handle *handle);
/* The same for the fsync of a directory. */
int late_error_take_below(struct fs *fs, struct inode *directory);
/* The error for which the inode must not get another name, or 0. A directory may once an fsync
 * above it has failed, though its own next fsync still fails too. */
int late_error_against_rename(const struct inode *inode);
/* The error for which a request must not destroy that file, or 0. While no program has heard of a
 * loss, any other file may be the original of a copy that failed. */
int late_error_protecting(const struct fs *fs, const struct inode *file, uint64_t arrival);
/* Returns `error`, which may be 0, and notes that a program is about to get it. */
int late_error_tell(struct fs *fs, int error);
/* For a file that was emptied or removed. The caller holds the inode. */
void late_error_forget(struct fs *fs, struct inode *inode);
