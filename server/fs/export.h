/* The exported directories, and matching the aname of a Tattach against them. The set is fixed at
 * start-up, and only an export's `rules` pointer is ever replaced, so any thread may read them. */
#pragma once

#include "proto/message.h"
#include "server/auth/rules.h"
#include "server/fs/hostfs.h"

#include <stdatomic.h>

struct export
{
    const char *name; /* may be NULL; borrowed, like `path` */
    const char *path; /* as given */
    char *real_path;
    struct lookup_result root;
    _Atomic(const struct rules *) rules; /* borrowed; old ones must outlive the server */
};

/* Logs why, if it fails. */
int export_open(struct export *export, const char *name, const char *path,
                const struct rules *rules);
void export_close(struct export *export);

/* Finds the export that an aname is in, and leaves the rest of the aname in `below`. */
const struct export *export_find(const struct export *exports, size_t count, struct p9_string aname,
                                 struct p9_string *below);

/* Takes the next name off the front of a path. The result is empty at the end. */
struct p9_string export_next_name(struct p9_string *path);

/* Whether a canonical path of the host lies strictly below the export's directory. */
bool export_contains(const struct export *export, const char *path);

/* What clients should give as their aname. */
const char *export_label(const struct export *export);
