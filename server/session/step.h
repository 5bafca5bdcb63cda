/* What all operations have in common: finding the fid, checking it and its user, and holding what
 * the work needs until the step ends. This is the header that an operation includes.
 *
 * On the session's event loop, except where it says work. */
#pragma once

#include "server/session/operation.h"
#include "server/session/session.h"

#include <errno.h>

/* These three are for dispatch.c. */

/* Checks the request in `in` and runs its prepare. Returns an `enum next` or a negative errno. */
int step_prepare(struct request *request);
/* Pins the main and the other node. Returns NULL, or one that has to be restored first. */
struct node *step_pin_nodes(struct step *step);
void step_release(struct request *request);

/* The rest is for operations. What they take is released when the step ends. */

/* Holds `node`, which may be NULL, and has the work run with its descriptor. The main node is at
 * first the fid's, and its file system decides the work queue. */
void step_set_node(struct node_ref *ref, struct node *node);
/* Finds a second fid, in the same export, and makes its node the other one. */
int step_take_other_fid(struct request *request, uint32_t number);
/* Reserves new_fid, which is removed again unless the operation calls fid_make. */
int step_take_new_fid(struct request *request, uint32_t number);
/* Claims an unopened fid, so that no other request can open or move it meanwhile. */
int step_claim_fid(struct request *request);
/* Checks the name of one directory entry and copies it, with a terminator. */
int step_take_name(char name[P9_NAME_MAX + 1], struct p9_string text);

/* Asks for a reply buffer, step.buffer, of `count` bytes or as many as msize allows: step.room. The
 * work fills it and sets out.payload.count. */
void step_set_reply_room(struct request *request, uint32_t count);
/* Allocates step.buffer now, and not just before the work. */
int step_allocate_reply(struct request *request);
/* Frees step.buffer, for a step that has to wait after all. */
void step_release_reply(struct request *request);

/* Sets the step's rules, attribute options and identity, and holds the account. */
int step_set_identity(struct request *request, const struct export *export,
                      struct account *account);
/* Work. Switches the thread's credentials. The work starts with those of step.identity. */
int step_assume(struct request *request, const struct identity *identity);

struct p9_qid step_qid(const struct step *step, const struct node *node);
/* Logs that the limit which `flag` sets was reached. Returns `error`. */
int step_refuse(struct request *request, int error, const char *flag);
/* As usage_claim. Returns 0, or logs the limit in the way and returns `error`. */
int step_claim(struct request *request, enum resource resource, uint64_t amount, int error);
