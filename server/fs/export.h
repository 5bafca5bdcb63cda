/* The exported directories, and matching the aname of a Tattach against them. The set is fixed for
 * the life of a process, and only an export's atomics change, so any thread may read them. Another
 * set, or another directory, takes a hand-over. */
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
    struct lookup_result root;           /* its fd is -1 if the directory has never been there */
    _Atomic(const struct rules *) rules; /* borrowed; old ones must outlive the server */
    atomic_bool is_removed; /* from the configuration, after this server was replaced */
    bool is_new;            /* the predecessor, if any, did not serve this directory */
};

/* One of the next two follows, and in the end export_close. They log why, if they fail. */
void export_init(struct export *export, const char *name, const char *path,
                 const struct rules *rules);
int export_open(struct export *export, bool may_be_missing);
/* Goes on where a predecessor was, and takes `root_fd`, which may be -1. The path is not looked at,
 * unless the directory is absent. */
int export_inherit(struct export *export, const char *real_path, int root_fd);
void export_close(struct export *export);

/* Whether it is the export of this name and this path as given. Either may be NULL. */
bool export_is(const struct export *export, const char *name, const char *path);

enum export_whereabouts {
    EXPORT_IN_PLACE,
    EXPORT_MOVED,  /* it is still served, wherever it is */
    EXPORT_ABSENT, /* missing from the start, or removed */
};

/* Asks no file system, so it cannot hang. */
enum export_whereabouts export_whereabouts(const struct export *export);
/* Work. Opens the directory that is now at the path of an absent export, if that may take its
 * place. Returns 0, -ENOENT, or another negative errno for export_explain_refusal. */
int export_find_replacement(const struct export *export, uid_t server_uid,
                            struct lookup_result *found);
const char *export_explain_refusal(int error);

/* Finds the export that an aname is in, and leaves the rest of the aname in `below`. */
const struct export *export_find(const struct export *exports, size_t count, struct p9_string aname,
                                 struct p9_string *below);

/* Takes the next name off the front of a path. The result is empty at the end. */
struct p9_string export_next_name(struct p9_string *path);

/* Whether a canonical path of the host lies strictly below the export's directory. */
bool export_contains(const struct export *export, const char *path);

/* What clients should give as their aname. */
const char *export_label(const struct export *export);
