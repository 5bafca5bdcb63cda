/* Fetches listings ahead of a program that walks a tree: one that lists a directory whose parent it
 * has listed. The result is only a hint, which any change or failure voids. */
#pragma once

#include "client/fs/core/request.h"

/* For a request that is about to be answered with the start of a listing. */
void prefetch_around(struct request *request);
