#include "client/verify/coherence/coherence.h"

#include "client/verify/coherence/close_to_open.h"
#include "client/verify/coherence/sharing.h"
#include "client/verify/coherence/visibility.h"
#include "client/verify/report/fields.h"
#include "client/verify/run/thread_group.h"
#include "common/base.h"

#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Once the delays have taken this long, further rounds go without them. */
#define DELAY_BUDGET (10 * SECOND)

enum {
    /* The new directory is in no cache, so it gets this share of the timeout to show. */
    FIRST_PATIENCE_SHARE = 10
};

static const struct {
    bool (*run)(struct probe *probe);
    bool sized; /* it runs on a small file and on a large one */
} checks[] = {
    {check_create, true},      {check_overwrite, true}, {check_append, true},
    {check_truncate, true},    {check_rename, true},    {check_shared_append, false},
    {check_range_lock, false}, {check_flock, false},
};

/* Those of `checks`, and then those of enum visibility. */
static const char *const phase_names[] = {
    "create",   "overwrite", "append",     "truncate", "rename", "shared_append", "lock",  "flock",
    "new_name", "listing",   "moved_name", "removal",  "size",   "mode",          "mtime", NULL,
};
static_assert(ARRAY_LENGTH(phase_names) == ARRAY_LENGTH(checks) + VISIBILITIES + 1,
              "a name for each");

struct coherence {
    const struct job *job;
    int roots[2]; /* --directory and --peer, or -1 */
    struct side sides[2];
    char name[NAME_MAX + 1]; /* of the directory that was made; empty before */
    atomic_int interrupted;
    _Atomic uint64_t round;
    uint64_t delay_time;
    int start_status; /* the exit code if it could not start */
    struct probe probe;
};

static bool may_go_on(const struct coherence *coherence)
{
    return coherence->probe.tally.error_count == 0 && !coherence->interrupted;
}

static bool may_start_more(const struct coherence *coherence)
{
    return may_go_on(coherence) &&
           (coherence->probe.tally.fault_count == 0 || (coherence->job->tolerated & JOB_BAD_DATA));
}

/* Runs one check or measures one delay, in one direction. */
static bool run_phase(struct coherence *coherence, size_t phase, size_t writer)
{
    struct probe *probe = &coherence->probe;
    bool is_check = phase < ARRAY_LENGTH(checks);
    uint64_t began = clock_now(), bytes = probe->tally.checked_bytes;

    probe->writer = &coherence->sides[writer];
    probe->reader = &coherence->sides[!writer];
    tally_begin_phase(&probe->tally, phase);
    bool passed = is_check
                      ? checks[phase].run(probe)
                      : visibility_measure(probe, (enum visibility)(phase - ARRAY_LENGTH(checks)));
    if (passed && is_check)
        tally_count(&probe->tally, began, probe->tally.checked_bytes - bytes);
    tally_end_phase(&probe->tally);
    probe_end_file(probe);
    return passed;
}

static void run_checks(struct coherence *coherence)
{
    for (size_t check = 0; check < ARRAY_LENGTH(checks); check++) {
        for (size_t turn = 0; turn < (checks[check].sized ? 4U : 2U) && may_go_on(coherence);
             turn++) {
            coherence->probe.large = turn >= 2;
            run_phase(coherence, check, turn % 2);
        }
    }
}

static void measure_delays(struct coherence *coherence)
{
    uint64_t began = clock_now();

    for (size_t step = 0; step < 2 * VISIBILITIES && may_go_on(coherence); step++) {
        /* Each further change that never shows would cost the whole timeout again. */
        if (!run_phase(coherence, ARRAY_LENGTH(checks) + step / 2, step % 2)) {
            coherence->delay_time = DELAY_BUDGET;
            break;
        }
    }
    coherence->delay_time += clock_now() - began;
}

static void run_rounds(struct coherence *coherence)
{
    const struct job *job = coherence->job;
    uint64_t deadline = job->runtime ? clock_now() + job->runtime : UINT64_MAX;

    do {
        run_checks(coherence);
        if (may_start_more(coherence) && coherence->delay_time < DELAY_BUDGET)
            measure_delays(coherence);
        coherence->round++;
    } while ((job->time_based || coherence->round < job->loops) && clock_now() < deadline &&
             may_start_more(coherence));
}

static void print_progress(void *context)
{
    const struct coherence *coherence = context;

    fprintf(stderr, "round %" PRIu64, coherence->round + 1);
}

static int peer_has_directory(const void *context)
{
    const struct coherence *coherence = context;

    return probe_exists(coherence->roots[1], coherence->name);
}

static int cannot(const char *what, const char *path, int error)
{
    log_line("cannot %s %s: %s", what, path, strerror(error));
    return EXIT_IO_ERROR;
}

static void mention_one_mount(const struct coherence *coherence)
{
    struct stat one, other;

    if (fstat(coherence->sides[0].directory, &one) == 0 &&
        fstat(coherence->sides[1].directory, &other) == 0 && one.st_dev == other.st_dev)
        log_line("%s and %s share one cache, so this shows nothing of two clients",
                 coherence->job->directory, coherence->job->peer);
}

/* Makes the directory through one side, and opens it through both. */
static int open_sides(struct coherence *coherence)
{
    const struct job *job = coherence->job;
    const char *paths[] = {job->directory, job->peer};
    char name[sizeof coherence->name];

    snprintf(name, sizeof name, "%.200s.coherence.%" PRIx64, job->name, coherence->probe.run);
    for (size_t i = 0; i < 2; i++) {
        snprintf(coherence->sides[i].path, sizeof coherence->sides[i].path, "%s/%s", paths[i],
                 name);
        coherence->roots[i] = open(paths[i], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (coherence->roots[i] < 0)
            return cannot("open", paths[i], errno);
    }
    if (mkdirat(coherence->roots[0], name, 0777) != 0)
        return cannot("make", coherence->sides[0].path, errno);
    memcpy(coherence->name, name, sizeof name);
    int result = probe_await(&coherence->probe, coherence->probe.patience / FIRST_PATIENCE_SHARE,
                             peer_has_directory, coherence);
    if (result == -ETIME) {
        log_line("%s and %s do not lead to one directory: what was made in the first does not show "
                 "in the second",
                 paths[0], paths[1]);
        return EXIT_USAGE;
    }
    if (result == -EINTR)
        return EXIT_SIGNAL + coherence->interrupted;
    for (size_t i = 0; i < 2; i++) {
        coherence->sides[i].directory =
            openat(coherence->roots[i], name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (coherence->sides[i].directory < 0)
            return cannot("open", coherence->sides[i].path, errno);
    }
    mention_one_mount(coherence);
    return EXIT_SUCCESS;
}

static void start(void *context, size_t index)
{
    struct coherence *coherence = context;

    (void)index;
    coherence->start_status = open_sides(coherence);
    if (coherence->start_status != EXIT_SUCCESS)
        return;
    timeline_begin(coherence->probe.tally.timeline);
    run_rounds(coherence);
    timeline_end(coherence->probe.tally.timeline);
}

static void close_sides(struct coherence *coherence)
{
    for (size_t i = 0; i < 2; i++) {
        if (coherence->sides[i].directory >= 0)
            close(coherence->sides[i].directory);
    }
    if (*coherence->name && unlinkat(coherence->roots[0], coherence->name, AT_REMOVEDIR) != 0)
        cannot("remove", coherence->sides[0].path, errno);
    for (size_t i = 0; i < 2; i++) {
        if (coherence->roots[i] >= 0)
            close(coherence->roots[i]);
    }
}

static struct outcome run_and_sum_up(struct coherence *coherence)
{
    const struct job *job = coherence->job;
    struct tally *tally = &coherence->probe.tally;
    struct thread_group threads = {.count = 1,
                                   .context = coherence,
                                   .interrupted = &coherence->interrupted,
                                   .print_progress = print_progress};

    thread_group_begin(&threads);
    int error = thread_group_run(&threads, start);
    close_sides(coherence);
    thread_group_end(&threads);
    if (error)
        return (struct outcome){.exit_status = cannot("start", "a thread", -error)};
    if (coherence->start_status != EXIT_SUCCESS)
        return (struct outcome){.exit_status = coherence->start_status};
    json_t *options = json_pack("{ss so so so}", "workload", "coherence", "directory",
                                field_text(job->directory), "peer", field_text(job->peer), "loops",
                                json_sprintf("%" PRIu64, coherence->round));
    return (struct outcome){tally_status(tally, coherence->interrupted), true,
                            json_pack("[o]", tally_to_json(tally, options, ARRAY_LENGTH(checks)))};
}

struct outcome coherence_run(const struct command *command, struct timeline_set *timelines)
{
    const struct job *job = &command->jobs.jobs[0];
    struct coherence *coherence = calloc(1, sizeof *coherence);
    struct outcome outcome = {.exit_status = EXIT_IO_ERROR};

    if (coherence && tally_init(&coherence->probe.tally, job, phase_names, timelines) == 0) {
        struct probe *probe = &coherence->probe;
        coherence->job = job;
        for (size_t i = 0; i < 2; i++)
            coherence->roots[i] = coherence->sides[i].directory = -1;
        probe->patience = command->server.timeout ? command->server.timeout : UINT64_MAX;
        probe->interrupted = &coherence->interrupted;
        probe->run = stamp_new_run();
        probe->seed = job->seed;
        outcome = run_and_sum_up(coherence);
    } else {
        log_line("job %s: no memory for its buffers", job->name);
    }
    if (coherence)
        tally_free(&coherence->probe.tally);
    free(coherence);
    return outcome;
}
