#include "client/rpc/walk.h"

#include "client/rpc/blocking.h"

#include <errno.h>

enum {
    MAX_LINKS = 40,
    MAX_DEPTH = PATH_MAX / 2,
};

struct walker {
    struct session *session;
    enum walk_mode mode;
    const int *interrupted;
    uint32_t fids[MAX_DEPTH + 1]; /* from the root down, so that ".." needs no request */
    size_t depth;
    unsigned links_followed;
    char path[PATH_MAX];
    const char *rest; /* the part of `path` that is still to walk */
};

struct p9_message walk_request(struct session *session, uint32_t from, struct p9_string name)
{
    return (struct p9_message){
        .type = P9_TWALK,
        .fid = from,
        .walk = {.newfid = session_take_fid(session), .count = name.length > 0, .names = {name}},
    };
}

int walk_finish(struct session *session, const struct p9_message *request, int error,
                const struct p9_message *reply)
{
    if (error) {
        session_return_fid(session, request->walk.newfid);
        return error;
    }
    if (reply->walked.count < request->walk.count) {
        /* 9P says that newfid is not made in this case, but diod makes it. */
        session_clunk(session, request->walk.newfid);
        return -ENOENT;
    }
    return 0;
}

static int call_walk(struct session *session, uint32_t from, struct p9_string name, uint32_t *to,
                     struct p9_message *reply)
{
    struct p9_message request = walk_request(session, from, name);
    int error = session_call(session, &request, reply);

    error = walk_finish(session, &request, error, reply);
    *to = error ? P9_NOFID : request.walk.newfid;
    return error;
}

int walk_name(struct session *session, uint32_t from, const char *name, uint32_t *to)
{
    struct p9_message reply;

    return call_walk(session, from, p9_string_of(name), to, &reply);
}

int walk_copy_link_target(const struct p9_message *reply, char target[PATH_MAX])
{
    struct p9_string text = reply->target;

    if (text.length == 0 || text.length >= PATH_MAX || memchr(text.data, '\0', text.length))
        return -EPROTO;
    memcpy(target, text.data, text.length);
    target[text.length] = '\0';
    return 0;
}

static int read_target(const struct p9_message *reply, void *target)
{
    return walk_copy_link_target(reply, target);
}

int walk_read_link(struct session *session, uint32_t fid, char target[PATH_MAX])
{
    struct p9_message request = {.type = P9_TREADLINK, .fid = fid};

    target[0] = '\0';
    return blocking_call_with_reader(session->rpc, &request, read_target, target);
}

static bool is_interrupted(const struct walker *walker)
{
    return walker->interrupted && *walker->interrupted;
}

static void ascend(struct walker *walker)
{
    session_clunk(walker->session, walker->fids[walker->depth--]);
}

/* Steps back from the link that was just reached, and puts its target before walker->rest. */
static int follow_link(struct walker *walker)
{
    char target[PATH_MAX];

    if (is_interrupted(walker))
        return -EINTR;
    int error = walk_read_link(walker->session, walker->fids[walker->depth], target);
    if (error)
        return error;
    if (++walker->links_followed > MAX_LINKS)
        return -ELOOP;
    if (target[0] == '/')
        return -EXDEV;
    size_t length = strlen(target);
    size_t rest_size = strlen(walker->rest) + 1;
    if (length + rest_size > sizeof walker->path)
        return -ENAMETOOLONG;
    memmove(walker->path + length, walker->rest, rest_size);
    walker->rest = memcpy(walker->path, target, length);
    ascend(walker);
    return 0;
}

static int descend(struct walker *walker, struct p9_string name)
{
    uint32_t *fids = &walker->fids[walker->depth];
    struct p9_message reply;

    if (walker->depth == MAX_DEPTH)
        return -ENAMETOOLONG;
    if (is_interrupted(walker))
        return -EINTR;
    int error = call_walk(walker->session, fids[0], name, &fids[1], &reply);
    if (error)
        return error;
    walker->depth++;
    if (walker->mode == WALK_LITERAL)
        return 0;
    uint8_t type = reply.walked.qids[0].type;
    bool last = *walker->rest == '\0';
    if ((type & P9_QID_SYMLINK) && (walker->mode == WALK_FOLLOW_ALL || !last))
        return follow_link(walker);
    return last || (type & P9_QID_DIRECTORY) ? 0 : -ENOTDIR;
}

/* Walks the first name in walker->rest. */
static int walk_next(struct walker *walker)
{
    const char *start = walker->rest + strspn(walker->rest, "/");
    struct p9_string name = {start, (uint16_t)strcspn(start, "/")};

    walker->rest = start + name.length;
    if (name.length == 0 || p9_string_is(name, "."))
        return 0;
    if (walker->mode == WALK_LITERAL)
        return descend(walker, name);
    if (name.length > NAME_MAX)
        return -ENAMETOOLONG;
    if (!p9_string_is(name, ".."))
        return descend(walker, name);
    if (walker->depth == 0)
        return -EXDEV;
    ascend(walker);
    return 0;
}

int walk_path(struct session *session, const char *path, enum walk_mode mode,
              const int *interrupted, uint32_t *fid)
{
    struct walker walker = {session, mode, interrupted, .fids = {session->root}};
    int error = 0;

    *fid = P9_NOFID;
    if (strlen(path) >= sizeof walker.path)
        return -ENAMETOOLONG;
    walker.rest = memcpy(walker.path, path, strlen(path) + 1);
    while (!error && *walker.rest)
        error = walk_next(&walker);
    if (!error && walker.depth == 0) {
        /* The root's fid is the session's own, so the caller gets a clone of it. */
        return is_interrupted(&walker) ? -EINTR : walk_name(session, session->root, "", fid);
    }
    if (!error)
        *fid = walker.fids[walker.depth--];
    while (walker.depth > 0)
        ascend(&walker);
    return error;
}
