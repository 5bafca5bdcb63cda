/* Reading text word by word. A pure function, for any thread. */
#pragma once

#include <stdbool.h>
#include <string.h>

/* Moves past `word` if the text starts with it. */
static inline bool text_skip(const char **text, const char *word)
{
    if (strncmp(*text, word, strlen(word)) != 0)
        return false;
    *text += strlen(word);
    return true;
}
