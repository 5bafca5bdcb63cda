/* Every option of ninepin-virtiofsd that sets something or is refused, and what it does. */
#pragma once

#include "client/virtiofs/options.h"

#include <getopt.h>

struct option_entry {
    const char *name;
    int has_arg; /* as in struct option */
    /* Returns NULL, or a static phrase that says why it cannot be done. `value` is borrowed for as
     * long as the options live, and is NULL for an option that has none. */
    const char *(*apply)(struct options *options, const struct option_entry *entry,
                         const char *value);
    size_t field; /* an offset in struct options, for an `apply` that several entries share */
    const char *refusal; /* why the option is refused, if there is no `apply` */
};

extern const struct option_entry option_table[];
extern const size_t option_count;
