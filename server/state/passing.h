/* Passes a state, or single bytes, over a blocking unix stream socket, with descriptors by
 * SCM_RIGHTS. Those keep their open file descriptions, and so their offsets, locks and watches.
 *
 * A state travels as version[4] descriptors[4] size[8], little-endian; then one byte for each batch
 * of descriptors; and then its record. All functions return 0 or a negative errno, which is -EPIPE
 * if the other end has gone. */
#pragma once

#include "server/state/state.h"

/* `fd` is borrowed, and may be -1. Does not wait for room. */
int passing_send_byte(int socket, uint8_t byte, int fd);
/* `*fd` becomes the descriptor that came with the byte, or -1. With NULL none is accepted. */
int passing_receive_byte(int socket, uint8_t *byte, int *fd);

/* Fails if the state has an error. */
int passing_send_state(int socket, const struct state *state);
/* Fills a zeroed state, which state_destroy must free in any case. After a failure its record is
 * empty. -EPROTONOSUPPORT is for a version that this release does not know. */
int passing_receive_state(int socket, struct state *state);

/* strerror(3), but in the terms of a state. */
const char *passing_explain(int error);
