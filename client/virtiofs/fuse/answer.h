/* Encodes replies into the guest's buffers, and so ends its calls. */
#pragma once

#include "client/virtiofs/fuse/guest.h"

/* Takes the element. Returns NULL, and has not taken it, if out of memory. */
struct guest_call *answer_begin_call(struct guest *guest, struct element *element);
/* The bytes that a reply can have after its header. */
size_t answer_room(const struct guest_call *call);

/* Each of these ends the call. */
void answer_body(struct guest *guest, struct guest_call *call, const void *body, size_t size);
/* `error` is 0 or a negative errno. */
void answer_error(struct guest *guest, struct guest_call *call, int error);
void answer_nothing(struct guest *guest, struct guest_call *call);

/* For struct frontend_ops. The token may be NULL. */
int answer_send(struct frontend *frontend, void *token, const struct answer *answer);
size_t answer_pack_entry(struct frontend *frontend, void *token, const struct listed_entry *entry,
                         char *to, size_t room);
