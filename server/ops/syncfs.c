/* A client sees one tree where the host may have several file systems, so after the fid's own come
 * those that are mounted below it. Each mount point is walked to name by name. That way no symbolic
 * link is followed, and a file system that hangs holds up only its own work queue. */
#include "server/ops/syncfs.h"

#include "server/session/step.h"

#include <argz.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

enum syncfs_stage {
    LISTING_MOUNTS,
    SYNCING, /* the file system of the main node */
    WALKING, /* from the main node to request->name */
};

/* step.state of a Tsyncfs. */
struct syncfs_state {
    enum syncfs_stage stage;
    struct path_list mount_points; /* relative to the fid */
    const char *mount_point;       /* the present one; NULL during the fid's own turn */
    struct p9_string rest;         /* the part of it that is still to be walked */
    int first_error;
};

static bool can_be_opened(const struct node *node)
{
    return S_ISDIR(node->type) || S_ISREG(node->type);
}

static int syncfs_prepare(struct request *request)
{
    struct step *step = &request->step;

    if (!can_be_opened(step->main.node))
        return -EINVAL;
    step->state = calloc(1, sizeof(struct syncfs_state));
    /* syncfs(2) needs an open file, and one user syncs what others wrote in places that it may not
     * read. The client learns nothing but the result. */
    step->identity = identity_of_server(&request->session->server->privilege);
    return step->state ? NEXT_WORK : -ENOMEM;
}

static int list_mounts(struct request *request, struct path_list *mount_points)
{
    const struct step *step = &request->step;
    char path[PATH_MAX];
    ssize_t length =
        readlinkat(AT_FDCWD, hostfs_path(step->main.node->fd, "").text, path, sizeof path - 1);

    if (length < 0)
        return -errno;
    path[length] = '\0';
    return mount_table_list_writable(step->attribute_options.mounts, path, mount_points);
}

static int sync_main_node(struct request *request)
{
    const struct step *step = &request->step;

    /* An open file also hears of the writeback errors that another program has seen first. */
    if (step->file && step->main.node == step->fid->node)
        return syncfs(step->file->fd) == 0 ? 0 : -errno;
    int fd =
        hostfs_reopen(request->session->server->proc, step->main.node->fd, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return fd;
    int error = syncfs(fd) == 0 ? 0 : -errno;
    close(fd);
    return error;
}

static int syncfs_work(struct request *request)
{
    struct step *step = &request->step;
    struct syncfs_state *state = step->state;

    if (state->stage == LISTING_MOUNTS)
        return list_mounts(request, &state->mount_points);
    if (state->stage == SYNCING)
        return sync_main_node(request);
    return attributes_lookup(&step->attribute_options, step->main.node->fd, &step->main.node->id,
                             request->name, &step->found);
}

/* Goes to the node that was found. Returns NEXT_WORK, or the result for this mount point. */
static int descend(struct request *request)
{
    struct step *step = &request->step;
    struct syncfs_state *state = step->state;
    struct node *child = node_child(step->main.node, request->name, &step->found);

    if (!child)
        return -ENOMEM;
    step_set_node(&step->main, child);
    node_release(child);
    struct p9_string name = export_next_name(&state->rest);
    if (name.length == 0) {
        state->stage = SYNCING;
        return can_be_opened(step->main.node) ? NEXT_WORK : 0;
    }
    int error = step_take_name(request->name, name);
    return error ? error : NEXT_WORK;
}

/* Returns false if there is none left. */
static bool begin_next_mount(struct request *request)
{
    struct step *step = &request->step;
    struct syncfs_state *state = step->state;
    const struct path_list *list = &state->mount_points;

    while ((state->mount_point = argz_next(list->paths, list->size, state->mount_point))) {
        state->rest = p9_string_of(state->mount_point);
        if (step_take_name(request->name, export_next_name(&state->rest)) == 0) {
            state->stage = WALKING;
            step_set_node(&step->main, step->fid->node);
            return true;
        }
    }
    return false;
}

/* The mount has gone, is covered by another, or is closed to the server. */
static bool means_out_of_reach(int error)
{
    return error == -ENOENT || error == -ENOTDIR || error == -EACCES || error == -EPERM;
}

static int syncfs_finish(struct request *request, int error)
{
    struct syncfs_state *state = request->step.state;

    /* Tflush waits for what has been begun. */
    request->committed |= error != -EINTR;
    if (!error && state->stage == LISTING_MOUNTS) {
        state->stage = SYNCING;
        return NEXT_WORK;
    }
    int result = !error && state->stage == WALKING ? descend(request) : error;
    if (result == NEXT_WORK)
        return NEXT_WORK;
    if (!state->first_error && !(state->mount_point && means_out_of_reach(result)))
        state->first_error = result;
    if (error != -EINTR && begin_next_mount(request))
        return NEXT_WORK;
    result = state->first_error;
    free(state->mount_points.paths);
    free(state);
    return result;
}

const struct operation op_syncfs = {.flags = WAITS,
                                    .feature = P9_FEATURE_SYNCFS,
                                    .prepare = syncfs_prepare,
                                    .work = syncfs_work,
                                    .finish = syncfs_finish};
