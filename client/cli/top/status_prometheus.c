#include "client/cli/top/status_prometheus.h"

#include "client/cli/top/status.h"
#include "common/base.h"
#include "common/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct metric {
    const char *name, *type, *key, *help;
};

static void print_heading(const char *prefix, const struct metric *metric)
{
    printf("# HELP ninepin_%s%s %s\n# TYPE ninepin_%s%s %s\n", prefix, metric->name, metric->help,
           prefix, metric->name, metric->type);
}

static void print_label(const char *name, const char *value)
{
    char escaped[1024];

    log_escape(escaped, sizeof escaped, value, strlen(value));
    printf("%s=\"", name);
    for (const char *at = escaped; *at; at++)
        printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
    putchar('"');
}

static void print_single(const struct metric *metric, const json_t *object)
{
    print_heading("", metric);
    printf("ninepin_%s %" PRIu64 "\n", metric->name, status_number(object, metric->key));
}

/* `section` is the member of each client that holds the key, or NULL for the client itself. */
static void print_per_client(const struct metric *metric, const json_t *clients,
                             const char *section)
{
    print_heading("client_", metric);
    for (size_t i = 0; i < json_array_size(clients); i++) {
        const json_t *client = json_array_get(clients, i);
        printf("ninepin_client_%s{id=\"%" PRIu64 "\",", metric->name, status_number(client, "id"));
        print_label("peer", status_text(client, "peer"));
        printf("} %" PRIu64 "\n",
               status_number(section ? json_object_get(client, section) : client, metric->key));
    }
}

static void print_operations(json_t *operations)
{
    const char *name;
    json_t *count;

    print_heading("", &(struct metric){"operations_total", "counter", NULL, "Requests by type."});
    json_object_foreach (operations, name, count) {
        fputs("ninepin_operations_total{", stdout);
        print_label("type", name);
        printf("} %" JSON_INTEGER_FORMAT "\n", json_integer_value(count));
    }
}

static void print_histogram(const json_t *totals)
{
    static const struct metric metric = {"request_duration_seconds", "histogram", NULL,
                                         "Time from a request's arrival to its reply."};
    struct status_counters counters = status_counters(totals, NULL);
    uint64_t seen = 0;

    print_heading("", &metric);
    for (size_t i = 0; i < counters.buckets; i++) {
        seen += counters.latency[i];
        if (i + 1 < counters.buckets)
            printf("ninepin_%s_bucket{le=\"%.6f\"} %" PRIu64 "\n", metric.name,
                   (double)status_bucket_limit(i) / SECOND, seen);
    }
    printf("ninepin_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", metric.name, seen);
    printf("ninepin_%s_sum %.9f\n", metric.name, (double)counters.latency_ns / SECOND);
    printf("ninepin_%s_count %" PRIu64 "\n", metric.name, seen);
}

void status_prometheus_print(json_t *status)
{
    static const struct metric server[] = {
        {"connections_total", "counter", "connections_total", "Connections accepted."},
        {"clients_omitted", "gauge", "clients_omitted", "Clients that have no series here."},
    };
    static const struct metric counters[] = {
        {"requests_total", "counter", "requests", "Requests answered."},
        {"errors_total", "counter", "errors", "Requests answered with an error."},
        {"read_bytes_total", "counter", "bytes_read", "File data read."},
        {"written_bytes_total", "counter", "bytes_written", "File data written."},
    };
    static const struct metric gauges[] = {
        {"fids", "gauge", "fids", "Fids in use."},
        {"open_files", "gauge", "open_files", "Open files."},
        {"requests_in_flight", "gauge", "in_flight", "Requests not yet answered."},
        {"stuck_requests", "gauge", "stuck_count", "Requests unanswered for over a second."},
        {"delayed_requests", "gauge", "delayed", "Requests that wait for a rate."},
    };
    const json_t *clients = json_object_get(status, "clients");
    const json_t *totals = json_object_get(status, "totals");

    print_heading("", &(struct metric){"uptime_seconds", "gauge", NULL, "Time since the start."});
    printf("ninepin_uptime_seconds %.3f\n", (double)status_number(status, "uptime_ns") / SECOND);
    print_heading("", &(struct metric){"clients", "gauge", NULL, "Clients connected."});
    printf("ninepin_clients %" PRIu64 "\n",
           json_array_size(clients) + status_number(status, "clients_omitted"));
    for (size_t i = 0; i < ARRAY_LENGTH(server); i++)
        print_single(&server[i], status);
    for (size_t i = 0; i < ARRAY_LENGTH(counters); i++) {
        print_single(&counters[i], totals);
        print_per_client(&counters[i], clients, "counters");
    }
    for (size_t i = 0; i < ARRAY_LENGTH(gauges); i++)
        print_per_client(&gauges[i], clients, NULL);
    print_operations(json_object_get(status, "operations"));
    print_histogram(totals);
}
