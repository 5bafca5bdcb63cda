/* The order of the fields in each message and record, as calls on the cursor of wire.h. Private to
 * proto/. The table is constant, so any thread may use it. */
#pragma once

#include "proto/wire.h"

struct layout {
    const char *name;
    bool starts_with_fid;
    void (*fields)(struct wire *wire,
                   struct p9_message *message); /* those after the fid; NULL if none */
};

/* NULL for an unknown type. */
const struct layout *layout_of(uint8_t type);

void layout_entry(struct wire *wire, struct p9_entry *entry, bool with_attributes);
void layout_export(struct wire *wire, struct p9_export *export);
void layout_change(struct wire *wire, struct p9_change *change, bool with_events);
