/* Quoting for a POSIX shell: of commands that programs run, or print for the user to paste. Any
 * thread. */
#pragma once

#include <stdio.h>

enum {
    QUOTED_SIZE = 1024,
};

/* Quotes `text` as one word for a shell, behind `prefix`, and cuts it to fit. Returns `quoted`. */
const char *quote_for_shell(char quoted[QUOTED_SIZE], const char *prefix, const char *text);
/* Writes `text` as one word, whole. */
void quote_print(FILE *stream, const char *text);
