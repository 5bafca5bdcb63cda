/* What the libFuzzer targets share. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Each target defines this. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
/* And this, if it needs to. */
int LLVMFuzzerInitialize(int *argc, char ***argv);

/* An assertion that is always evaluated. */
#define FUZZ_REQUIRE(condition)                                                                    \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), abort()))
#define REQUIRE_ZERO(call) FUZZ_REQUIRE((call) == 0)
