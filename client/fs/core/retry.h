/* Tells an open that the VFS is retrying from a new one.
 *
 * After ESTALE the VFS looks the whole path up again and repeats the call, but only once, and FUSE
 * does not say that it is a retry. So the caller is followed, by its pid, from the ESTALE through
 * its lookups to its next open. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct inode;
struct request;

enum {
    RETRY_SLOTS = 256,
};

struct retry {
    pid_t pid;
    const struct inode *inode; /* what it will open; only compared */
    bool is_certain;           /* an open is sure to follow; else one must follow at once */
    uint64_t answered_at;      /* when the caller's last request was answered */
};

/* The request is about to be answered with ESTALE. */
void retry_expect(const struct request *request);
/* A lookup is about to be answered. `found` may be NULL. */
void retry_note_lookup(const struct request *request, const struct inode *found);
/* For an open or a create, as it arrives. Returns whether it is a retry on the request's inode. */
bool retry_take(const struct request *request);
