/* Quoting for the commands that programs print for the user to paste. Any thread. */
#pragma once

enum {
    QUOTED_SIZE = 1024,
};

/* Quotes `text` as one word for a shell, behind `prefix`, and cuts it to fit. Returns `quoted`. */
const char *quote_for_shell(char quoted[QUOTED_SIZE], const char *prefix, const char *text);
