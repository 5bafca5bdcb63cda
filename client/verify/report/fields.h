/* Reading and setting the members of a JSON object. A report may have come from a file, so a member
 * that is missing or of another type reads as zero.
 *
 * Any thread. Objects are borrowed, and may be NULL. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

json_int_t field_integer(const json_t *object, const char *key);
double field_number(const json_t *object, const char *key);
void field_set_integer(json_t *object, const char *key, uint64_t value);
void field_set_real(json_t *object, const char *key, double value);

/* Adds those integers of `from` to `into` that it has. `keys` ends with NULL. Returns false if one
 * is of another type, or if a sum overflows. */
bool fields_add(json_t *into, const json_t *from, const char *const keys[]);

/* A new string. JSON has no way to hold bytes that are not UTF-8, so they become \xNN. */
json_t *field_text(const char *text);
