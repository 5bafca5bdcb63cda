#include "server/fs/export.h"

#include "common/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

static const char *open_error_hint(const char *path, int error)
{
    if (error == -ENOENT && *path == '~')
        return "; the shell left the ~ alone, so write $HOME";
    if (error == -ENOENT && strchr(path, ':') && *path != '/')
        return "; name a directory that exists, and put an address after --listen";
    if (error == -ENOENT)
        return "; check the path, or make the directory first";
    if (error == -ENOTDIR)
        return "; name a directory, and put a configuration file after --config";
    return error == -EACCES ? "; run the server as a user who may enter it" : "";
}

void export_init(struct export *export, const char *name, const char *path,
                 const struct rules *rules)
{
    *export = (struct export){.name = name, .path = path, .root.fd = -1, .rules = rules};
}

/* As realpath(3), for an absolute path of which only the start exists. */
static char *resolve_missing(const char *path)
{
    char *start = strdup(path);
    char *real = NULL;

    while (start && !real && *start) {
        *strrchr(start, '/') = '\0';
        real = realpath(*start ? start : "/", NULL);
    }
    struct p9_string rest = p9_string_of(path + (start ? strlen(start) : 0));
    free(start);
    for (struct p9_string name; real && (name = export_next_name(&rest)).length > 0;) {
        char *longer;
        if (asprintf(&longer, "%s/%.*s", real[1] ? real : "", name.length, name.data) < 0)
            longer = NULL;
        free(real);
        real = longer;
    }
    return real;
}

int export_open(struct export *export, bool may_be_missing)
{
    const char *path = export->path;

    export->is_new = true;
    export->real_path = realpath(path, NULL);
    int error = export->real_path ? hostfs_lookup_root(export->real_path, &export->root) : -errno;
    if (error == -ENOENT && may_be_missing && *path == '/' && !export->real_path) {
        export->real_path = resolve_missing(path);
        error = export->real_path ? 0 : -ENOMEM;
        if (!error)
            log_line("%s is missing; it will be served when it is there", path);
    }
    if (error)
        log_line("cannot export %s: %s%s", path, strerror(-error), open_error_hint(path, error));
    return error;
}

int export_inherit(struct export *export, const char *real_path, int root_fd)
{
    struct lookup_result replacement;
    int error = root_fd >= 0 ? hostfs_identify(root_fd, "", &export->root) : 0;

    export->root.fd = root_fd;
    export->real_path = real_path ? strdup(real_path) : NULL;
    if (!export->real_path) {
        log_line("cannot export %s: %s", export->path, strerror(ENOMEM));
        return -ENOMEM;
    }
    if (export_whereabouts(export) == EXPORT_ABSENT &&
        export_find_replacement(export, geteuid(), &replacement) == 0) {
        if (root_fd >= 0)
            close(root_fd);
        export->root = replacement;
        export->is_new = true;
    } else if (error) {
        /* One file system that has failed must not keep the other exports from being served. */
        log_line("cannot look at %s: %s", real_path, strerror(-error));
        export->root.type = S_IFDIR;
    }
    return 0;
}

void export_close(struct export *export)
{
    if (export->root.fd >= 0)
        close(export->root.fd);
    free(export->real_path);
}

bool export_is(const struct export *export, const char *name, const char *path)
{
    return path && strcmp(export->path, path) == 0 &&
           strcmp(export->name ? export->name : "", name ? name : "") == 0;
}

enum export_whereabouts export_whereabouts(const struct export *export)
{
    static const char suffix[] = " (deleted)";
    const ssize_t suffix_length = sizeof suffix - 1;
    char path[PATH_MAX + sizeof suffix];

    if (export->root.fd < 0)
        return EXPORT_ABSENT;
    ssize_t length =
        readlinkat(AT_FDCWD, hostfs_path(export->root.fd, "").text, path, sizeof path - 1);
    path[MAX(length, 0)] = '\0';
    if (strcmp(path, export->real_path) == 0)
        return EXPORT_IN_PLACE;
    bool is_removed = length > suffix_length && strcmp(path + length - suffix_length, suffix) == 0;
    return is_removed ? EXPORT_ABSENT : EXPORT_MOVED;
}

static int stat_cached(int fd, struct statx *status)
{
    int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;

    return statx(fd, "", flags, STATX_UID | STATX_MODE, status) == 0 ? 0 : -errno;
}

/* Whoever may write to the parent could otherwise have any directory served. Where there was none
 * before, the parent's owner and root decide, since they could replace the parent's contents. */
static int check_owner(const struct export *export, uid_t server_uid, int parent_fd, int fd)
{
    struct statx found;
    struct statx other;
    int error = stat_cached(fd, &found);

    if (error)
        return error;
    if (export->root.fd >= 0 && stat_cached(export->root.fd, &other) == 0)
        return found.stx_uid == other.stx_uid ? 0 : -EPERM;
    error = stat_cached(parent_fd, &other);
    if (error)
        return error;
    bool is_shared = other.stx_mode & (S_IWGRP | S_IWOTH);
    bool is_known = found.stx_uid == other.stx_uid || found.stx_uid == server_uid || !found.stx_uid;
    return is_known || !is_shared ? 0 : -EPERM;
}

int export_find_replacement(const struct export *export, uid_t server_uid,
                            struct lookup_result *found)
{
    struct p9_string rest = p9_string_of(export->real_path);
    struct p9_string next = export_next_name(&rest);
    int error = hostfs_lookup_root("/", found);

    /* Name by name, so that no link is followed anywhere on the way. */
    while (!error && next.length > 0) {
        char name[NAME_MAX + 1];
        int parent = found->fd;
        snprintf(name, sizeof name, "%.*s", next.length, next.data);
        next = export_next_name(&rest);
        int lookup_error = error = hostfs_lookup(parent, name, found);
        if (!error && !S_ISDIR(found->type))
            error = -ENOTDIR;
        if (!error && next.length == 0)
            error = check_owner(export, server_uid, parent, found->fd);
        if (error && !lookup_error)
            close(found->fd);
        close(parent);
    }
    return error;
}

const char *export_explain_refusal(int error)
{
    if (error == -ENOTDIR)
        return "it is not a directory, and no link is followed there";
    if (error == -EPERM)
        return "it has another owner; change that, or take the export out and put it in again";
    return strerror(-error);
}

bool export_contains(const struct export *export, const char *path)
{
    size_t length = strcmp(export->real_path, "/") == 0 ? 0 : strlen(export->real_path);

    return strncmp(path, export->real_path, length) == 0 && path[length] == '/' && path[length + 1];
}

const char *export_label(const struct export *export)
{
    return export->name ? export->name : export->real_path;
}

struct p9_string export_next_name(struct p9_string *path)
{
    struct p9_string name;

    do {
        while (path->length > 0 && *path->data == '/')
            *path = (struct p9_string){path->data + 1, (uint16_t)(path->length - 1)};
        const char *slash = memchr(path->data, '/', path->length);
        name =
            (struct p9_string){path->data, slash ? (uint16_t)(slash - path->data) : path->length};
        *path =
            (struct p9_string){path->data + name.length, (uint16_t)(path->length - name.length)};
    } while (p9_string_is(name, "."));
    return name;
}

/* Whether `aname` begins with the names of `prefix`. If so they are removed from it. */
static bool strip(struct p9_string *aname, const char *prefix)
{
    struct p9_string rest = p9_string_of(prefix);

    for (struct p9_string want; (want = export_next_name(&rest)).length > 0;) {
        struct p9_string name = export_next_name(aname);
        if (name.length != want.length || memcmp(name.data, want.data, want.length) != 0)
            return false;
    }
    return true;
}

const struct export *export_find(const struct export *exports, size_t count, struct p9_string aname,
                                 struct p9_string *below)
{
    const struct export *best = NULL;
    bool absolute = aname.length > 0 && aname.data[0] == '/';

    for (const struct export *export = exports; export < exports + count; export ++) {
        const char *spellings[] = {export->name, absolute ? export->real_path : NULL,
                                   absolute && export->path[0] == '/' ? export->path : NULL};
        for (size_t i = 0; i < 3; i++) {
            struct p9_string rest = aname;
            if (!spellings[i] || !strip(&rest, spellings[i]))
                continue;
            /* The longest match wins, so that an export inside another keeps its own rules. */
            if (!best || rest.length < below->length) {
                best = export;
                *below = rest;
            }
        }
    }
    if (best || count != 1)
        return best;
    /* An empty aname means the only export. */
    struct p9_string first = export_next_name(&aname);
    *below = aname;
    return first.length == 0 ? exports : NULL;
}
