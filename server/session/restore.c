#include "server/session/restore.h"

#include "server/session/step.h"

void restore_prepare(struct request *request, struct node *node)
{
    struct restore *restore = &request->step.restore;

    restore->node = node_hold(node_first_evicted(node));
    restore->parent = node_hold(restore->node->parent);
    node_pin(restore->parent);
    /* Copied, because a rename may free the node's own while the work runs. */
    const char *name = restore->node->key->name;
    memcpy(request->restore_name, name, strlen(name) + 1);
}

static int lookup_as(struct request *request, const struct identity *identity)
{
    struct restore *restore = &request->step.restore;
    int error = step_assume(request, identity);

    if (error)
        return error;
    return attributes_lookup(&request->step.attribute_options, restore->parent->fd,
                             &restore->parent->id, request->restore_name, &restore->found);
}

int restore_work(struct request *request)
{
    struct identity itself = identity_of_server(&request->session->server->privilege);
    int error = lookup_as(request, &itself);

    /* NFS with root_squash refuses the server a directory that the fid's user may search. */
    return error == -EACCES ? lookup_as(request, &request->step.identity) : error;
}

int restore_finish(struct request *request, int error)
{
    struct restore *restore = &request->step.restore;

    if (!error)
        error = node_restore(restore->node, &restore->found);
    /* If this session has renamed it meanwhile, the next round looks under the new name. */
    if (error && (restore->node->parent != restore->parent ||
                  strcmp(restore->node->key->name, request->restore_name) != 0))
        error = 0;
    restore_release(request);
    return error == -ENOENT ? -ESTALE : error;
}

void restore_release(struct request *request)
{
    struct restore *restore = &request->step.restore;

    if (!restore->node)
        return;
    node_unpin(restore->parent);
    node_release(restore->parent);
    node_release(restore->node);
    restore->node = NULL;
}
