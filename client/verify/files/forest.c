#include "client/verify/files/forest.h"

#include "client/verify/config/job_option.h"
#include "common/base.h"

#include <stdlib.h>
#include <string.h>

static uint32_t name_of(const struct job *job)
{
    return stamp_crc(job->name, strlen(job->name));
}

/* The first option that was given and is not as the state has it, or NULL. */
static const char *contradicted_option(const struct job *job, const struct tree_state *state)
{
    const struct tree *tree = &state->tree;
    const struct {
        const char *name;
        bool differs;
    } options[] = {
        {"nrfiles", job->files != tree->files},
        {"numjobs", job->clones != tree->clones},
        {"randseed", job->seed != tree->seed},
        {"files_per_directory", job->files_per_directory != tree->files_per_leaf},
        {"filesize", job->file_size.least != tree->file_size.least ||
                         job->file_size.most != tree->file_size.most},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(options); i++) {
        if (options[i].differs && job_option_given(job, options[i].name))
            return options[i].name;
    }
    return NULL;
}

static int load_state(struct tree_state *state, const struct job *job, struct problem *problem)
{
    int error = tree_state_load(state, problem);

    if (error)
        return error;
    if (state->name != name_of(job))
        return REFUSE(problem, "it is of a job with another name: give the same --name");
    const char *option = contradicted_option(job, state);
    return option ? REFUSE(problem, "it records another %s: leave that option out", option) : 0;
}

static int open_state(struct tree_state *state, const struct job *job, const char *path)
{
    struct problem problem = {0};
    int error = 0;

    tree_state_init(state, path);
    if (job->verify_only) {
        error = load_state(state, job, &problem);
    } else {
        state->name = name_of(job);
        state->tree =
            (struct tree){stamp_new_run(),          job->seed,     job->clones, job->files,
                          job->files_per_directory, job->file_size};
        if (path)
            error = tree_state_may_replace(state, &problem);
    }
    if (!error)
        return EXIT_SUCCESS;
    log_line("state file %s: %s", path, error == -EINVAL ? problem.text : strerror(-error));
    return error == -EINVAL ? EXIT_USAGE : EXIT_IO_ERROR;
}

static bool allocate(struct walker *walker, const struct rank *rank)
{
    size_t room = (size_t)walker->tree->file_size.most + 1;
    char *path;

    if (asprintf(&path, "%s/%s.%u", walker->job->directory, walker->job->name, walker->clone) < 0)
        return false;
    walker->path = rank_path(rank, rank->files, path);
    free(path);
    walker->expected = malloc(room);
    walker->found = malloc(room);
    return walker->path && walker->expected && walker->found;
}

static int connect_walker(struct walker *walker, const struct command *command)
{
    const struct job *job = walker->job;
    struct storage_attributes unused;
    int root;

    walker->storage = command->has_server ? storage_9p_new(&command->server, walker->interrupted)
                                          : storage_local_new();
    if (!walker->storage)
        return EXIT_IO_ERROR;
    /* Dropping dirty pages would only start their write-back, in the middle of a phase. */
    walker->storage->drops_cache =
        job->invalidate && (job->verify_only || job->end_fsync || job->fsync);
    int error = walker->storage->ops->open_root(walker->storage, job->directory, &root);
    if (error) {
        log_line("cannot open %s: %s", job->directory, strerror(-error));
        return EXIT_IO_ERROR;
    }
    walker->root = root;
    if (job->verify_only)
        return EXIT_SUCCESS;
    error = walker->storage->ops->stat(walker->storage,
                                       (struct storage_entry){root, walker->top_name}, &unused);
    if (error == -ENOENT)
        return EXIT_SUCCESS;
    if (error)
        log_line("cannot look for %s: %s", walker->path, strerror(-error));
    else
        log_line("%s is there already: remove it, or choose another --name", walker->path);
    return error ? EXIT_IO_ERROR : EXIT_USAGE;
}

int forest_open(struct forest *forest, const struct command *command,
                struct timeline_set *timelines, const char *const phases[], const char *state_path)
{
    const struct job *job = forest->job = &command->jobs.jobs[0];
    struct tree_state *state = &forest->state;
    int status = open_state(state, job, state_path);

    if (status)
        return status;
    forest->walkers = calloc((size_t)state->tree.clones, sizeof *forest->walkers);
    if (!forest->walkers) {
        log_line("job %s: no memory for its clones", job->name);
        return EXIT_IO_ERROR;
    }
    while (!status && forest->count < state->tree.clones) {
        unsigned clone = (unsigned)forest->count++;
        struct walker *walker = &forest->walkers[clone];
        *walker = (struct walker){job,   &state->tree, state,     &forest->interrupted,
                                  clone, .root = -1,   .top = -1, .stage = state->stage};
        walker->written = job->verify_only && state->stage == TREE_WRITING ? state->synced[clone]
                                                                           : state->tree.files;
        if (tally_init(&walker->tally, job, phases, timelines) != 0 ||
            !allocate(walker, &command->rank)) {
            log_line("job %s: no memory for its buffers: lower filesize or numjobs", job->name);
            return EXIT_IO_ERROR;
        }
        walker->top_name = basename(walker->path);
        status = connect_walker(walker, command);
    }
    return status;
}

void forest_free(struct forest *forest)
{
    for (size_t i = 0; i < forest->count; i++) {
        struct walker *walker = &forest->walkers[i];
        if (walker->root >= 0)
            walker->storage->ops->close_directory(walker->storage, walker->root);
        if (walker->storage)
            walker->storage->ops->destroy(walker->storage);
        tally_free(&walker->tally);
        free(walker->path);
        free(walker->expected);
        free(walker->found);
    }
    free(forest->walkers);
}
