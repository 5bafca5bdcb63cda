#include "client/mount/notice.h"

#include "client/mount/compat.h"

#include <errno.h>

/* An inode that the kernel does not know may be in a reply that it has yet to take in. */
#define RETRY_DELAY (5 * MILLISECOND)

enum {
    RETRIES = 4,
};

static void send_name(struct fuse_session *session, const struct notice *notice)
{
    bool expire_only = notice->kind == NOTICE_EXPIRE_NAME;

    if (compat_drop_name(session, notice->id, notice->text, expire_only) == -EINVAL)
        log_line("the kernel refused to drop the name %s", notice->text);
}

static void send_byte(struct fuse_session *session, struct notice *notice)
{
    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(1);

    vector.buf[0].mem = notice->text;
    fuse_lowlevel_notify_store(session, notice->id, (off_t)notice->offset, &vector, 0);
}

static bool send_attributes(struct fuse_session *session, struct notice *notice)
{
    struct timespec until = {(time_t)(notice->not_before / SECOND),
                             (long)(notice->not_before % SECOND)};

    if (notice->not_before)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    /* A negative offset leaves the pages alone. */
    if (fuse_lowlevel_notify_inval_inode(session, notice->id, -1, 0) != -ENOENT)
        return false;
    notice->not_before = clock_now() + RETRY_DELAY;
    notice->retries++;
    return notice->retries < RETRIES;
}

bool notice_deliver(struct fuse_session *session, struct notice *notice)
{
    switch (notice->kind) {
    case NOTICE_DROP_NAME:
    case NOTICE_EXPIRE_NAME:
        send_name(session, notice);
        break;
    case NOTICE_DROP_PAGES:
        fuse_lowlevel_notify_inval_inode(session, notice->id, 0, 0);
        break;
    case NOTICE_STORE_BYTE:
        send_byte(session, notice);
        break;
    case NOTICE_DROP_ATTRIBUTES:
        return send_attributes(session, notice);
    case NOTICE_FENCE:
        break;
    }
    return false;
}
