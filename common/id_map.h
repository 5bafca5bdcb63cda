/* Translates uids or gids between a client's numbers and the host's. Once built, a map does not
 * change, so any thread may read it. A zeroed map leaves every id as it is. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ID_NONE UINT32_MAX /* no valid id: what chown(2) writes as -1 */
#define NOBODY 65534       /* the kernel's overflow id, as a user and as a group */

enum {
    ID_MAP_MAX_RANGES = 340, /* in each direction, as in a user namespace */
};

struct id_range {
    uint32_t first, count;
    uint32_t target; /* what `first` becomes */
    bool squashes;   /* all of the range becomes `target`, which may then be ID_NONE */
};

struct id_ranges {
    struct id_range *each;
    size_t count;
};

struct id_map {
    struct id_ranges to_host, to_client;
    bool is_closed; /* an id in no range is unmapped; otherwise it stays as it is */
};

struct id_maps {
    struct id_map uids, gids;
};

/* These two return NULL, or a static phrase that says what is wrong with `text`. The first takes
 * CLIENT:HOST[:COUNT] and closes the map. The second takes a value of virtiofsd's --translate-uid,
 * and leaves the map open. One map takes only one of the two forms. */
const char *id_map_add(struct id_map *map, const char *text);
const char *id_map_add_translation(struct id_map *map, const char *text);
/* Frees the ranges, and leaves the map zeroed. */
void id_map_clear(struct id_map *map);

bool id_map_is_empty(const struct id_map *map);
/* Returns ID_NONE for an id that is unmapped. */
uint32_t id_map_to_host(const struct id_map *map, uint32_t id);
/* Returns NOBODY for an id that is unmapped. */
uint32_t id_map_to_client(const struct id_map *map, uint32_t id);
/* Whether any of a client's ids becomes this one of the host's. */
bool id_map_reaches(const struct id_map *map, uint32_t host_id);
