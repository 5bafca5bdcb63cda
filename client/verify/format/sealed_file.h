/* Text files that end in the line "end CRC", with the CRC32C of all earlier lines, and that are
 * replaced atomically and durably.
 *
 * Any thread, but one at a time for a path. Arguments are borrowed for a call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    SEALED_FILE_TRAILER_SIZE = 13
};

/* Writes whole lines and their trailer to PATH.new, and renames that. Returns 0 or a negative
 * errno. */
int sealed_file_replace(const char *path, const char *text, size_t length);
/* Whether the bytes are at least one line of text, and then the right trailer. */
bool sealed_file_is_intact(const char *bytes, size_t length);

/* For a file that has a journal after its trailer: adds to that durably, and finds where it starts.
 * Without a trailer, the length is 0. */
int sealed_file_append(const char *path, const char *text, size_t length);
size_t sealed_file_length(const char *bytes, size_t length);
