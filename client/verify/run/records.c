#include "client/verify/run/records.h"

#include "client/verify/engine/probe.h"
#include "client/verify/format/statefile.h"
#include "common/base.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    SAMPLES = 16, /* of each record, to recognize its file */
};

static int out_of_memory(void)
{
    log_line("no memory for the state");
    return EXIT_IO_ERROR;
}

static int save(struct worker_context *context)
{
    int error = context->state_path ? statefile_save(&context->state, context->state_path) : 0;

    if (error)
        log_line("cannot save %s: %s", context->state_path, strerror(-error));
    return error ? EXIT_IO_ERROR : EXIT_SUCCESS;
}

static int load_earlier_runs(struct state *state, const char *path)
{
    struct problem problem = {0};
    struct state_record *record;
    struct stat status;

    if (stat(path, &status) != 0 || status.st_size == 0)
        return 0;
    int error = statefile_load(state, path, &problem);
    if (error == -EINVAL) {
        log_line("state file %s: %s; starting it afresh", path, problem.text);
        state_free(state);
        state_init(state);
        return 0;
    }
    TAILQ_FOREACH (record, &state->records, link)
        record->kept = true;
    return error;
}

int records_open(struct worker_context *context, const char *path, bool writes)
{
    struct problem problem = {0};

    *(writes ? &context->state_path : &context->loaded_from) = path;
    context->keeps_records |= writes;
    int error = writes ? statefile_may_replace(path, &problem)
                       : statefile_load(&context->state, path, &problem);
    if (!error && writes)
        error = load_earlier_runs(&context->state, path);
    if (error == -EINVAL && problem.line)
        log_line("%s:%u: %s", path, problem.line, problem.text);
    else if (error)
        log_line("state file %s: %s", path, error == -EINVAL ? problem.text : strerror(-error));
    if (!error)
        return EXIT_SUCCESS;
    return error == -EINVAL ? EXIT_USAGE : EXIT_IO_ERROR;
}

/* The next kept record of the same path, or NULL. */
static struct state_record *next_of_path(const struct state_record *record)
{
    struct state_record *next = state_next_named(record);

    while (next && next->kept && !state_same_path(next, record))
        next = state_next_named(next);
    return next && next->kept ? next : NULL;
}

static bool was_recorded(const struct stamp_tag *tag, const struct state_record *first)
{
    for (const struct state_record *record = first; record; record = next_of_path(record)) {
        struct stamp_tag recorded = stamp_tag_of(&record->stamp);
        if (tag->writer == recorded.writer && tag->name == recorded.name)
            return true;
    }
    return false;
}

enum evidence {
    NOTHING_DURABLE, /* so the records demand nothing */
    NOT_FOUND,
    FOUND,
    UNREADABLE,
};

/* Looks in the file for data of the records that have the path of `first`. */
static enum evidence find_evidence(struct engine *engine, const struct target *target,
                                   const struct state_record *first)
{
    enum evidence evidence = NOTHING_DURABLE;
    struct stamp_tag tag;

    for (const struct state_record *record = first; record; record = next_of_path(record)) {
        uint64_t interval = record->stamp.interval, samples = 0;
        for (uint64_t offset = record->stamp.offset;
             offset < state_record_end(record) && samples < SAMPLES;) {
            struct state_range range = state_range_at(record, offset);
            if (!range.durable) {
                offset = range.offset + range.length;
                continue;
            }
            enum probe_result result = probe_page(engine, &target->file, offset, &tag);
            if (result == PROBE_FAILED)
                return UNREADABLE;
            if (result == PROBE_STAMPED && was_recorded(&tag, first))
                return FOUND;
            evidence = NOT_FOUND;
            samples++;
            offset += roundup(record->length / SAMPLES + 1, interval);
        }
    }
    return evidence;
}

static int adopt(struct state_record *first, const char *path)
{
    for (struct state_record *record = first, *next; record; record = next) {
        char *copy = strdup(path);
        if (!copy)
            return out_of_memory();
        next = next_of_path(record);
        free(record->path);
        record->path = copy;
        record->confirmed = true;
    }
    return EXIT_SUCCESS;
}

static void drop(struct state *state, struct state_record *first)
{
    for (struct state_record *record = first, *next; record; record = next) {
        next = next_of_path(record);
        state_remove(state, record);
    }
}

/* The first kept record from `record` on that has its name and awaits a decision. */
static struct state_record *next_candidate(struct state_record *record)
{
    for (; record && record->kept; record = state_next_named(record)) {
        if (!record->confirmed)
            return record;
    }
    return NULL;
}

/* Without this, a file that was removed, discarded or formatted between two runs would fail its
 * next check for want of the first run's data. */
int records_confirm(struct worker *worker, const struct target *target)
{
    struct state *state = &worker->context->state;
    uint32_t name = stamp_name(target->id);
    struct state_record *record = state_first_named(state, name);
    int status = EXIT_SUCCESS;

    while (!status && (record = next_candidate(record))) {
        bool same_path = strcmp(record->path, target->path) == 0;
        enum evidence evidence = find_evidence(worker->queue.engine, target, record);
        if (evidence == FOUND || (same_path && evidence == UNREADABLE)) {
            status = adopt(record, target->path);
        } else if (same_path) {
            if (evidence == NOT_FOUND && target->file.size > 0)
                log_limited(&worker->log_limit,
                            "%s shows nothing of what %s recorded, so that is forgotten",
                            target->path, worker->context->state_path);
            drop(state, record);
            record = state_first_named(state, name);
        } else {
            record = state_next_named(record);
        }
    }
    return status;
}

static bool is_state_file(const struct worker_context *context, const struct target *target)
{
    struct stat status;

    return context->state_path && !context->server && stat(context->state_path, &status) == 0 &&
           status.st_dev == target->file.device && status.st_ino == target->file.inode;
}

int records_begin_stage(struct worker_context *context, struct target_cursor all)
{
    while (next_target(&all)) {
        struct target *target = all.target;
        if (target->basis != TARGET_OWN_WRITES || all.worker->job.engine == JOB_NULL ||
            !job_is_tracked(&all.worker->job))
            continue;
        if (is_state_file(context, target)) {
            log_line("%s cannot hold both the data and the state", target->path);
            return EXIT_USAGE;
        }
        target->record = state_add(&context->state, target->path, all.worker->job.pattern,
                                   &target->stamp, target->length);
        if (!target->record)
            return out_of_memory();
    }
    return save(context);
}

int records_end_stage(struct worker_context *context, struct target_cursor all)
{
    const struct state_record *first = TAILQ_FIRST(&context->state.records);
    bool changed = context->state_path && first && first->kept;

    if (changed)
        state_prune(&context->state);
    while (next_target(&all)) {
        if (all.target->removed)
            state_forget(&context->state, all.target->path);
        changed |= all.target->removed;
    }
    return changed ? save(context) : EXIT_SUCCESS;
}

void records_mention_unused(const struct worker_context *context)
{
    const struct state_record *record;
    struct log_limit limit = {0};

    TAILQ_FOREACH (record, &context->state.records, link) {
        if (!record->used)
            log_limited(&limit,
                        "not checked: %s also records %" PRIu64 " bytes at offset %" PRIu64
                        " of %s",
                        context->loaded_from, record->length, record->stamp.offset, record->path);
    }
}
