#include "server/session/own_events.h"

#define NEW_NAME (P9_EVENT_CREATE | P9_EVENT_ATTRIB) /* --map-owners then sets an attribute */
#define MOVE (P9_EVENT_MOVED_FROM | P9_EVENT_MOVED_TO)

/* The events that a step can raise, by where it raises them. */
struct raised_events {
    uint16_t on_name;       /* request->name, in the main node */
    uint16_t on_other_name; /* request->other_name, in the other node */
    uint16_t on_main, on_other;
};

static struct raised_events raised_by(const struct request *request)
{
    const struct step *step = &request->step;
    uint16_t on_close = step->file && file_is_writable(step->file) ? P9_EVENT_CLOSE_WRITE : 0;

    switch (request->in.type) {
    case P9_TLCREATE:
        return (struct raised_events){.on_name = NEW_NAME | P9_EVENT_MODIFY};
    case P9_TMKDIR:
    case P9_TMKNOD:
    case P9_TSYMLINK:
    case P9_TLINK:
        return (struct raised_events){.on_name = NEW_NAME};
    case P9_TUNLINKAT:
    case P9_TREMOVE:
        return (struct raised_events){.on_name = P9_EVENT_DELETE};
    case P9_TRENAME:
    case P9_TRENAMEAT:
    case P9_TRENAMEAT2:
        return (struct raised_events){.on_name = MOVE, .on_other_name = MOVE};
    case P9_TSETATTR:
        return (struct raised_events){.on_main = P9_EVENT_MODIFY | P9_EVENT_ATTRIB};
    case P9_TLOPEN:
        return (struct raised_events){
            .on_main = request->in.open_flags & P9_OPEN_TRUNCATE ? P9_EVENT_MODIFY : 0};
    case P9_TWRITE:
    case P9_TAPPEND:
    case P9_TFALLOCATE:
        return (struct raised_events){.on_main = P9_EVENT_MODIFY};
    case P9_TCOPY:
        return (struct raised_events){.on_other = P9_EVENT_MODIFY};
    case P9_TCLUNK: /* it may also set an extended attribute */
        return (struct raised_events){.on_main = step->file ? on_close : P9_EVENT_ATTRIB};
    case P9_TLOCK: /* each lock owner has a descriptor of its own */
        return (struct raised_events){.on_main = on_close};
    default:
        return (struct raised_events){0};
    }
}

void own_events_begin(struct request *request)
{
    if (!(request->step.features & P9_FEATURE_EVENTS) || request->step.raises_events)
        return;
    struct raised_events raised = raised_by(request);
    if (!raised.on_name && !raised.on_main && !raised.on_other)
        return;
    /* What is queued already is somebody else's. A write saves the call: its own IN_MODIFY is a
     * repeat of any that it claims. */
    if (raised.on_main != P9_EVENT_MODIFY)
        watcher_catch_up(&request->session->fids.watcher);
    request->step.raises_events = true;
    LIST_INSERT_HEAD(&request->session->raising_events, request, raising_link);
}

void own_events_end(struct request *request, bool succeeded)
{
    if (!request->step.raises_events)
        return;
    if (succeeded)
        watcher_catch_up(&request->session->fids.watcher);
    request->step.raises_events = false;
    LIST_REMOVE(request, raising_link);
}

static bool is_entry(const struct node *watched, const struct change *change,
                     const struct node *directory, const char *name)
{
    return directory && strcmp(change->name, name) == 0 &&
           hostfs_same_file(&watched->id, &directory->id);
}

/* A directory's events come from its parent's watch, and without a name from its own. */
static bool is_node(const struct node *watched, const struct change *change,
                    const struct node *node)
{
    return is_entry(watched, change, node->parent, node->key->name) ||
           is_entry(watched, change, node, "");
}

static bool raises(const struct request *request, const struct node *watched,
                   const struct change *change)
{
    struct raised_events raised = raised_by(request);
    const struct node *node = request->step.main.node;
    const struct node *other = request->step.other.node;

    return (change->events & raised.on_name && is_entry(watched, change, node, request->name)) ||
           (change->events & raised.on_other_name &&
            is_entry(watched, change, other, request->other_name)) ||
           (change->events & raised.on_main && is_node(watched, change, node)) ||
           (change->events & raised.on_other && is_node(watched, change, other));
}

bool own_events_include(struct watcher *watcher, const struct change *change)
{
    const struct session *session = CONTAINER_OF(watcher, struct session, fids.watcher);
    const struct watch *watch =
        LIST_EMPTY(&session->raising_events) ? NULL : watcher_find(watcher, change->wd);
    const struct request *request;

    if (!watch)
        return false;
    LIST_FOREACH (request, &session->raising_events, raising_link) {
        if (raises(request, watch->fid->node, change))
            return true;
    }
    return false;
}
