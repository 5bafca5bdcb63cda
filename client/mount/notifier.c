#include "client/mount/notifier.h"

#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

/* An inode that the kernel does not know may be in a reply that it has yet to take in. */
#define RETRY_DELAY (5 * MILLISECOND)

enum {
    RETRIES = 4,
    KERNEL_EXPIRE_ONLY = 1,
};

enum notice_kind {
    DROP_NAME,
    EXPIRE_NAME,
    DROP_PAGES,
    DROP_ATTRIBUTES,
};

struct notice {
    TAILQ_ENTRY(notice) link;
    enum notice_kind kind;
    fuse_ino_t id;
    fuse_req_t then_answer;
    unsigned retries;
    uint64_t not_before;
    char name[];
};

/* libfuse's call for this has changed its parameters between releases; the kernel's has not. */
static void send_name(struct fuse_session *session, struct notice *notice)
{
    size_t length = strlen(notice->name);
    struct fuse_notify_inval_entry_out entry = {
        notice->id, (uint32_t)length, notice->kind == EXPIRE_NAME ? KERNEL_EXPIRE_ONLY : 0};
    struct fuse_out_header header = {(uint32_t)(sizeof header + sizeof entry + length + 1),
                                     FUSE_NOTIFY_INVAL_ENTRY, 0};
    struct iovec vectors[] = {
        {&header, sizeof header}, {&entry, sizeof entry}, {notice->name, length + 1}};

    if (writev(fuse_session_fd(session), vectors, ARRAY_LENGTH(vectors)) < 0 && errno == EINVAL)
        log_line("the kernel refused to drop the name %s", notice->name);
}

/* Returns whether to try again later. */
static bool deliver(struct fuse_session *session, struct notice *notice)
{
    if (notice->kind == DROP_NAME || notice->kind == EXPIRE_NAME) {
        send_name(session, notice);
        return false;
    }
    int error = fuse_lowlevel_notify_inval_inode(session, notice->id,
                                                 notice->kind == DROP_PAGES ? 0 : -1, 0);
    if (notice->then_answer)
        fuse_reply_err(notice->then_answer, 0);
    notice->not_before = clock_now() + RETRY_DELAY;
    return error == -ENOENT && notice->kind == DROP_ATTRIBUTES && ++notice->retries < RETRIES;
}

static void *run(void *context)
{
    struct notifier *notifier = context;

    pthread_mutex_lock(&notifier->mutex);
    while (!notifier->stopping || !TAILQ_EMPTY(&notifier->notices)) {
        struct notice *notice = TAILQ_FIRST(&notifier->notices);
        if (!notice) {
            pthread_cond_wait(&notifier->changed, &notifier->mutex);
            continue;
        }
        TAILQ_REMOVE(&notifier->notices, notice, link);
        notifier->busy = true;
        pthread_mutex_unlock(&notifier->mutex);
        if (notice->not_before) {
            struct timespec until = {(time_t)(notice->not_before / SECOND),
                                     (long)(notice->not_before % SECOND)};
            clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
        }
        bool again = deliver(notifier->session, notice);
        pthread_mutex_lock(&notifier->mutex);
        notifier->busy = false;
        if (again)
            TAILQ_INSERT_TAIL(&notifier->notices, notice, link);
        else
            free(notice);
    }
    pthread_mutex_unlock(&notifier->mutex);
    return NULL;
}

int notifier_start(struct notifier *notifier, struct fuse_session *session)
{
    *notifier = (struct notifier){.session = session,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&notifier->notices);
    int error = pthread_create(&notifier->thread, NULL, run, notifier);
    if (error)
        log_line("cannot start a thread: %s", strerror(error));
    return -error;
}

bool notifier_is_idle(struct notifier *notifier)
{
    pthread_mutex_lock(&notifier->mutex);
    bool idle = !notifier->busy && TAILQ_EMPTY(&notifier->notices);
    pthread_mutex_unlock(&notifier->mutex);
    return idle;
}

void notifier_stop(struct notifier *notifier)
{
    pthread_mutex_lock(&notifier->mutex);
    notifier->stopping = true;
    pthread_cond_signal(&notifier->changed);
    pthread_mutex_unlock(&notifier->mutex);
    pthread_join(notifier->thread, NULL);
}

static void post(struct notifier *notifier, const struct notice *head, const char *name)
{
    size_t size = strlen(name) + 1;
    struct notice *notice = malloc(sizeof *notice + size);

    if (!notice) {
        if (head->then_answer)
            fuse_reply_err(head->then_answer, 0);
        return;
    }
    *notice = *head;
    memcpy(notice->name, name, size);
    pthread_mutex_lock(&notifier->mutex);
    TAILQ_INSERT_TAIL(&notifier->notices, notice, link);
    pthread_mutex_unlock(&notifier->mutex);
    pthread_cond_signal(&notifier->changed);
}

void notifier_drop_name(struct notifier *notifier, fuse_ino_t directory, const char *name,
                        bool expire_only)
{
    post(notifier, &(struct notice){.kind = expire_only ? EXPIRE_NAME : DROP_NAME, .id = directory},
         name);
}

void notifier_drop_pages(struct notifier *notifier, fuse_ino_t id, fuse_req_t then_answer)
{
    post(notifier, &(struct notice){.kind = DROP_PAGES, .id = id, .then_answer = then_answer}, "");
}

void notifier_drop_listing(struct notifier *notifier, fuse_ino_t id)
{
    deliver(notifier->session, &(struct notice){.kind = DROP_PAGES, .id = id});
}

void notifier_drop_attributes(struct notifier *notifier, fuse_ino_t id)
{
    struct notice notice = {.kind = DROP_ATTRIBUTES, .id = id};

    if (deliver(notifier->session, &notice))
        post(notifier, &notice, "");
}
