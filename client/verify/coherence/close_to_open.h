/* The checks that an open reads all that was closed elsewhere before it. Each starts a file of its
 * own, and returns as a step of probe.h does. */
#pragma once

#include "client/verify/coherence/probe.h"

bool check_create(struct probe *probe);
/* In place and at the same size, so that only the times tell a cache; and then only the ctime. */
bool check_overwrite(struct probe *probe);
/* Through both sides in turn, with a close between. */
bool check_append(struct probe *probe);
/* Shorter, and then longer. */
bool check_truncate(struct probe *probe);
/* Another file of the same size takes the name, as when an editor saves. */
bool check_rename(struct probe *probe);
