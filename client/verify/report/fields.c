#include "client/verify/report/fields.h"

#include "common/log.h"

#include <limits.h>
#include <string.h>

json_int_t field_integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double field_number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

void field_set_integer(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer((json_int_t)value));
}

void field_set_real(json_t *object, const char *key, double value)
{
    json_object_set_new(object, key, json_real(value));
}

bool fields_add(json_t *into, const json_t *from, const char *const keys[])
{
    for (; *keys; keys++) {
        const json_t *addend = json_object_get(from, *keys);
        json_int_t sum;
        if (!addend)
            continue;
        if (!json_is_integer(addend))
            return false;
        if (__builtin_add_overflow(field_integer(into, *keys), json_integer_value(addend), &sum))
            return false;
        if (json_object_set_new(into, *keys, json_integer(sum)) != 0)
            return false;
    }
    return true;
}

json_t *field_text(const char *text)
{
    char escaped[LOG_ESCAPED_SIZE(PATH_MAX)];
    json_t *json = json_string(text);

    if (json)
        return json;
    log_escape(escaped, sizeof escaped, text, strlen(text));
    return json_string(escaped);
}
