#include "client/verify/config/rank.h"

#include "common/base.h"
#include "common/value.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Higher numbers stand for Slurm's batch, external and interactive steps. */
#define SLURM_MAX_NORMAL_STEP_ID 0xfffffff0

enum launcher {
    HYDRA,
    OPEN_MPI,
    PMIX,
    SLURM,
    LAUNCHERS
};

/* Where the ancestors do not tell which is innermost, the first here is taken. */
static const struct {
    const char *rank, *count;
} variables[LAUNCHERS] = {
    [HYDRA] = {"PMI_RANK", "PMI_SIZE"},
    [OPEN_MPI] = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    [PMIX] = {"PMIX_RANK", "SLURM_NTASKS"},
    [SLURM] = {"SLURM_PROCID", "SLURM_NTASKS"},
};

static bool read_number(const char *variable, uint64_t maximum, uint64_t *number)
{
    const char *text = getenv(variable);

    return text && value_parse_number(text, maximum, number) == 0;
}

static struct rank rank_of(enum launcher launcher)
{
    uint64_t own, count, step;

    if (!read_number(variables[launcher].rank, RANK_MAX, &own))
        return (struct rank){0};
    /* sbatch and salloc set SLURM_PROCID to 0 for their one script or shell, but only srun starts
     * an ordinary step. Any other rank counts even if a wrapper has dropped the step's variable, or
     * all ranks would write one file. */
    if (launcher == SLURM && own == 0 &&
        !read_number("SLURM_STEP_ID", SLURM_MAX_NORMAL_STEP_ID, &step))
        return (struct rank){0};
    bool counted = read_number(variables[launcher].count, RANK_MAX, &count) && own < count;
    return (struct rank){true, own, counted ? count : 0, own};
}

static FILE *open_in_proc(pid_t process, const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "/proc/%d/%s", process, name);
    return fopen(path, "re");
}

/* Whether the process is known to have started without the value that this one has. */
static bool lacks(pid_t process, const char *variable)
{
    const char *value = getenv(variable);
    FILE *entries = value ? open_in_proc(process, "environ") : NULL;
    size_t length = strlen(variable), capacity = 0;
    char *entry = NULL;
    bool found = false;

    if (!entries)
        return false;
    while (!found && getdelim(&entry, &capacity, '\0', entries) > 0)
        found = strncmp(entry, variable, length) == 0 && entry[length] == '=' &&
                strcmp(entry + length + 1, value) == 0;
    free(entry);
    fclose(entries);
    return !found;
}

/* Returns the parent of a process, or 0, and says whether the process itself is slurmstepd. That
 * belongs to root, so its environment cannot be read. */
static pid_t inspect(pid_t process, bool *is_slurm)
{
    FILE *status = open_in_proc(process, "status");
    char line[128];
    pid_t parent = 0;

    *is_slurm = false;
    if (!status)
        return 0;
    while (!parent && fgets(line, sizeof line, status)) {
        *is_slurm |= strcmp(line, "Name:\tslurmstepd\n") == 0;
        if (strncmp(line, "PPid:", strlen("PPid:")) == 0)
            parent = (pid_t)strtol(line + strlen("PPid:"), NULL, 10);
    }
    fclose(status);
    return parent;
}

/* Launchers nest, and a process inherits the variables of all of them. The innermost is the nearest
 * ancestor that did not itself start with the values that it passed on. */
struct rank rank_from_environment(void)
{
    struct rank ranks[LAUNCHERS], first = {0};

    for (enum launcher launcher = 0; launcher < LAUNCHERS; launcher++) {
        ranks[launcher] = rank_of(launcher);
        if (!first.present)
            first = ranks[launcher];
    }
    for (pid_t process = getppid(), parent; first.present && process > 0; process = parent) {
        bool is_slurm;
        parent = inspect(process, &is_slurm);
        if (is_slurm)
            return ranks[SLURM];
        for (enum launcher launcher = 0; launcher < LAUNCHERS; launcher++) {
            if (ranks[launcher].present && (lacks(process, variables[launcher].rank) ||
                                            lacks(process, variables[launcher].count)))
                return ranks[launcher];
        }
    }
    return first;
}

char *rank_path(const struct rank *rank, uint64_t number, const char *path)
{
    char *result;

    if (!rank->present)
        return strdup(path);
    return asprintf(&result, "%s.rank%" PRIu64, path, number) < 0 ? NULL : result;
}
