/* A session's fids in a state, with all that they lead to: attachments, nodes, open files, locks,
 * extended attributes and watches. On the main thread, while the shards are parked. */
#pragma once

#include "server/session/session.h"

/* Where an export of the sender is in the receiver. */
struct export_match {
    const struct export *export;   /* NULL if it is no longer served */
    bool is_replaced;              /* its directory has been made again */
    bool looks_different;          /* clients must drop what they have cached */
    struct lookup_result stand_in; /* the root for as long as fids lead to an export that is gone */
};

/* What restoring must leave until the transfer is committed, since the sender may yet go on. */
struct fid_chores {
    struct state_index revoked;   /* fids on exports that are gone */
    struct state_index unwatched; /* fids that watch a root which has been replaced */
    bool drops_caches;
};

/* Exports are named by their place in the server's table. Returns 0, or -EBUSY if the locks of a
 * file cannot be read now. */
int saved_fids_write(struct state *state, unsigned field, struct session *session);
/* `matches` is an index of struct export_match. */
void saved_fids_read(const struct record *parent, unsigned field, struct session *session,
                     const struct state_index *matches, struct fid_chores *chores);
/* Does the chores if `is_committed`, and frees them in any case. */
void saved_fids_settle(struct session *session, struct fid_chores *chores, bool is_committed);
