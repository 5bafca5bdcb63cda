/* Each inode has up to two queues of notices, each emptied in order by one thread. Nothing else is
 * ordered, so an inode whose lock the kernel cannot get holds up only itself. A timer looks for
 * such queues: their threads stop counting against the limit, and after a while locks stop waiting
 * for those of a directory. */
#include "client/mount/notifier.h"

#include "client/mount/notice.h"
#include "common/base.h"
#include "common/log.h"
#include "common/table.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define TICK (100 * MILLISECOND) /* a notice that takes this long is blocked */
#define STUCK_AFTER SECOND

enum {
    UNBLOCKED_THREADS = 16,
    MAX_THREADS = 1024,
};

STAILQ_HEAD(notice_list, notice);

/* Names and pages have separate queues, since a process that holds a directory's lock may be
 * waiting for a request that in turn waits for its pages to go. */
enum queue_kind {
    QUEUE_NAMES,
    QUEUE_PAGES,
    QUEUE_RETRIES, /* one for all inodes */
};

struct queue_key {
    fuse_ino_t id;
    uint64_t kind;
};

struct queue {
    struct table_entry entry;
    struct queue_key key;
    struct notice_list notices;
    TAILQ_ENTRY(queue) link;
    uint64_t busy_since; /* when its thread began the present notice */
    bool is_of_directory;
    bool is_stuck; /* only a directory's can be: stale pages of a file would be wrong data */
};

struct notifier {
    struct fuse_session *session;
    struct event *timer, *fences_passed;
    int fences_fd;
    struct log_limit log_limit;
    pthread_t threads[MAX_THREADS];
    unsigned thread_count, blocked_threads;

    pthread_mutex_t mutex; /* for the rest */
    pthread_cond_t changed;
    struct table queues;                      /* those with a notice that has yet to take effect */
    TAILQ_HEAD(, queue) unattended, attended; /* the same, by whether a thread has them */
    unsigned unattended_count, idle_threads;
    struct notice_list passed_fences;
    uint64_t pages_done_at; /* when a notice about any inode's pages last took effect */
    bool stopping;
};

/* The static functions from here to on_fences_passed are called with the mutex held. */

static void pass_fence(struct notifier *notifier, struct notice *fence)
{
    STAILQ_INSERT_TAIL(&notifier->passed_fences, fence, link);
    eventfd_write(notifier->fences_fd, 1);
}

/* Lets go of the mutex for each notice. */
static void empty_queue(struct notifier *notifier, struct queue *queue)
{
    while (!STAILQ_EMPTY(&queue->notices)) {
        struct notice *notice = STAILQ_FIRST(&queue->notices);
        STAILQ_REMOVE_HEAD(&queue->notices, link);
        queue->busy_since = clock_now();
        queue->is_stuck = false;
        pthread_mutex_unlock(&notifier->mutex);
        bool again = notice_deliver(notifier->session, notice);
        pthread_mutex_lock(&notifier->mutex);
        if (notice->kind == NOTICE_DROP_PAGES || notice->kind == NOTICE_STORE_BYTE)
            notifier->pages_done_at = clock_now();
        if (again)
            STAILQ_INSERT_TAIL(&queue->notices, notice, link);
        else if (notice->kind == NOTICE_FENCE)
            pass_fence(notifier, notice);
        else
            free(notice);
    }
}

static void attend(struct notifier *notifier, struct queue *queue)
{
    TAILQ_REMOVE(&notifier->unattended, queue, link);
    TAILQ_INSERT_TAIL(&notifier->attended, queue, link);
    notifier->unattended_count--;
    notifier->idle_threads--;
    empty_queue(notifier, queue);
    notifier->idle_threads++;
    TAILQ_REMOVE(&notifier->attended, queue, link);
    table_remove(&notifier->queues, &queue->entry);
    free(queue);
}

static void *run(void *context);

/* Returns 0 or a negative errno. */
static int add_thread(struct notifier *notifier)
{
    int error = pthread_create(&notifier->threads[notifier->thread_count], NULL, run, notifier);

    if (!error) {
        notifier->thread_count++;
        notifier->idle_threads++;
    }
    return -error;
}

/* If no more can be had, the queues wait for those that there are. */
static void add_needed_threads(struct notifier *notifier)
{
    unsigned limit = MIN(notifier->blocked_threads + UNBLOCKED_THREADS, MAX_THREADS);

    while (notifier->unattended_count > notifier->idle_threads && notifier->thread_count < limit) {
        if (add_thread(notifier) != 0)
            break;
    }
}

static void set_timer(struct notifier *notifier)
{
    struct timeval tick = clock_timeval(TICK);

    if (!evtimer_pending(notifier->timer, NULL))
        evtimer_add(notifier->timer, &tick);
}

static struct queue *find_queue(const struct notifier *notifier, struct queue_key key)
{
    struct table_entry *entry = table_find(&notifier->queues, &key, sizeof key);

    return entry ? CONTAINER_OF(entry, struct queue, entry) : NULL;
}

static struct queue *add_queue(struct notifier *notifier, struct queue_key key)
{
    struct queue *queue = calloc(1, sizeof *queue);

    if (!queue)
        return NULL;
    queue->key = key;
    STAILQ_INIT(&queue->notices);
    if (table_add(&notifier->queues, &queue->entry, &queue->key, sizeof key) != 0) {
        free(queue);
        return NULL;
    }
    TAILQ_INSERT_TAIL(&notifier->unattended, queue, link);
    notifier->unattended_count++;
    add_needed_threads(notifier);
    pthread_cond_signal(&notifier->changed);
    set_timer(notifier);
    return queue;
}

static void add_fence(struct queue *queue, struct notice_waiter *waiter, bool may_skip)
{
    struct notice *fence = malloc(sizeof *fence);

    if (!fence)
        return;
    *fence = (struct notice){.kind = NOTICE_FENCE, .waiter = waiter, .may_skip = may_skip};
    STAILQ_INSERT_TAIL(&queue->notices, fence, link);
    waiter->fences++;
}

static void declare_stuck(struct notifier *notifier, struct queue *queue)
{
    struct notice_list notices = STAILQ_HEAD_INITIALIZER(notices);

    log_limited(
        &notifier->log_limit,
        "a program has kept a directory locked for a second: locks no longer wait for its names");
    queue->is_stuck = true;
    STAILQ_CONCAT(&notices, &queue->notices);
    for (struct notice *next, *notice = STAILQ_FIRST(&notices); notice; notice = next) {
        next = STAILQ_NEXT(notice, link);
        if (notice->may_skip)
            pass_fence(notifier, notice);
        else
            STAILQ_INSERT_TAIL(&queue->notices, notice, link);
    }
}

static void on_fences_passed(evutil_socket_t fd, short what, void *context)
{
    struct notifier *notifier = context;
    struct notice_list passed = STAILQ_HEAD_INITIALIZER(passed);
    eventfd_t count;

    (void)what;
    eventfd_read(fd, &count);
    pthread_mutex_lock(&notifier->mutex);
    STAILQ_CONCAT(&passed, &notifier->passed_fences);
    pthread_mutex_unlock(&notifier->mutex);
    for (struct notice *next, *fence = STAILQ_FIRST(&passed); fence; fence = next) {
        next = STAILQ_NEXT(fence, link);
        fence->waiter->fences--;
        if (fence->waiter->fences == 0)
            fence->waiter->done(fence->waiter);
        free(fence);
    }
}

static void on_tick(evutil_socket_t fd, short what, void *context)
{
    struct notifier *notifier = context;
    struct queue *queue;

    (void)fd, (void)what;
    pthread_mutex_lock(&notifier->mutex);
    uint64_t now = clock_now();
    notifier->blocked_threads = 0;
    TAILQ_FOREACH (queue, &notifier->attended, link) {
        notifier->blocked_threads += now - queue->busy_since >= TICK;
        if (now - queue->busy_since >= STUCK_AFTER && !queue->is_stuck && queue->is_of_directory)
            declare_stuck(notifier, queue);
    }
    add_needed_threads(notifier);
    if (table_count(&notifier->queues) > 0)
        set_timer(notifier);
    pthread_mutex_unlock(&notifier->mutex);
}

static void *run(void *context)
{
    struct notifier *notifier = context;

    pthread_mutex_lock(&notifier->mutex);
    while (!notifier->stopping || notifier->unattended_count > 0) {
        if (notifier->unattended_count > 0)
            attend(notifier, TAILQ_FIRST(&notifier->unattended)); // NOLINT(*.Malloc): it unlinks
        else
            pthread_cond_wait(&notifier->changed, &notifier->mutex);
    }
    pthread_mutex_unlock(&notifier->mutex);
    return NULL;
}

int notifier_new(struct notifier **made, struct fuse_session *session, struct event_base *base)
{
    struct notifier *notifier = malloc(sizeof *notifier);

    *made = notifier;
    if (!notifier)
        return -ENOMEM;
    *notifier = (struct notifier){.session = session,
                                  .fences_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .changed = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&notifier->unattended);
    TAILQ_INIT(&notifier->attended);
    STAILQ_INIT(&notifier->passed_fences);
    if (notifier->fences_fd < 0)
        return -errno;
    notifier->timer = evtimer_new(base, on_tick, notifier);
    notifier->fences_passed =
        event_new(base, notifier->fences_fd, EV_READ | EV_PERSIST, on_fences_passed, notifier);
    if (!notifier->timer || !notifier->fences_passed ||
        event_add(notifier->fences_passed, NULL) != 0)
        return -ENOMEM;
    pthread_mutex_lock(&notifier->mutex);
    int error = add_thread(notifier);
    pthread_mutex_unlock(&notifier->mutex);
    return error;
}

bool notifier_is_idle(struct notifier *notifier)
{
    pthread_mutex_lock(&notifier->mutex);
    bool is_idle = table_count(&notifier->queues) == 0 && STAILQ_EMPTY(&notifier->passed_fences);
    pthread_mutex_unlock(&notifier->mutex);
    return is_idle;
}

void notifier_free(struct notifier *notifier)
{
    if (!notifier)
        return;
    pthread_mutex_lock(&notifier->mutex);
    notifier->stopping = true;
    pthread_cond_broadcast(&notifier->changed);
    pthread_mutex_unlock(&notifier->mutex);
    for (unsigned i = 0; i < notifier->thread_count; i++)
        pthread_join(notifier->threads[i], NULL);
    if (notifier->timer)
        event_free(notifier->timer);
    if (notifier->fences_passed)
        event_free(notifier->fences_passed);
    if (notifier->fences_fd >= 0)
        close(notifier->fences_fd);
    free(notifier);
}

static void post(struct notifier *notifier, enum queue_kind kind, const struct notice *head,
                 const char *text, size_t size)
{
    struct queue_key key = {kind == QUEUE_RETRIES ? 0 : head->id, kind};
    struct notice *notice = malloc(sizeof *notice + size);

    if (!notice)
        return;
    *notice = *head;
    memcpy(notice->text, text, size);
    pthread_mutex_lock(&notifier->mutex);
    struct queue *queue = find_queue(notifier, key);
    if (!queue)
        queue = add_queue(notifier, key);
    if (queue) {
        queue->is_of_directory = head->is_of_directory;
        STAILQ_INSERT_TAIL(&queue->notices, notice, link);
    } else {
        free(notice);
    }
    pthread_mutex_unlock(&notifier->mutex);
}

void notifier_drop_name(struct notifier *notifier, fuse_ino_t directory, const char *name,
                        bool expire_only)
{
    struct notice notice = {.kind = expire_only ? NOTICE_EXPIRE_NAME : NOTICE_DROP_NAME,
                            .id = directory,
                            .is_of_directory = true};

    post(notifier, QUEUE_NAMES, &notice, name, strlen(name) + 1);
}

void notifier_drop_pages(struct notifier *notifier, fuse_ino_t id, bool is_directory)
{
    struct notice notice = {.kind = NOTICE_DROP_PAGES, .id = id, .is_of_directory = is_directory};

    post(notifier, QUEUE_PAGES, &notice, "", 0);
}

void notifier_store_byte(struct notifier *notifier, fuse_ino_t id, uint64_t offset, char byte)
{
    struct notice notice = {.kind = NOTICE_STORE_BYTE, .id = id, .offset = offset};

    post(notifier, QUEUE_PAGES, &notice, &byte, 1);
}

/* For this the kernel takes no lock that a caller could hold, so the loop sends it itself. */
void notifier_drop_attributes(struct notifier *notifier, fuse_ino_t id)
{
    struct notice notice = {.kind = NOTICE_DROP_ATTRIBUTES, .id = id};

    if (notice_deliver(notifier->session, &notice))
        post(notifier, QUEUE_RETRIES, &notice, "", 0);
}

bool notifier_is_dropping_pages(struct notifier *notifier, fuse_ino_t id, uint64_t since)
{
    pthread_mutex_lock(&notifier->mutex);
    bool is_dropping = notifier->pages_done_at >= since ||
                       find_queue(notifier, (struct queue_key){id, QUEUE_PAGES});
    pthread_mutex_unlock(&notifier->mutex);
    return is_dropping;
}

bool notifier_is_dropping_names(struct notifier *notifier, fuse_ino_t directory)
{
    pthread_mutex_lock(&notifier->mutex);
    bool is_dropping = find_queue(notifier, (struct queue_key){directory, QUEUE_NAMES});
    pthread_mutex_unlock(&notifier->mutex);
    return is_dropping;
}

bool notifier_await_notices(struct notifier *notifier, fuse_ino_t id, bool and_others,
                            struct notice_waiter *waiter)
{
    waiter->fences = 0;
    pthread_mutex_lock(&notifier->mutex);
    struct queue *own = find_queue(notifier, (struct queue_key){id, QUEUE_PAGES});
    if (own)
        add_fence(own, waiter, false);
    for (struct table_entry *entry = and_others ? table_first(&notifier->queues) : NULL; entry;
         entry = table_next(entry)) {
        struct queue *queue = CONTAINER_OF(entry, struct queue, entry);
        if (queue != own && queue->key.kind != QUEUE_RETRIES && !queue->is_stuck)
            add_fence(queue, waiter, true);
    }
    pthread_mutex_unlock(&notifier->mutex);
    return waiter->fences > 0;
}
