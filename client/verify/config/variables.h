/* The variables of fio's job files: ${NAME} from the environment, $pagesize, $mb_memory and $ncpus.
 * For the main thread. */
#pragma once

#include "client/verify/base/problem.h"

/* Sets `*expanded` to a string that the caller frees. A value that does sums with a variable, such
 * as 4*$ncpus, is put in the parentheses that units.h asks for. Returns 0, or -EINVAL and a
 * problem. */
int variables_expand(const char *value, char **expanded, struct problem *problem);
