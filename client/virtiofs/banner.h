/* What ninepin-virtiofsd says as it starts: what it serves, and the lines that attach and mount it.
 */
#pragma once

#include "client/virtiofs/options.h"

/* `directory` is the working directory, or empty if unknown. */
void banner_print(const struct options *options, const char *directory);
