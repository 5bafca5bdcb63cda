/* The result of a run, as JSON; ninepin-verify(1) lists the fields. The text is printed from the
 * JSON, so that the two always agree and a merged report prints like any other.
 *
 * For the main thread, once the workers have ended. The run is borrowed for the call. */
#pragma once

#include "client/verify/run/run.h"

enum {
    REPORT_FORMAT = 1
};

/* A new reference, or NULL if out of memory. */
json_t *report_of_run(const struct run *run);

/* A member that should be an integer; 0 if it is not. */
static inline json_int_t report_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}
