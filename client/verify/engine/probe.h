/* A look at one page of an open file, to see whose data it holds.
 *
 * For the engine's thread, while no other I/O is in flight. */
#pragma once

#include "client/verify/engine/engine.h"
#include "client/verify/format/stamp.h"

enum {
    PROBE_SIZE = 4096
};

enum probe_result {
    PROBE_STAMPED,
    PROBE_ZEROS, /* or past the end of the file */
    PROBE_FOREIGN,
    PROBE_FAILED,
};

/* Reads the page that holds `offset`. For PROBE_STAMPED, `tag` is the first stamp or tag from that
 * offset on. */
enum probe_result probe_page(struct engine *engine, const struct engine_file *file, uint64_t offset,
                             struct stamp_tag *tag);
