/* Turns an element of a virtqueue into a call of the file system's. It copies the request out of
 * the guest's memory, checks the copy against its opcode's row, and only then runs the handler. */
#pragma once

#include "client/virtiofs/fuse/guest.h"

/* Takes the element, and finishes it then or later. A bad request gets an error. */
void decoder_run(struct guest *guest, struct element *element);
