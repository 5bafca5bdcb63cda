#include "client/verify/config/rank.h"

#include "common/base.h"
#include "common/value.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool read_number(const char *variable, uint64_t *number)
{
    const char *text = variable ? getenv(variable) : NULL;

    if (!text)
        return false;
    return value_parse_number(text, RANK_MAX, number) == 0;
}

struct rank rank_from_environment(void)
{
    /* MPI comes first: inside a Slurm allocation, all of its ranks inherit one SLURM_PROCID. */
    static const struct {
        const char *rank, *count;
    } launchers[] = {
        {"PMI_RANK", "PMI_SIZE"},
        {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        {"PMIX_RANK", "SLURM_NTASKS"},
        {"SLURM_PROCID", "SLURM_NTASKS"},
    };

    for (size_t i = 0; i < ARRAY_LENGTH(launchers); i++) {
        uint64_t own, count;
        if (!read_number(launchers[i].rank, &own))
            continue;
        bool counted = read_number(launchers[i].count, &count) && own < count;
        return (struct rank){true, own, counted ? count : 0, own};
    }
    return (struct rank){0};
}

char *rank_path(const struct rank *rank, uint64_t number, const char *path)
{
    char *result;

    if (!rank->present)
        return strdup(path);
    return asprintf(&result, "%s.rank%" PRIu64, path, number) < 0 ? NULL : result;
}
