/* Encodes the file system's answers with libfuse. See `answer` and `pack_entry` in frontend.h. */
#pragma once

#include "client/mount/channel.h"

int answer_send(struct frontend *frontend, void *token, const struct answer *answer);
size_t answer_pack_entry(struct frontend *frontend, void *token, const struct listed_entry *entry,
                         char *to, size_t room);
