/* One notification for the kernel, and the call that delivers it. Any thread. */
#pragma once

#include "client/fs/core/frontend.h"
#include "client/mount/libfuse.h"

#include <sys/queue.h>

enum notice_kind {
    NOTICE_DROP_NAME,
    NOTICE_EXPIRE_NAME,
    NOTICE_DROP_PAGES,
    NOTICE_STORE_BYTE,
    NOTICE_DROP_ATTRIBUTES,
    NOTICE_FENCE, /* sends nothing; the loop hears when its turn has come */
};

struct notice {
    STAILQ_ENTRY(notice) link;
    enum notice_kind kind;
    fuse_ino_t id;
    bool is_of_directory;
    uint64_t offset;              /* of the byte */
    struct notice_waiter *waiter; /* of a fence */
    bool may_skip;                /* the fence passes if its queue is stuck */
    unsigned retries;
    uint64_t not_before;
    char text[]; /* the name, or the byte */
};

/* May block, unless it drops attributes for the first time. Returns whether to deliver it again. */
bool notice_deliver(struct fuse_session *session, struct notice *notice);
