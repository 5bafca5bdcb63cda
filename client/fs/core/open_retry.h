/* Tells an open that the VFS is retrying from a new one.
 *
 * After ESTALE the VFS looks the whole path up again and repeats the call, but only once, and FUSE
 * does not say that it is a retry. So the caller is followed, by its pid, from the ESTALE through
 * its lookups to its next open. `arrived` is when the caller's present request did. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct inode;

enum {
    OPEN_RETRY_SLOTS = 256,
};

struct open_retry {
    pid_t pid;
    const struct inode *inode; /* what it will open; only compared */
    bool is_certain;           /* an open is sure to follow; else one must follow at once */
    uint64_t answered_at;      /* when the caller's last request was answered */
};

/* Starts zeroed. */
struct open_retries {
    struct open_retry slots[OPEN_RETRY_SLOTS];
};

/* A request on `inode` is about to be answered with ESTALE. */
void open_retry_expect(struct open_retries *retries, pid_t pid, const struct inode *inode,
                       bool is_certain);
/* Whether the caller is between such an ESTALE and its retry. */
bool open_retry_is_expected(struct open_retries *retries, pid_t pid, uint64_t arrived);
/* A lookup is about to be answered. `found` may be NULL. */
void open_retry_note_lookup(struct open_retries *retries, pid_t pid, uint64_t arrived,
                            const struct inode *found);
/* For an open or a create, as it arrives. Returns whether it is a retry on that inode. */
bool open_retry_take(struct open_retries *retries, pid_t pid, uint64_t arrived,
                     const struct inode *inode);
