#include "client/fs/core/pipeline.h"

#define BACK_OFF (5 * SECOND) /* for which nothing is deferred after a change has failed */
/* After this long without changes, others may well have begun to work in our new directories. */
#define LONGEST_PAUSE (10 * SECOND)

enum {
    MAX_DEFERRED = 512, /* also bounds what must be looked at after a lost connection */
    MOST_FRUITLESS_CONNECTIONS = 32,
};

bool pipeline_backs_off(const struct fs *fs, uint64_t now)
{
    return fs->write_refused_at && now < fs->write_refused_at + BACK_OFF;
}

bool pipeline_may_defer(const struct fs *fs, uint64_t now)
{
    return fs->reconnector.state == RECONNECTOR_UP && !fs->stopping &&
           fs->pipeline.count < MAX_DEFERRED && !pipeline_backs_off(fs, now);
}

static bool has_paused(const struct fs *fs, uint64_t now)
{
    return fs->pipeline.count == 0 && now > fs->pipeline.active_at + LONGEST_PAUSE;
}

bool pipeline_owns_directory(const struct fs *fs, const struct inode *directory, uint64_t now)
{
    return !has_paused(fs, now) && cache_is_ours_since(directory, fs->pipeline.burst_began);
}

static bool changes_names(enum pipeline_role role)
{
    return role == MAKES_NAME || role == REMOVES_NAME || role == MOVES_NAME;
}

/* The inodes that an entry changes. Any may be NULL. */
struct concerned {
    struct inode *files[2], *directories[2];
};

static struct concerned concerned_by(const struct request *request)
{
    if (!changes_names(request->pipelined.role))
        return (struct concerned){.files = {request->inode}};
    return (struct concerned){{request->source, request->target}, {request->inode, request->other}};
}

uint64_t pipeline_last_on_others(const struct fs *fs, const struct inode *file)
{
    const struct request *request;

    TAILQ_FOREACH_REVERSE (request, &fs->pipeline.entries, request_queue, pipelined.link) {
        struct concerned concerned = concerned_by(request);
        if (request->pipelined.role != REMOVES_NAME && concerned.files[0] != file &&
            concerned.files[1] != file)
            return request->pipelined.sequence;
    }
    return 0;
}

/* The table in pipeline.h. Returns what the entry follows, and leaves its own marks. */
static uint64_t place(struct request *request, uint64_t sequence)
{
    struct pipeline_marks *marks = &request->inode->pipelined;

    switch (request->pipelined.role) {
    case MAKES_NAME:
        if (request->target)
            request->target->pipelined.creation = sequence;
        return MAX(marks->times, request->source ? request->source->pipelined.any : 0);
    case REMOVES_NAME:
        return request->fs->pipeline.last_non_removal;
    case MOVES_NAME:
        return request->fs->pipeline.last;
    case EXTENDS_FILE:
        marks->overwrite = sequence;
        return marks->append;
    case APPENDS_TO_FILE:
        marks->append = sequence;
        return MAX(marks->overwrite, marks->times);
    case OVERWRITES_FILE:
        marks->overwrite = sequence;
        return MAX(marks->append, marks->creation);
    case SHORTENS_FILE:
        marks->overwrite = sequence;
        return MAX(pipeline_last_on_others(request->fs, request->inode),
                   MAX(marks->append, marks->creation));
    case SETS_TIMES:
        marks->times = sequence;
        return 0;
    case SETS_PERMISSIONS:
        marks->permissions = sequence;
        return 0;
    case HIDES_CONTENT:
        marks->permissions = sequence;
        return request->fs->pipeline.last;
    default:
        return 0;
    }
}

void pipeline_enter(struct request *request, enum pipeline_role role, const char *name,
                    const char *new_name)
{
    struct fs *fs = request->fs;
    uint64_t sequence = request->arrival.sequence;

    if (has_paused(fs, request->arrival.time))
        fs->pipeline.burst_began = sequence;
    if (fs->pipeline.count == 0)
        fs->pipeline.progress_epoch = fs->reconnector.epoch;
    request->pipelined =
        (struct pipeline_entry){role, .name = name, .new_name = new_name, .sequence = sequence};
    request->pipelined.follows = place(request, sequence);
    fs->pipeline.last = sequence;
    if (role != REMOVES_NAME)
        fs->pipeline.last_non_removal = sequence;
    TAILQ_INSERT_TAIL(&fs->pipeline.entries, request, pipelined.link);
    fs->pipeline.count++;

    struct concerned concerned = concerned_by(request);
    for (size_t i = 0; i < ARRAY_LENGTH(concerned.files); i++) {
        if (concerned.files[i]) {
            concerned.files[i]->pipelined.any = sequence;
            cache_begin_change(&fs->cache, concerned.files[i]);
        }
        if (concerned.directories[i]) {
            concerned.directories[i]->pipelined.name = sequence;
            cache_begin_name_change(&fs->cache, concerned.directories[i]);
        }
    }
}

void pipeline_bypass(struct request *request)
{
    request->pipelined.bypasses = true;
    cache_begin_name_change(&request->fs->cache, request->inode);
    if (request->other)
        cache_begin_name_change(&request->fs->cache, request->other);
}

static void end_bypass(struct request *request)
{
    request->pipelined.bypasses = false;
    cache_end_name_change(request->inode);
    if (request->other)
        cache_end_name_change(request->other);
}

int check_turn(struct request *request)
{
    struct fs *fs = request->fs;

    if (!request_is_pipelined(request))
        return READY;
    const struct request *before = TAILQ_PREV(request, request_queue, pipelined.link);
    if (before && before->pipelined.sent_epoch != fs->reconnector.epoch)
        return request_wait(request, &fs->pipeline.parked);
    /* The server that has taken over may be an older one, which keeps no order. */
    bool goes_alone = !fs_has_feature(fs, P9_FEATURE_ORDER) ||
                      (request->in_doubt && request->pipelined.role == APPENDS_TO_FILE);
    if (before && (goes_alone || pipeline_is_pending(fs, request->pipelined.follows)))
        return request_wait(request, &fs->pipeline.waiters);
    const struct request *oldest_write = TAILQ_FIRST(&request->inode->writes);
    if (oldest_write && oldest_write->write_role == AN_ABANDONED_CHANGE &&
        !request_is_pipelined(oldest_write))
        return request_wait(request, &request->inode->waiters);
    return READY;
}

static void wake_next(struct request *request)
{
    request_wake_one(TAILQ_NEXT(request, pipelined.link), &request->fs->pipeline.parked);
}

void pipeline_note_sent(struct request *request)
{
    if (!request_is_pipelined(request))
        return;
    request->pipelined.sent_epoch = request->fs->reconnector.epoch;
    wake_next(request);
}

void pipeline_leave(struct request *request)
{
    struct fs *fs = request->fs;

    if (request->pipelined.bypasses)
        end_bypass(request);
    if (!request_is_pipelined(request))
        return;
    struct concerned concerned = concerned_by(request);
    if (request == TAILQ_FIRST(&fs->pipeline.entries))
        fs->pipeline.progress_epoch = fs->reconnector.epoch;
    wake_next(request);
    request_wake(&fs->pipeline.waiters);
    TAILQ_REMOVE(&fs->pipeline.entries, request, pipelined.link);
    fs->pipeline.count--;
    fs->pipeline.active_at = clock_now();
    request->pipelined.role = NOT_PIPELINED;
    for (size_t i = 0; i < ARRAY_LENGTH(concerned.files); i++) {
        if (concerned.files[i])
            cache_end_change(&fs->cache, concerned.files[i]);
        if (concerned.directories[i])
            cache_end_name_change(concerned.directories[i]);
    }
}

bool pipeline_outlasts_outage(const struct request *request)
{
    const struct fs *fs = request->fs;
    bool is_deferred = request_is_pipelined(request) && !request->token && !request->abandoned;
    bool may_be_awaited = request->kind->reopens && fs->pipeline.count > 0;

    return (is_deferred || may_be_awaited) && reconnector_may_return(&fs->reconnector);
}

bool pipeline_is_stuck(const struct request *request)
{
    const struct fs *fs = request->fs;

    if (request_is_pipelined(request) && request != TAILQ_FIRST(&fs->pipeline.entries))
        return false;
    return fs->reconnector.epoch - fs->pipeline.progress_epoch >= MOST_FRUITLESS_CONNECTIONS;
}

bool pipeline_is_pending(const struct fs *fs, uint64_t sequence)
{
    const struct request *oldest = TAILQ_FIRST(&fs->pipeline.entries);

    return oldest && oldest->pipelined.sequence <= sequence;
}

int check_pipeline(struct request *request, uint64_t sequence)
{
    if (!pipeline_is_pending(request->fs, MIN(sequence, request->arrival.sequence - 1)))
        return READY;
    return request_wait(request, &request->fs->pipeline.waiters);
}

const struct request *pipeline_last_on_name(const struct fs *fs, const struct inode *directory,
                                            const char *name)
{
    const struct request *request;

    if (!pipeline_is_pending(fs, directory->pipelined.name))
        return NULL;
    TAILQ_FOREACH_REVERSE (request, &fs->pipeline.entries, request_queue, pipelined.link) {
        const struct pipeline_entry *entry = &request->pipelined;
        if ((request->inode == directory && entry->name && strcmp(entry->name, name) == 0) ||
            (request->other == directory && strcmp(entry->new_name, name) == 0))
            return request;
    }
    return NULL;
}

/* A rename is sent only when it is the oldest. */
const struct request *pipeline_move_in_doubt(const struct fs *fs)
{
    const struct request *oldest = TAILQ_FIRST(&fs->pipeline.entries);

    return oldest && oldest->pipelined.role == MOVES_NAME && oldest->in_doubt ? oldest : NULL;
}
