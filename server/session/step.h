/* Takes one operation through prepare, work and finish, and does what they all have in common.
 * On the loop. */
#pragma once

#include "server/session/request.h"

/* Checks the request in `in` and runs its prepare. Returns an `enum next` or a negative errno. */
int step_prepare(struct request *request);
/* Pins the step's nodes, finding evicted ones again, and has the work run. */
void step_submit(struct request *request);
/* Lets finish clean up after work that will not run. Returns `error`. */
int step_abandon(struct request *request, int error);
void step_release(struct request *request);

/* The rest is for operations. */

/* Has work run with the descriptor of `node`, which is held. The main node is at first the fid's,
 * and decides the lane. `node` may be NULL. */
void step_set_node(struct node_ref *ref, struct node *node);
/* Finds a second fid, in the same export, and makes its node the other one. */
int step_take_other_fid(struct request *request, uint32_t number);
/* Reserves new_fid, which goes again unless the operation calls fid_make. */
int step_take_new_fid(struct request *request, uint32_t number);
/* Claims an unopened fid for opening or moving. */
int step_claim_fid(struct request *request);
/* Checks the name of one directory entry and copies it, with a terminator. */
int step_take_name(char name[P9_NAME_MAX + 1], struct p9_string text);
/* Asks for step.buffer, of `count` bytes or as many as msize allows: step.room. */
void step_set_reply_room(struct request *request, uint32_t count);
/* Makes step.buffer now, rather than just before the work. */
int step_allocate_reply(struct request *request);
/* For a step that has to wait after all. */
void step_release_reply(struct step *step);
/* Sets the step's rules, view and identity, and holds the account. */
int step_set_identity(struct request *request, const struct export *export,
                      struct account *account);
/* Logs that a limit was reached. Returns `error`. */
int step_refuse(struct request *request, int error, const char *flag);
