/* Remembers which files have no ACL. ls -l asks that of every file in turn, so the first question
 * in a directory that has just been listed is also put, all at once, for the entries after it. */
#pragma once

#include "client/mount/request.h"

/* A check, as in request.h, for a request to get an extended attribute of its inode. It ends the
 * request if that is known to be absent. */
bool absence_is_unknown(struct request *request, const char *name);
/* Records how the request's question came out. */
void absence_note(struct request *request, const char *name, int error);
