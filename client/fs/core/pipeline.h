/* The queue of changes that cache=fast and cache=loose send in order, without waiting for replies.
 *
 * Its entries are requests, in the order of their arrival. Each is sent as soon as the one before
 * it has been, as a Tordered or a plain write, and leaves with its reply. Most are deferred: the
 * kernel has had its answer long before. The others keep their caller waiting, but save it a round
 * trip.
 *
 * When a connection ends, any number of the entries that were sent may have been carried out, and
 * the server that knew may be dead. So each is sent again in turn, after looking whether it is done
 * if it cannot simply be repeated. Looking would prove nothing if a later entry had covered the
 * traces. Such an entry is therefore held back until the earlier one has its reply:
 *
 *   a rename                     until all before it have
 *   a removal                    until all but removals have
 *   a truncation                 likewise, as far as they change other files
 *   a hard link                  until the file's changes have
 *   an append                    until the file's other writes have, and the other way round
 *   an append                    also until its times are set, as a repeat of that would come last
 *   a new name                   likewise, until its directory's times are set
 *   an overwrite or truncation   until the file's creation has
 *   a chmod that hides content   until all before it have
 *
 * The first four also let a file's fate be known before it is published, or another destroyed.
 *
 * A request outside the pipeline waits for those entries that it could observe: see checks.h. */
#pragma once

#include "client/fs/core/request.h"

static inline bool request_is_pipelined(const struct request *request)
{
    return request->pipelined.role != NOT_PIPELINED;
}

/* Whether a change has failed so lately that none should be deferred. */
bool pipeline_backs_off(const struct fs *fs, uint64_t now);
/* Whether a change may return early, as far as the state of the mount goes. */
bool pipeline_may_defer(const struct fs *fs, uint64_t now);
/* Whether this mount made the directory, has kept working since, and is alone in it. */
bool pipeline_owns_directory(const struct fs *fs, const struct inode *directory, uint64_t now);

/* For a NEW request, once it has its inodes. The names are borrowed, and NULL where the role has
 * none. Its kind's `ended` must call pipeline_leave. */
void pipeline_enter(struct request *request, enum pipeline_role role, const char *name,
                    const char *new_name);
/* Instead, for a NEW request that changes names outside the pipeline. Until pipeline_leave the
 * cache leaves the reports of our own changes in its directories to the reply, which they often
 * overtake. */
void pipeline_bypass(struct request *request);
/* These three accept any request. The first is a check, which comes
 * last before a change is sent; the second comes right after that. */
MUST_USE int check_turn(struct request *request);
void pipeline_note_sent(struct request *request);
void pipeline_leave(struct request *request);

/* Whether the request waits for a lost server beyond reconnect_timeout, for as long as the mount
 * lasts. That timeout is for callers, and failing a deferred change would only lose it. */
bool pipeline_outlasts_outage(const struct request *request);
/* Whether so many connections have ended before the oldest entry had its reply that it may be the
 * cause. Later entries are not stuck: they get their chance once it has left. */
bool pipeline_is_stuck(const struct request *request);
/* The sequence number of the latest entry, other than a removal, that is not for this file, or 0.
 */
uint64_t pipeline_last_on_others(const struct fs *fs, const struct inode *file);
/* Whether any entry up to that sequence number is left. */
bool pipeline_is_pending(const struct fs *fs, uint64_t sequence);
/* A check: the entries up to that one have left, as far as they arrived before the request. */
MUST_USE int check_pipeline(struct request *request, uint64_t sequence);
/* The latest entry that makes, removes or moves the name, or NULL. */
const struct request *pipeline_last_on_name(const struct fs *fs, const struct inode *directory,
                                            const char *name);
/* The rename that may or may not have been carried out, or NULL. */
const struct request *pipeline_move_in_doubt(const struct fs *fs);
