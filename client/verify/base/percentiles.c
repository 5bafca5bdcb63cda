#include "client/verify/base/percentiles.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int percentiles_parse(struct percentiles *percentiles, const char *text)
{
    percentiles->count = 0;
    while (text) {
        char *end;
        double share = strtod(text, &end);
        end += strspn(end, " ");
        if (!(share > 0 && share <= 100) || (*end && *end != ':') ||
            percentiles->count == PERCENTILES_MAX)
            return -EINVAL;
        percentiles->shares[percentiles->count++] = share;
        text = *end ? end + 1 : NULL;
    }
    return 0;
}
