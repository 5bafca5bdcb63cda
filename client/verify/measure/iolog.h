/* One job's logs of bandwidth, IOPS, latency and its histogram, with fio's names and columns.
 * Lines are written while the job runs, so a long one needs no more memory than a short one.
 *
 * A log belongs to one thread at a time, and borrows its options. Times are those of
 * clock_now(). */
#pragma once

#include "client/verify/config/job.h"
#include "client/verify/config/rank.h"

struct iolog;

bool iolog_is_wanted(const struct job_logs *options);
/* Creates the files. `number` is the job's, from 1. Logs why it returns NULL. */
struct iolog *iolog_open(const struct job *job, size_t number, const struct rank *rank);
/* The lines' times count from `now`, which is also given in milliseconds since 1970. */
void iolog_begin(struct iolog *log, uint64_t now, uint64_t now_since_1970);
void iolog_add(struct iolog *log, enum direction direction, uint64_t now, uint64_t offset,
               uint64_t bytes, uint64_t latency);
/* Frees the log. Returns 0, or logs why a file is incomplete and returns a negative errno. */
int iolog_close(struct iolog *log, uint64_t now);
