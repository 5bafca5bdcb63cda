#include "server/handover/export_watch.h"

#include "common/base.h"
#include "server/sched/threadpool.h"
#include "server/state/passing.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <unistd.h>

/* Also the least time between two reads of inotify, as a parent such as /tmp may be busy. */
#define INTERVAL (250 * MILLISECOND)

enum {
    STOP_MILLISECONDS = 1000,
};

/* What needs one export's path. That may hang, so it is done on a worker thread. */
struct probe {
    struct task task;
    const struct export *export;
    const struct export_watch *watch;
    atomic_bool is_running, watches_parent;
    bool has_run, has_logged_loss;
    int logged_error;
};

struct export_watch {
    struct server *server;
    const struct succession *succession;
    int inotify; /* -1 if the user has no instance left */
    struct event *readable, *timer;
    struct probe probes[];
};

static bool watch_parent(const struct probe *probe)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", probe->export->real_path);
    return inotify_add_watch(probe->watch->inotify, dirname(path), IN_DELETE | IN_MOVE) >= 0;
}

static void look_for_replacement(struct probe *probe)
{
    struct lookup_result found;
    int error = export_find_replacement(probe->export, probe->watch->server->privilege.uid, &found);

    if (!error) {
        close(found.fd);
        passing_send_byte(probe->watch->succession->channel, CHANNEL_WANTS_SUCCESSOR, -1);
    } else if (error != -ENOENT && error != probe->logged_error) {
        log_line("not serving what is now at %s: %s", probe->export->real_path,
                 export_explain_refusal(error));
    }
    probe->logged_error = error;
}

static void run_probe(struct task *task, void *credentials)
{
    struct probe *probe = CONTAINER_OF(task, struct probe, task);
    const struct server *server = probe->watch->server;
    struct identity itself = identity_of_server(&server->privilege);

    if (credentials_assume(credentials, &server->capabilities, &itself) == 0) {
        if (export_whereabouts(probe->export) == EXPORT_ABSENT)
            look_for_replacement(probe);
        else
            probe->watches_parent = watch_parent(probe);
    }
    probe->is_running = false;
}

/* Returns whether inotify can be relied on to tell of the export's removal. */
static bool look_at(struct probe *probe)
{
    bool is_watched = probe->watches_parent; /* read first, so that no removal falls in between */
    enum export_whereabouts whereabouts = export_whereabouts(probe->export);

    if (whereabouts == EXPORT_ABSENT && probe->export->root.fd >= 0 && !probe->has_logged_loss) {
        log_line("%s has been removed; it will be served again when it is back",
                 probe->export->real_path);
        probe->has_logged_loss = true;
    }
    if (!probe->is_running && (whereabouts == EXPORT_ABSENT || !probe->has_run)) {
        probe->is_running = probe->has_run = true;
        threadpool_run(probe->watch->server->pool, &probe->task);
    }
    return is_watched && whereabouts == EXPORT_IN_PLACE;
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct export_watch *watch = context;
    struct timeval interval = clock_timeval(INTERVAL);
    char events[64 * KIB];
    bool may_sleep = !(what & EV_READ);

    (void)fd;
    if (watch->succession->is_replaced)
        return;
    if (watch->inotify >= 0 && read(watch->inotify, events, sizeof events) > 0)
        may_sleep = false;
    for (size_t i = 0; i < watch->server->export_count; i++)
        may_sleep &= look_at(&watch->probes[i]);
    if (!may_sleep || event_add(watch->readable, NULL) != 0)
        evtimer_add(watch->timer, &interval);
}

struct export_watch *export_watch_start(struct server *server, const struct succession *succession,
                                        struct event_base *base)
{
    struct export_watch *watch =
        calloc(1, sizeof *watch + server->export_count * sizeof *watch->probes);

    if (!watch)
        return NULL;
    watch->server = server;
    watch->succession = succession;
    watch->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    for (size_t i = 0; i < server->export_count; i++)
        watch->probes[i] =
            (struct probe){.task.run = run_probe, .export = &server->exports[i], .watch = watch};
    watch->readable = event_new(base, watch->inotify, EV_READ, on_event, watch);
    watch->timer = evtimer_new(base, on_event, watch);
    if (!watch->readable || !watch->timer) {
        export_watch_stop(watch);
        return NULL;
    }
    event_active(watch->timer, EV_TIMEOUT, 0);
    return watch;
}

bool export_watch_stop(struct export_watch *watch)
{
    int waited = 0;

    if (!watch)
        return true;
    if (watch->readable)
        event_free(watch->readable);
    if (watch->timer)
        event_free(watch->timer);
    for (size_t i = 0; i < watch->server->export_count; i++) {
        for (; watch->probes[i].is_running; waited++) {
            if (waited == STOP_MILLISECONDS)
                return false;
            poll(NULL, 0, 1);
        }
    }
    if (watch->inotify >= 0)
        close(watch->inotify);
    free(watch);
    return true;
}
