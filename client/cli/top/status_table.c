#include "client/cli/top/status_table.h"

#include "client/cli/base/output.h"
#include "client/cli/top/status.h"
#include "common/base.h"
#include "common/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_STUCK_LINES = 8,
};

struct row {
    const json_t *client;
    struct status_counters counters;
    double seconds;
    uint64_t fids, in_flight, stuck;
};

struct safe_text {
    char text[256];
};

static struct safe_text safe(const char *text)
{
    struct safe_text escaped;

    log_escape(escaped.text, sizeof escaped.text, text, strlen(text));
    return escaped;
}

static double seconds_between(const json_t *now, const json_t *before, const char *key)
{
    double nanoseconds = (double)status_number(now, key) - (double)status_number(before, key);

    return MAX(nanoseconds, 1) / SECOND;
}

static struct quantity percentile(const struct row *row, unsigned percent)
{
    uint64_t bound = status_percentile(&row->counters, percent);

    return bound ? output_duration((double)bound) : (struct quantity){"-"};
}

static struct safe_text peer_of(const struct row *row)
{
    return safe(status_text(row->client, "peer"));
}

static void print_figures(const struct row *row)
{
    const struct status_counters *counters = &row->counters;

    printf("%7.0f %8s %8s %6s %6s %6.0f %6" PRIu64 " %4" PRIu64 " %5" PRIu64 " ",
           (double)counters->requests / row->seconds,
           output_bytes((double)counters->bytes_read / row->seconds).text,
           output_bytes((double)counters->bytes_written / row->seconds).text,
           percentile(row, 50).text, percentile(row, 99).text,
           (double)counters->errors / row->seconds, row->fids, row->in_flight, row->stuck);
}

/* An older server names no exports, and a client that has not attached has none. */
static void print_client(const struct row *row, int peer_width)
{
    const json_t *exports = json_object_get(row->client, "exports");

    print_figures(row);
    printf("%-*s %4" PRIu64 " ", peer_width, peer_of(row).text, status_number(row->client, "id"));
    for (size_t i = 0; i < json_array_size(exports); i++) {
        const char *name = json_string_value(json_array_get(exports, i));
        printf("%s%s", i > 0 ? ", " : "", safe(name ? name : "").text);
    }
    puts(json_array_size(exports) > 0 ? "" : "-");
}

static void print_rows(const struct row *all, const struct row *rows, size_t count)
{
    size_t width = strlen("CLIENT");

    for (size_t i = 0; i < count; i++)
        width = MAX(width, strlen(peer_of(&rows[i]).text));
    printf("\n%7s %8s %8s %6s %6s %6s %6s %4s %5s %-*s %4s %s\n", "REQ/s", "READ/s", "WRITE/s",
           "P50", "P99", "ERR/s", "FIDS", "BUSY", "STUCK", (int)width, "CLIENT", "ID", "EXPORT");
    print_figures(all);
    puts("(all)");
    for (size_t i = 0; i < count; i++)
        print_client(&rows[i], (int)width);
}

static const json_t *find_client(const json_t *status, uint64_t id)
{
    const json_t *clients = json_object_get(status, "clients");

    for (size_t i = 0; i < json_array_size(clients); i++) {
        if (status_number(json_array_get(clients, i), "id") == id)
            return json_array_get(clients, i);
    }
    return NULL;
}

static struct row client_row(const json_t *client, const json_t *status_before)
{
    const json_t *before = find_client(status_before, status_number(client, "id"));

    return (struct row){
        client,
        status_counters(json_object_get(client, "counters"), json_object_get(before, "counters")),
        seconds_between(client, before, "age_ns"),
        status_number(client, "fids"),
        status_number(client, "in_flight"),
        status_number(client, "stuck_count"),
    };
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left;
    const struct row *b = right;

    if (a->stuck != b->stuck)
        return a->stuck < b->stuck ? 1 : -1;
    return (a->counters.requests < b->counters.requests) -
           (a->counters.requests > b->counters.requests);
}

static void print_operations(const json_t *status, const json_t *before)
{
    json_t *operations = json_object_get(status, "operations");
    double seconds = seconds_between(status, before, "uptime_ns");
    const char *name;
    json_t *count;

    fputs("Requests/s:", stdout);
    json_object_foreach (operations, name, count) {
        double growth = (double)json_integer_value(count) -
                        (double)status_number(json_object_get(before, "operations"), name);
        if (growth > 0)
            printf(" %s %.*f", safe(name).text, growth < 10 * seconds, growth / seconds);
    }
    putchar('\n');
}

static void print_stuck(const struct row *rows, size_t count, size_t lines)
{
    for (size_t i = 0; i < count; i++) {
        const json_t *stuck = json_object_get(rows[i].client, "stuck");
        for (size_t j = 0; j < json_array_size(stuck) && lines > 0; j++, lines--) {
            const json_t *request = json_array_get(stuck, j);
            printf("Stuck for %s: %s \"%s\" from %s\n",
                   output_duration((double)status_number(request, "age_ns")).text,
                   safe(status_text(request, "type")).text, safe(status_text(request, "name")).text,
                   peer_of(&rows[i]).text);
        }
    }
}

int status_table_print(const json_t *status, const json_t *before, size_t most)
{
    const json_t *clients = json_object_get(status, "clients");
    size_t count = json_array_size(clients);
    uint64_t connected = count + status_number(status, "clients_omitted");
    struct row *rows = calloc(count + 1, sizeof *rows);
    struct row all = {
        .counters =
            status_counters(json_object_get(status, "totals"), json_object_get(before, "totals")),
        .seconds = seconds_between(status, before, "uptime_ns"),
    };

    if (!rows)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++) {
        rows[i] = client_row(json_array_get(clients, i), before);
        all.fids += rows[i].fids;
        all.in_flight += rows[i].in_flight;
        all.stuck += rows[i].stuck;
    }
    qsort(rows, count, sizeof *rows, compare_rows);

    printf("ninepind %s, up %s, %" PRIu64 " connected; %" PRIu64 " requests, %" PRIu64 " errors\n",
           safe(status_text(status, "version")).text,
           output_duration((double)status_number(status, "uptime_ns")).text, connected,
           status_number(json_object_get(status, "totals"), "requests"),
           status_number(json_object_get(status, "totals"), "errors"));
    print_operations(status, before);
    print_stuck(rows, count, most < count ? MAX_STUCK_LINES : SIZE_MAX);
    count = MIN(count, most);
    print_rows(&all, rows, count);
    if (connected > count)
        printf("and %" PRIu64 " more\n", connected - count);
    free(rows);
    return 0;
}
