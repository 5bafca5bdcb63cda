/* Fetches a directory's entries into its handle, and says when those that are there will do. */
#pragma once

#include "client/fs/core/steps.h"

/* Its request holds the directory's handle. */
struct listing_request {
    struct request request;
    uint64_t offset;
    bool plus; /* attributes are wanted */
    struct fid *fid;
};

/* A check, as in request.h, that sets `fid`, and adds the steps that open the directory if it is
 * not open. The chain's finish passes its error through listing_note_opening. */
MUST_USE int listing_add_opening(struct listing_request *listing);
int listing_note_opening(struct listing_request *listing, int error);

/* Asks for up to `size` bytes of entries, and returns a status. `finish` passes its error through
 * listing_keep. */
MUST_USE int listing_fetch(struct listing_request *listing, size_t size, request_finish_fn *finish);
int listing_keep(struct listing_request *listing, int error);
/* Moves the handle's entries to the request's offset. Returns whether they can answer it. */
bool listing_seek(struct listing_request *listing);

/* The entries that the directory has from its lister, if they may answer that user's lookups; or
 * NULL. Borrowed until the next fetch, or until any other directory gets a lister. */
const struct listing *listing_for_lookups(const struct fs *fs, const struct inode *directory,
                                          uint32_t user);
/* Whether they have the name. */
bool listing_find(const struct listing *fetched, const char *name, struct p9_entry *entry);
/* Fills in the cache from an entry of the directory, as cache_fill_entry does. Returns
 * false if the entry tells nothing that can be used. */
bool listing_fill_entry(struct fs *fs, struct inode *directory, const struct listing *fetched,
                        const struct p9_entry *entry, const char *name, struct cache_entry *filled);

/* Whether it is "." or "..". */
bool listing_is_dots(struct p9_string name);
