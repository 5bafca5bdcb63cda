#include "client/fs/core/open_retry.h"

#include "common/base.h"

#define AT_ONCE (100 * MILLISECOND)

static struct open_retry *slot_of(struct open_retries *retries, pid_t pid)
{
    return &retries->slots[(unsigned)pid % OPEN_RETRY_SLOTS];
}

/* The caller's retry, if one is under way. */
static struct open_retry *find(struct open_retries *retries, pid_t pid, uint64_t arrived)
{
    struct open_retry *retry = slot_of(retries, pid);

    if (!retry->answered_at || retry->pid != pid)
        return NULL;
    return retry->is_certain || arrived < retry->answered_at + AT_ONCE ? retry : NULL;
}

void open_retry_expect(struct open_retries *retries, pid_t pid, const struct inode *inode,
                       bool is_certain)
{
    *slot_of(retries, pid) = (struct open_retry){pid, inode, is_certain, clock_now()};
}

bool open_retry_is_expected(struct open_retries *retries, pid_t pid, uint64_t arrived)
{
    return find(retries, pid, arrived) != NULL;
}

void open_retry_note_lookup(struct open_retries *retries, pid_t pid, uint64_t arrived,
                            const struct inode *found)
{
    struct open_retry *retry = find(retries, pid, arrived);

    if (!retry)
        return;
    retry->inode = found;
    retry->answered_at = clock_now();
    /* The system call may end here, unless it has O_CREAT and looks once more. */
    if (!found)
        retry->is_certain = false;
}

bool open_retry_take(struct open_retries *retries, pid_t pid, uint64_t arrived,
                     const struct inode *inode)
{
    struct open_retry *retry = find(retries, pid, arrived);

    if (!retry)
        return false;
    bool is_retry = retry->inode == inode;
    *retry = (struct open_retry){0};
    return is_retry;
}
