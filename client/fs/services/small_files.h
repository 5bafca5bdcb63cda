/* Fetches small files ahead of a program that reads through a directory, with cache=fast and
 * cache=loose. Each waits here for its open, which then needs no server.
 *
 * The second cold open in a directory starts the fetching of its other files. While those get used,
 * it spreads to the directories beside it, and to each that the reader lists. What is in flight or
 * waiting stays within a budget, which grows with each file that is used and shrinks with each that
 * is not. */
#pragma once

#include "client/fs/core/request.h"

struct small_file {
    TAILQ_ENTRY(small_file) link;
    struct inode *inode; /* held */
    uint32_t user;       /* whom the server has let read it */
    uint32_t asked_for;
    bool is_in_flight; /* the inode's waiters are woken when it has come, or failed */
    struct ticket ticket;
    struct p9_attributes attributes;
    struct p9_payload data; /* owned */
};

/* Returns 0 or -ENOMEM. */
int small_files_open(struct fs *fs);
/* When no request is left. Logs how much went unused. */
void small_files_close(struct fs *fs);

/* How much of the file is worth reading along with an open: a page more than its size, which shows
 * where it ends, up to a limit. */
uint32_t small_files_first_read(struct fs *fs, const struct inode *inode);

/* For an open for reading of a file whose pages the kernel lacks. */
void small_files_note_open(struct request *request);
/* For a request that has just filled in entries of its directory. */
void small_files_note_listing(struct request *request);
/* Frees a file that is not in flight. */
void small_files_drop(struct fs *fs, struct small_file *file, bool was_used);
