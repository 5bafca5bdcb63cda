/* One example of every message, as a value and as the bytes that the specification gives it. */
#pragma once

#include "proto/message.h"

struct example {
    const char *name;
    uint8_t type;              /* the specification's number */
    struct p9_message message; /* without type and tag */
    const char *body;          /* what follows the header, in hexadecimal; spaces part the fields */
};

extern const struct example examples[];
extern const int example_count;

/* The body of the example of Rgetattr, which records share. */
extern const struct p9_attributes example_attributes;
extern const char example_attributes_hex[];
