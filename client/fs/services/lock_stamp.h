/* What a file was last known to be like while this mount held a lock on it.
 *
 * A lock that is taken again after a reconnection proves nothing by itself, since another writer
 * may have come and gone. So the file is compared with this stamp. Our own writes move its times
 * too: after each, the stamp is fetched again in the background. Those that the connection's end
 * caught before that leave samples of their data. If the file holds one, its last change was ours.
 */
#pragma once

#include "client/fs/core/request.h"

enum {
    LOCK_SAMPLE_SIZE = 4096,
};

/* The start of one of our writes. */
struct lock_sample {
    uint64_t time; /* when it was sent or acknowledged; 0 if there is no sample */
    uint64_t offset;
    uint32_t size;
    uint8_t data[LOCK_SAMPLE_SIZE];
};

enum lock_sample_kind {
    SAMPLE_IN_DOUBT,     /* the oldest write that was on a lost connection */
    SAMPLE_ACKNOWLEDGED, /* the last write that succeeded */
    SAMPLE_KINDS,
};

struct lock_stamp {
    struct p9_time mtime, ctime;
    uint64_t size;
    struct ticket ticket;
    uint64_t furthest_write; /* its end, among those that the stamp may not include */
    struct lock_sample samples[SAMPLE_KINDS];
    bool is_refreshing;
};

enum lock_verdict {
    LOCK_FILE_UNCHANGED,
    LOCK_FILE_CHANGED,
    LOCK_FILE_NEEDS_SAMPLE, /* unchanged by others if, and only if, it holds one of the samples */
};

/* Comes before the inode's first lock. Returns 0 or -ENOMEM. */
int lock_stamp_prepare(struct inode *inode);

/* These three do nothing unless the inode has locks. */
void lock_stamp_learn(struct inode *inode, const struct p9_attributes *attributes,
                      struct ticket ticket);
void lock_stamp_refresh(struct fs *fs, struct inode *inode);
/* For a request whose `io` is a write. */
void lock_stamp_note_write(const struct request *request, enum lock_sample_kind kind);

/* `found` was fetched after the locks were taken again. With `mode_was_lent`, we have moved ctime
 * ourselves since the reconnection. */
enum lock_verdict lock_stamp_compare(const struct fs *fs, const struct inode *inode,
                                     const struct p9_attributes *found, bool mode_was_lent);
/* After a good verdict: `found` is the stamp from now on. */
void lock_stamp_accept(struct inode *inode, const struct p9_attributes *found,
                       struct ticket ticket);
