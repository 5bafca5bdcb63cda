/* Fetches a directory's entries into its handle, and says when those that are there will do. */
#pragma once

#include "client/fs/core/handle.h"

/* Its request holds the directory's handle. */
struct listing_request {
    struct request request;
    uint64_t offset;
    bool plus; /* attributes are wanted */
    struct fid *fid;
};

/* Adds the steps that open the directory, if it is not open. A check, as in request.h. The chain's
 * finish passes its error through listing_note_opening. */
bool listing_add_opening(struct listing_request *listing);
int listing_note_opening(struct listing_request *listing, int error);

/* Asks for up to `size` bytes of entries. `finish` passes its error through listing_keep. */
void listing_fetch(struct listing_request *listing, size_t size, request_finish_fn *finish);
int listing_keep(struct listing_request *listing, int error);
/* Moves the handle's entries to the request's offset. Returns whether they can answer it. */
bool listing_seek(struct listing_request *listing);

bool listing_is_dots(struct p9_string name);
