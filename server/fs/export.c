#include "server/fs/export.h"

#include "common/log.h"

#include <errno.h>
#include <stdlib.h>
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

int export_open(struct export *export, const char *name, const char *path,
                const struct rules *rules)
{
    *export = (struct export){.name = name, .path = path, .root.fd = -1, .rules = rules};
    export->real_path = realpath(path, NULL);
    int error = export->real_path ? hostfs_lookup_root(export->real_path, &export->root) : -errno;
    if (error)
        log_line("cannot export %s: %s%s", path, strerror(-error), open_error_hint(path, error));
    return error;
}

void export_close(struct export *export)
{
    if (export->root.fd >= 0)
        close(export->root.fd);
    free(export->real_path);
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
