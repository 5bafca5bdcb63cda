#include "client/verify/files/tree_state.h"

#include "client/verify/format/sealed_file.h"
#include "common/base.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAGIC "ninepin-verify tree "
#define HEADER MAGIC "1\n"

enum {
    MAX_FILE_SIZE = 64 * 1024,
    SAVE_PAUSE = 4, /* between saves, wait this many times as long as the last one took */
};

static const char *const stage_names[TREE_STAGES] = {"creating", "writing", "moving", "complete",
                                                     "removing"};

void tree_state_init(struct tree_state *state, const char *path)
{
    *state = (struct tree_state){.path = path, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static bool starts_with(const char *bytes, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

static bool is_between(json_int_t value, uint64_t least, uint64_t most)
{
    return value >= 0 && (uint64_t)value >= least && (uint64_t)value <= most;
}

static bool take_synced(struct tree_state *state, const json_t *counts)
{
    const json_t *count;
    size_t clone;

    state->tree.clones = json_array_size(counts);
    if (state->tree.clones == 0 || state->tree.clones > JOB_MAX_CLONES)
        return false;
    json_array_foreach (counts, clone, count) {
        if (!json_is_integer(count) || !is_between(json_integer_value(count), 0, state->tree.files))
            return false;
        state->synced[clone] = (uint64_t)json_integer_value(count);
    }
    return true;
}

static bool take_fields(struct tree_state *state, json_t *json)
{
    json_int_t run, seed, name, files, files_per_leaf, least, most;
    const char *stage;
    json_t *synced;

    if (json_unpack(json, "{sI sI sI sI sI s[II!] ss so!}", "run", &run, "randseed", &seed, "name",
                    &name, "nrfiles", &files, "files_per_directory", &files_per_leaf, "filesize",
                    &least, &most, "stage", &stage, "synced", &synced) != 0)
        return false;
    if (!is_between(name, 0, UINT32_MAX) || !is_between(files, 1, UINT32_MAX) ||
        !is_between(files_per_leaf, 1, UINT32_MAX) || !is_between(most, 0, JOB_MAX_SMALL_FILE) ||
        !is_between(least, 0, (uint64_t)most))
        return false;
    state->name = (uint32_t)name;
    state->tree = (struct tree){.run = (uint64_t)run,
                                .seed = (uint64_t)seed,
                                .files = (uint64_t)files,
                                .files_per_leaf = (uint64_t)files_per_leaf,
                                .file_size = {(uint64_t)least, (uint64_t)most}};
    for (state->stage = 0; state->stage < TREE_STAGES; state->stage++) {
        if (strcmp(stage, stage_names[state->stage]) == 0)
            return take_synced(state, synced);
    }
    return false;
}

int tree_state_parse(struct tree_state *state, const char *bytes, size_t length,
                     struct problem *problem)
{
    if (!starts_with(bytes, length, MAGIC))
        return REFUSE(problem, "not a state file of the files workload");
    if (!sealed_file_is_intact(bytes, length) && starts_with(bytes, length, MAGIC "1"))
        return REFUSE(problem, "damaged or edited: its checksum does not match");
    if (!starts_with(bytes, length, HEADER))
        return REFUSE(problem, "not in version 1 of the format: use the release that wrote it");
    json_t *json = json_loadb(bytes + strlen(HEADER),
                              length - strlen(HEADER) - SEALED_FILE_TRAILER_SIZE, 0, NULL);
    bool valid = take_fields(state, json);
    json_decref(json);
    return valid ? 0 : REFUSE(problem, "its fields are not valid");
}

/* Reads up to `*length` bytes, and sets that. Anything but a regular file gives -EINVAL. */
static int read_start(const char *path, char *bytes, size_t *length, struct problem *problem)
{
    struct stat status;

    if (stat(path, &status) != 0)
        return -errno;
    if (!S_ISREG(status.st_mode))
        return REFUSE(problem, "not a regular file");
    FILE *input = fopen(path, "re");
    if (!input)
        return -errno;
    *length = fread(bytes, 1, *length, input);
    int error = ferror(input) ? -errno : 0;
    fclose(input);
    return error;
}

int tree_state_load(struct tree_state *state, struct problem *problem)
{
    char bytes[MAX_FILE_SIZE];
    size_t length = sizeof bytes;
    int error = read_start(state->path, bytes, &length, problem);

    return error ? error : tree_state_parse(state, bytes, length, problem);
}

int tree_state_may_replace(const struct tree_state *state, struct problem *problem)
{
    char start[sizeof MAGIC];
    size_t length = sizeof start;
    int error = read_start(state->path, start, &length, problem);

    if (error)
        return error == -ENOENT ? 0 : error;
    if (length == 0 || starts_with(start, length, MAGIC))
        return 0;
    return REFUSE(problem,
                  "exists and is not a state file of the files workload: choose another name");
}

static json_t *to_json(const struct tree_state *state)
{
    const struct tree *tree = &state->tree;
    json_t *synced = json_array();

    for (size_t clone = 0; clone < tree->clones; clone++) {
        if (json_array_append_new(synced, json_integer((json_int_t)state->synced[clone])) != 0) {
            json_decref(synced);
            return NULL;
        }
    }
    return json_pack("{sI sI sI sI sI s[II] ss so}", "run", (json_int_t)tree->run, "randseed",
                     (json_int_t)tree->seed, "name", (json_int_t)state->name, "nrfiles",
                     (json_int_t)tree->files, "files_per_directory",
                     (json_int_t)tree->files_per_leaf, "filesize",
                     (json_int_t)tree->file_size.least, (json_int_t)tree->file_size.most, "stage",
                     stage_names[state->stage], "synced", synced);
}

/* With the lock held. */
static int save(struct tree_state *state)
{
    uint64_t began = clock_now();
    json_t *json = to_json(state);
    char *fields = json ? json_dumps(json, 0) : NULL, *text = NULL;
    int length = fields ? asprintf(&text, HEADER "%s\n", fields) : -1;
    int error = length < 0 ? -ENOMEM : sealed_file_replace(state->path, text, (size_t)length);

    if (length >= 0)
        free(text);
    free(fields);
    json_decref(json);
    uint64_t ended = clock_now();
    state->next_save = ended + SAVE_PAUSE * (ended - began);
    return error;
}

int tree_state_enter(struct tree_state *state, enum tree_stage stage)
{
    pthread_mutex_lock(&state->lock);
    state->stage = stage;
    int error = state->path ? save(state) : 0;
    pthread_mutex_unlock(&state->lock);
    return error;
}

int tree_state_note_synced(struct tree_state *state, unsigned clone, uint64_t count, bool at_once)
{
    if (!state->path)
        return 0;
    pthread_mutex_lock(&state->lock);
    state->synced[clone] = count;
    int error = at_once || clock_now() >= state->next_save ? save(state) : 0;
    pthread_mutex_unlock(&state->lock);
    return error;
}
