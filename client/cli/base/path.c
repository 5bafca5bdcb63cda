#include "client/cli/base/path.h"

#include <errno.h>
#include <stdio.h>

enum {
    MAX_LINKS = 40,
    MAX_DEPTH = PATH_MAX / 2,
};

struct resolution {
    struct remote *remote;
    uint32_t fids[MAX_DEPTH + 1]; /* from the root down, so that ".." needs no server */
    size_t depth;
    unsigned links;
    char path[PATH_MAX];
    const char *rest; /* within `path` */
};

static void ascend(struct resolution *resolution)
{
    remote_clunk(resolution->remote, resolution->fids[resolution->depth--]);
}

/* Replaces the link that was just reached by its target. */
static int follow_link(struct resolution *resolution)
{
    char target[PATH_MAX];
    int error = remote_readlink(resolution->remote, resolution->fids[resolution->depth], target);
    size_t length = strlen(target);
    size_t rest_size = strlen(resolution->rest) + 1;

    if (error)
        return error;
    if (++resolution->links > MAX_LINKS)
        return -ELOOP;
    if (target[0] == '/')
        return -EXDEV;
    if (length + rest_size > sizeof resolution->path)
        return -ENAMETOOLONG;
    memmove(resolution->path + length, resolution->rest, rest_size);
    resolution->rest = memcpy(resolution->path, target, length);
    ascend(resolution);
    return 0;
}

static int descend(struct resolution *resolution, const char *name, bool follow)
{
    uint32_t *fids = &resolution->fids[resolution->depth];
    bool last = *resolution->rest == '\0';
    struct p9_message reply;

    if (resolution->depth == MAX_DEPTH)
        return -ENAMETOOLONG;
    struct p9_message request = remote_walk_request(resolution->remote, fids[0], name, &fids[1]);
    int error = remote_call(resolution->remote, &request, &reply, NULL);
    if (error)
        return error;
    resolution->depth++;
    uint8_t type = reply.walked.qids[0].type;
    if ((type & P9_QID_SYMLINK) && (follow || !last))
        return follow_link(resolution);
    return last || (type & P9_QID_DIRECTORY) ? 0 : -ENOTDIR;
}

static int walk_names(struct resolution *resolution, bool follow)
{
    int error = 0;

    while (!error && *(resolution->rest += strspn(resolution->rest, "/"))) {
        size_t length = strcspn(resolution->rest, "/");
        char name[NAME_MAX + 1];
        if (length > NAME_MAX)
            return -ENAMETOOLONG;
        snprintf(name, sizeof name, "%.*s", (int)length, resolution->rest);
        resolution->rest += length;
        if (strcmp(name, "..") == 0 && resolution->depth == 0)
            error = -EXDEV;
        else if (strcmp(name, "..") == 0)
            ascend(resolution);
        else if (strcmp(name, ".") != 0)
            error = descend(resolution, name, follow);
    }
    return error;
}

int path_resolve(struct remote *remote, const char *path, bool follow, uint32_t *fid,
                 struct p9_attributes *attributes)
{
    struct resolution resolution = {.remote = remote, .fids = {remote->session.root}};

    *fid = P9_NOFID;
    if (strlen(path) >= sizeof resolution.path)
        return -ENAMETOOLONG;
    resolution.rest = memcpy(resolution.path, path, strlen(path) + 1);
    int error = walk_names(&resolution, follow);
    if (!error)
        error = remote_getattr(remote, resolution.fids[resolution.depth], attributes);
    if (!error && resolution.depth == 0)
        error = remote_walk(remote, remote->session.root, "", fid);
    else if (!error)
        *fid = resolution.fids[resolution.depth--];
    while (resolution.depth > 0)
        ascend(&resolution);
    return error;
}

int path_split(const char *path, char directory[PATH_MAX], char name[NAME_MAX + 1])
{
    size_t end = strlen(path);

    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    if (start + 2 > PATH_MAX || end - start > NAME_MAX)
        return -ENAMETOOLONG;
    snprintf(directory, PATH_MAX, "%.*s.", (int)start, path);
    snprintf(name, NAME_MAX + 1, "%.*s", (int)(end - start), path + start);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        name[0] = '\0';
    return 0;
}
