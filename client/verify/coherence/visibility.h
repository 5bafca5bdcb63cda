/* How long a change through the writer takes to show through the reader, which looks by stat(2) or
 * readdir(3) and opens nothing. Most network file systems allow a delay here, so only a change that
 * never shows is a fault. */
#pragma once

#include "client/verify/coherence/probe.h"

enum visibility {
    VISIBLE_NAME, /* a new one, which the reader has just found absent */
    VISIBLE_LISTING,
    VISIBLE_RENAME,
    VISIBLE_REMOVAL,
    VISIBLE_SIZE,
    VISIBLE_MODE,
    VISIBLE_MTIME,
    VISIBILITIES
};

/* Starts a file of its own, counts the delay as an operation of the tally, and returns as a step of
 * probe.h does. */
bool visibility_measure(struct probe *probe, enum visibility what);
