#include "client/mount/notifier.h"

#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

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
    STORE_BYTE,
    DROP_ATTRIBUTES,
    FENCE, /* does nothing; the loop hears when its turn has come */
};

struct notice {
    STAILQ_ENTRY(notice) link;
    enum notice_kind kind;
    fuse_ino_t id;
    uint64_t offset;
    struct notice_waiter *waiter;
    unsigned retries;
    uint64_t not_before;
    char text[]; /* the name, or the byte */
};

/* Names and pages have separate lanes, since a process that holds a directory's lock may be waiting
 * for a request that in turn waits for its pages to go. */
enum lane_kind {
    LANE_NAMES,
    LANE_PAGES,
    LANE_RETRIES, /* one for all inodes */
};

struct lane_key {
    fuse_ino_t id;
    uint64_t kind;
};

/* Notices that take effect in order. */
struct notice_lane {
    struct table_entry entry;
    struct lane_key key;
    struct notice_queue notices;
    STAILQ_ENTRY(notice_lane) link;
};

/* libfuse's call for this has changed its parameters between releases; the kernel's has not. */
static void send_name(struct fuse_session *session, struct notice *notice)
{
    size_t length = strlen(notice->text);
    struct fuse_notify_inval_entry_out entry = {
        notice->id, (uint32_t)length, notice->kind == EXPIRE_NAME ? KERNEL_EXPIRE_ONLY : 0};
    struct fuse_out_header header = {(uint32_t)(sizeof header + sizeof entry + length + 1),
                                     FUSE_NOTIFY_INVAL_ENTRY, 0};
    struct iovec vectors[] = {
        {&header, sizeof header}, {&entry, sizeof entry}, {notice->text, length + 1}};

    if (writev(fuse_session_fd(session), vectors, ARRAY_LENGTH(vectors)) < 0 && errno == EINVAL)
        log_line("the kernel refused to drop the name %s", notice->text);
}

static void send_byte(struct fuse_session *session, struct notice *notice)
{
    struct fuse_bufvec vector = FUSE_BUFVEC_INIT(1);

    vector.buf[0].mem = notice->text;
    fuse_lowlevel_notify_store(session, notice->id, (off_t)notice->offset, &vector, 0);
}

/* Returns whether to try again later. */
static bool send_attributes(struct fuse_session *session, struct notice *notice)
{
    struct timespec until = {(time_t)(notice->not_before / SECOND),
                             (long)(notice->not_before % SECOND)};

    if (notice->not_before)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
    int error = fuse_lowlevel_notify_inval_inode(session, notice->id, -1, 0);
    notice->not_before = clock_now() + RETRY_DELAY;
    return error == -ENOENT && ++notice->retries < RETRIES;
}

/* Returns whether to try again later. */
static bool deliver(struct fuse_session *session, struct notice *notice)
{
    switch (notice->kind) {
    case DROP_NAME:
    case EXPIRE_NAME:
        send_name(session, notice);
        break;
    case DROP_PAGES:
        fuse_lowlevel_notify_inval_inode(session, notice->id, 0, 0);
        break;
    case STORE_BYTE:
        send_byte(session, notice);
        break;
    case DROP_ATTRIBUTES:
        return send_attributes(session, notice);
    case FENCE:
        break;
    }
    return false;
}

/* Called with the mutex held, which it lets go of meanwhile. Frees the lane. */
static void empty_lane(struct notifier *notifier, struct notice_lane *lane)
{
    for (struct notice *notice; (notice = STAILQ_FIRST(&lane->notices));) {
        STAILQ_REMOVE_HEAD(&lane->notices, link);
        pthread_mutex_unlock(&notifier->mutex);
        bool again = deliver(notifier->session, notice);
        pthread_mutex_lock(&notifier->mutex);
        if (notice->kind == DROP_PAGES || notice->kind == STORE_BYTE)
            notifier->pages_done_at = clock_now();
        if (again) {
            STAILQ_INSERT_TAIL(&lane->notices, notice, link);
        } else if (notice->kind == FENCE) {
            STAILQ_INSERT_TAIL(&notifier->passed_fences, notice, link);
            eventfd_write(notifier->passed_fd, 1);
        } else {
            free(notice);
        }
    }
    table_remove(&notifier->lanes, &lane->entry);
    free(lane);
}

static void *run(void *context)
{
    struct notifier *notifier = context;

    pthread_mutex_lock(&notifier->mutex);
    while (!notifier->stopping || notifier->unattended_count > 0) {
        struct notice_lane *lane = STAILQ_FIRST(&notifier->unattended);
        if (!lane) {
            pthread_cond_wait(&notifier->changed, &notifier->mutex);
            continue;
        }
        STAILQ_REMOVE_HEAD(&notifier->unattended, link);
        notifier->unattended_count--;
        notifier->idle_threads--;
        empty_lane(notifier, lane);
        notifier->idle_threads++;
    }
    pthread_mutex_unlock(&notifier->mutex);
    return NULL;
}

/* With the mutex held. Returns 0 or a positive errno. */
static int add_thread(struct notifier *notifier)
{
    int error = pthread_create(&notifier->threads[notifier->thread_count], NULL, run, notifier);

    if (!error) {
        notifier->thread_count++;
        notifier->idle_threads++;
    }
    return error;
}

static void on_fences_passed(evutil_socket_t fd, short what, void *context)
{
    struct notifier *notifier = context;
    struct notice_queue passed = STAILQ_HEAD_INITIALIZER(passed);
    eventfd_t count;

    (void)what;
    eventfd_read(fd, &count);
    pthread_mutex_lock(&notifier->mutex);
    STAILQ_CONCAT(&passed, &notifier->passed_fences);
    pthread_mutex_unlock(&notifier->mutex);
    for (struct notice *next, *fence = STAILQ_FIRST(&passed); fence; fence = next) {
        next = STAILQ_NEXT(fence, link);
        if (--fence->waiter->fences == 0)
            fence->waiter->done(fence->waiter);
        free(fence);
    }
}

int notifier_start(struct notifier *notifier, struct fuse_session *session, struct event_base *base)
{
    *notifier = (struct notifier){.session = session,
                                  .passed_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&notifier->unattended);
    STAILQ_INIT(&notifier->passed_fences);
    int error = notifier->passed_fd < 0 ? errno : 0;
    if (!error) {
        notifier->passed =
            event_new(base, notifier->passed_fd, EV_READ | EV_PERSIST, on_fences_passed, notifier);
        error = notifier->passed && event_add(notifier->passed, NULL) == 0 ? 0 : ENOMEM;
    }
    pthread_mutex_lock(&notifier->mutex);
    if (!error)
        error = add_thread(notifier);
    pthread_mutex_unlock(&notifier->mutex);
    if (error) {
        log_line("cannot start a thread: %s", strerror(error));
        notifier_stop(notifier);
    }
    return -error;
}

bool notifier_is_idle(struct notifier *notifier)
{
    pthread_mutex_lock(&notifier->mutex);
    bool idle = table_count(&notifier->lanes) == 0 && STAILQ_EMPTY(&notifier->passed_fences);
    pthread_mutex_unlock(&notifier->mutex);
    return idle;
}

void notifier_stop(struct notifier *notifier)
{
    pthread_mutex_lock(&notifier->mutex);
    notifier->stopping = true;
    pthread_cond_broadcast(&notifier->changed);
    pthread_mutex_unlock(&notifier->mutex);
    for (unsigned i = 0; i < notifier->thread_count; i++)
        pthread_join(notifier->threads[i], NULL);
    if (notifier->passed)
        event_free(notifier->passed);
    if (notifier->passed_fd >= 0)
        close(notifier->passed_fd);
}

/* This and the next two are called with the mutex held. */
static struct notice_lane *find_lane(const struct notifier *notifier, struct lane_key key)
{
    struct table_entry *entry = table_find(&notifier->lanes, &key, sizeof key);

    return entry ? CONTAINER_OF(entry, struct notice_lane, entry) : NULL;
}

static struct notice_lane *add_lane(struct notifier *notifier, struct lane_key key)
{
    struct notice_lane *lane = calloc(1, sizeof *lane);

    if (!lane)
        return NULL;
    lane->key = key;
    STAILQ_INIT(&lane->notices);
    if (table_add(&notifier->lanes, &lane->entry, &lane->key, sizeof key) != 0) {
        free(lane);
        return NULL;
    }
    STAILQ_INSERT_TAIL(&notifier->unattended, lane, link);
    notifier->unattended_count++;
    if (notifier->unattended_count > notifier->idle_threads &&
        notifier->thread_count < NOTIFIER_MOST_THREADS)
        add_thread(notifier); /* or else the lane waits for one that there is */
    pthread_cond_signal(&notifier->changed);
    return lane;
}

static void add_fence(struct notice_lane *lane, struct notice_waiter *waiter)
{
    struct notice *fence = lane ? malloc(sizeof *fence) : NULL;

    if (!fence)
        return;
    *fence = (struct notice){.kind = FENCE, .waiter = waiter};
    STAILQ_INSERT_TAIL(&lane->notices, fence, link);
    waiter->fences++;
}

static void post(struct notifier *notifier, enum lane_kind kind, const struct notice *head,
                 const char *text, size_t size)
{
    struct lane_key key = {kind == LANE_RETRIES ? 0 : head->id, kind};
    struct notice *notice = malloc(sizeof *notice + size);

    if (!notice)
        return;
    *notice = *head;
    memcpy(notice->text, text, size);
    pthread_mutex_lock(&notifier->mutex);
    struct notice_lane *lane = find_lane(notifier, key);
    if (!lane)
        lane = add_lane(notifier, key);
    if (lane)
        STAILQ_INSERT_TAIL(&lane->notices, notice, link);
    else
        free(notice);
    pthread_mutex_unlock(&notifier->mutex);
}

void notifier_drop_name(struct notifier *notifier, fuse_ino_t directory, const char *name,
                        bool expire_only)
{
    struct notice notice = {.kind = expire_only ? EXPIRE_NAME : DROP_NAME, .id = directory};

    post(notifier, LANE_NAMES, &notice, name, strlen(name) + 1);
}

void notifier_drop_pages(struct notifier *notifier, fuse_ino_t id)
{
    post(notifier, LANE_PAGES, &(struct notice){.kind = DROP_PAGES, .id = id}, "", 0);
}

void notifier_store_byte(struct notifier *notifier, fuse_ino_t id, uint64_t offset, char byte)
{
    struct notice notice = {.kind = STORE_BYTE, .id = id, .offset = offset};

    post(notifier, LANE_PAGES, &notice, &byte, 1);
}

void notifier_drop_attributes(struct notifier *notifier, fuse_ino_t id)
{
    struct notice notice = {.kind = DROP_ATTRIBUTES, .id = id};

    if (send_attributes(notifier->session, &notice))
        post(notifier, LANE_RETRIES, &notice, "", 0);
}

bool notifier_touches_pages(struct notifier *notifier, fuse_ino_t id, uint64_t since)
{
    pthread_mutex_lock(&notifier->mutex);
    bool touches =
        notifier->pages_done_at >= since || find_lane(notifier, (struct lane_key){id, LANE_PAGES});
    pthread_mutex_unlock(&notifier->mutex);
    return touches;
}

bool notifier_await_pages(struct notifier *notifier, fuse_ino_t id, struct notice_waiter *waiter)
{
    waiter->fences = 0;
    pthread_mutex_lock(&notifier->mutex);
    add_fence(find_lane(notifier, (struct lane_key){id, LANE_PAGES}), waiter);
    pthread_mutex_unlock(&notifier->mutex);
    return waiter->fences > 0;
}

bool notifier_await_all(struct notifier *notifier, struct notice_waiter *waiter)
{
    waiter->fences = 0;
    pthread_mutex_lock(&notifier->mutex);
    for (struct table_entry *at = table_first(&notifier->lanes); at; at = table_next(at)) {
        struct notice_lane *lane = CONTAINER_OF(at, struct notice_lane, entry);
        if (lane->key.kind != LANE_RETRIES)
            add_fence(lane, waiter);
    }
    pthread_mutex_unlock(&notifier->mutex);
    return waiter->fences > 0;
}
