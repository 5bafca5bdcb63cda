/* Fetches listings before they are asked for. The result is only a hint, which any change or
 * failure voids. */
#pragma once

#include "client/fs/core/request.h"

/* For a request that is about to be answered with the start of a listing. Stays ahead of a program
 * that walks a tree: one that lists a directory whose parent it has listed. */
void prefetch_around(struct request *request);
/* For a lookup that has just been sent. With cache=fast and cache=loose a listing can answer the
 * next ones, as git status and compilers make them. It is fetched at the second such lookup in a
 * directory, and while that does not help, at the fourth, the eighth and so on. Once that has
 * happened in two directories of one parent, the listings of some of their siblings come along. */
void prefetch_for_lookups(struct request *request);
