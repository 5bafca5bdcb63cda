#include "client/cli/base/path.h"

#include "client/rpc/walk.h"

#include <errno.h>
#include <stdio.h>

int path_resolve(struct remote *remote, const char *path, bool follow, uint32_t *fid,
                 struct p9_attributes *attributes)
{
    enum walk_mode mode = follow ? WALK_FOLLOW_ALL : WALK_FOLLOW_INNER;
    int error = walk_path(&remote->session, path, mode, &remote->signal, fid);

    if (error)
        return error;
    error = remote_getattr(remote, *fid, attributes);
    if (error) {
        remote_clunk(remote, *fid);
        *fid = P9_NOFID;
    }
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
