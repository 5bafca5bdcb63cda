#include "client/verify/files/files.h"

#include "client/verify/files/forest.h"
#include "client/verify/files/tree_changes.h"
#include "client/verify/files/tree_checks.h"
#include "client/verify/report/fields.h"
#include "client/verify/report/job_sum.h"
#include "client/verify/run/thread_group.h"
#include "client/verify/stage/run.h"
#include "common/base.h"

#include <inttypes.h>
#include <stdlib.h>

enum phase {
    PHASE_MKDIR,
    PHASE_CREATE,
    PHASE_WRITE,
    PHASE_SYNC,
    PHASE_STAT,
    PHASE_LIST,
    PHASE_READ,
    PHASE_RENAME,
    PHASE_LINK,
    PHASE_CHECK,
    PHASE_REMOVE,
    PHASE_RMDIR,
    PHASES
};

static const char *const phase_names[PHASES + 1] = {"mkdir", "create", "write",  "sync",
                                                    "stat",  "list",   "read",   "rename",
                                                    "link",  "check",  "remove", "rmdir"};

struct files {
    struct forest forest;
    struct thread_group threads;
    bool durable; /* it syncs what it has done, so that the state can promise it */
    bool removed;

    /* What the threads are doing. */
    enum phase phase;
    void (*step)(struct walker *walker);
    bool timed;
};

static void print_progress(void *context)
{
    const struct files *files = context;
    const struct forest *forest = &files->forest;
    uint64_t done = 0;

    for (size_t i = 0; i < forest->count; i++)
        done += forest->walkers[i].done;
    fprintf(stderr, "%s: %" PRIu64 " of %" PRIu64 " files", phase_names[files->phase], done,
            forest->state.tree.files * forest->count);
}

static void run_step(void *context, size_t index)
{
    const struct files *files = context;
    struct walker *walker = &files->forest.walkers[index];

    tally_begin_phase(&walker->tally, files->phase);
    walker->done = 0;
    files->step(walker);
    walker_close_tree(walker);
    if (files->timed)
        tally_end_phase(&walker->tally);
}

static int status_of(const struct forest *forest)
{
    int status = EXIT_SUCCESS;

    for (size_t i = 0; i < forest->count; i++)
        status =
            run_worse_status(status, tally_status(&forest->walkers[i].tally, forest->interrupted));
    return status;
}

/* Errors that are no one clone's go to the first. */
static void fail(struct files *files, const char *what, const char *object, int error)
{
    if (error)
        tally_fail(&files->forest.walkers[0].tally, what, object, error, NULL);
}

static void run_on_all(struct files *files, enum phase phase, void (*step)(struct walker *),
                       bool timed)
{
    files->phase = phase;
    files->step = step;
    files->timed = timed;
    fail(files, "start", "a thread for each job", thread_group_run(&files->threads, run_step));
}

/* After any fault nothing more is changed, so that the evidence stays. */
static bool may_change(const struct files *files)
{
    return status_of(&files->forest) == EXIT_SUCCESS;
}

static void change(struct files *files, enum phase phase, void (*step)(struct walker *))
{
    if (may_change(files))
        run_on_all(files, phase, step, true);
}

static void expect_stage(struct files *files, enum tree_stage stage)
{
    for (size_t i = 0; i < files->forest.count; i++)
        files->forest.walkers[i].stage = stage;
}

static void record_stage(struct files *files, enum tree_stage stage)
{
    struct tree_state *state = &files->forest.state;

    fail(files, "save", state->path, tree_state_enter(state, stage));
}

/* For a stage that promises names: makes them durable first. */
static void reach_stage(struct files *files, enum tree_stage stage)
{
    expect_stage(files, stage);
    if (files->durable && may_change(files))
        run_on_all(files, files->phase, tree_sync_directories, false);
    if (files->durable && may_change(files))
        record_stage(files, stage);
}

/* The three checks go on after bad data, so as to list all of it. `again` counts them as one
 * phase. */
static void check(struct files *files, bool again)
{
    static const struct {
        enum phase phase;
        void (*step)(struct walker *walker);
    } checks[] = {{PHASE_STAT, tree_check_attributes},
                  {PHASE_LIST, tree_check_listings},
                  {PHASE_READ, tree_check_contents}};

    for (size_t i = 0; i < ARRAY_LENGTH(checks); i++)
        run_on_all(files, again ? PHASE_CHECK : checks[i].phase, checks[i].step, true);
}

static void build(struct files *files)
{
    const struct job *job = files->forest.job;

    /* Saved before the first change, or after a crash an older file would be taken for this run's.
     */
    record_stage(files, TREE_CREATING);
    change(files, PHASE_MKDIR, tree_make_directories);
    change(files, PHASE_CREATE, tree_create_files);
    reach_stage(files, TREE_WRITING);
    change(files, PHASE_WRITE, tree_write_files);
    if (files->durable && !job->fsync)
        change(files, PHASE_SYNC, tree_sync_files);
    /* Saves the last syncs, also after an error or an interrupt. */
    if (files->forest.state.stage == TREE_WRITING)
        record_stage(files, TREE_WRITING);
    if (!may_change(files))
        return;
    check(files, false);
    if (files->durable && may_change(files))
        record_stage(files, TREE_MOVING);
    change(files, PHASE_RENAME, tree_rename_files);
    change(files, PHASE_LINK, tree_link_files);
    reach_stage(files, TREE_COMPLETE);
    if (may_change(files))
        check(files, true);
}

static void remove_trees(struct files *files)
{
    if (may_change(files))
        record_stage(files, TREE_REMOVING);
    change(files, PHASE_REMOVE, tree_remove_files);
    change(files, PHASE_RMDIR, tree_remove_directories);
    files->removed = may_change(files);
}

/* Why the state promises nothing, or NULL if it does. */
static const char *why_uncheckable(const struct tree_state *state)
{
    if (state->stage == TREE_CREATING)
        return "no file was recorded as synced";
    return state->stage == TREE_REMOVING ? "the files were removed" : NULL;
}

static void run_phases(struct files *files)
{
    struct forest *forest = &files->forest;
    const struct job *job = forest->job;
    const char *uncheckable = job->verify_only ? why_uncheckable(&forest->state) : NULL;

    for (size_t i = 0; i < forest->count; i++)
        timeline_begin(forest->walkers[i].tally.timeline);
    thread_group_begin(&files->threads);
    if (!job->verify_only)
        build(files);
    else if (!uncheckable)
        check(files, false);
    if (job->unlink)
        remove_trees(files);
    thread_group_end(&files->threads);
    if (uncheckable)
        tally_fail(&forest->walkers[0].tally, "check", job->directory, -ENODATA, uncheckable);
    for (size_t i = 0; i < forest->count; i++) {
        struct tally *tally = &forest->walkers[i].tally;
        timeline_end(tally->timeline);
        tally->unchecked_files = forest->state.tree.files - tally->checked_files;
    }
    if (job->unlink && !files->removed && forest->walkers[0].tally.stats[PHASE_MKDIR].count > 0)
        log_line("leaving %s%s as it is", forest->walkers[0].path,
                 forest->count > 1 ? " and the other clones' trees, each" : "");
}

/* Strings, as in fio. */
static json_t *options_to_json(const struct forest *forest)
{
    const struct tree *tree = &forest->state.tree;

    return json_pack(
        "{ss so so so so so ss}", "workload", "files", "directory",
        field_text(forest->job->directory), "nrfiles", json_sprintf("%" PRIu64, tree->files),
        "numjobs", json_sprintf("%" PRIu64, tree->clones), "filesize",
        json_sprintf("%" PRIu64 "-%" PRIu64, tree->file_size.least, tree->file_size.most),
        "files_per_directory", json_sprintf("%" PRIu64, tree->files_per_leaf), "ioengine",
        forest->walkers[0].storage->ops->name);
}

/* The clones are always joined, since they go through the phases together. */
static json_t *jobs_to_json(const struct forest *forest)
{
    json_t *jobs = json_array();

    for (size_t i = 0; i < forest->count; i++) {
        json_t *job = tally_to_json(&forest->walkers[i].tally, options_to_json(forest), PHASES);
        if (!job_sum_append(jobs, job, true)) {
            json_decref(jobs);
            return NULL;
        }
    }
    return jobs;
}

struct outcome files_run(const struct command *command, struct timeline_set *timelines,
                         const char *state_path)
{
    struct files files = {0};
    struct forest *forest = &files.forest;
    struct outcome outcome = {.exit_status =
                                  forest_open(forest, command, timelines, phase_names, state_path)};

    if (outcome.exit_status == EXIT_SUCCESS) {
        files.durable = forest->job->end_fsync || forest->job->fsync;
        files.threads = (struct thread_group){.count = forest->count,
                                              .context = &files,
                                              .interrupted = &forest->interrupted,
                                              .print_progress = print_progress};
        run_phases(&files);
        outcome = (struct outcome){status_of(forest), true, jobs_to_json(forest)};
    }
    forest_free(forest);
    return outcome;
}
