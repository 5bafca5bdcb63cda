/* One-line messages on standard error or in syslog, from any thread.
 *
 * Every line is escaped as a whole, so names from peers and users may be passed as they are. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Prints "PROGRAM: MESSAGE". */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Sends all further lines to syslog, for a daemon that has left its terminal. Must come before any
 * thread. */
void log_to_syslog(void);

/* A rate limit, for lines that a peer can cause at will. Starts zeroed; belongs to one thread at a
 * time. */
struct log_limit {
    uint64_t window_start;
    unsigned lines;
};

/* As log_line, but at most 10 lines in 5 seconds; the last of them says that more are dropped. */
void log_limited(struct log_limit *limit, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The room that log_escape needs so as not to cut `length` bytes. */
#define LOG_ESCAPED_SIZE(length) (4 * (length) + 1)

/* Copies `text` with control characters and bytes that are not UTF-8 written as \xNN. The result is
 * terminated, and cut to fit. Returns its length. */
size_t log_escape(char *escaped, size_t size, const char *text, size_t length);

/* Reports the '?' or ':' that getopt_long just returned. Its option string must begin with ':'. */
void log_bad_option(int result, char *const argv[]);
