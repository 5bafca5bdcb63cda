#include "server/handover/inheritance.h"

#include "server/net/bind.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum inheritance_field {
    INHERITANCE_PROGRAM = 1,
    INHERITANCE_CONFIG = 2,
    INHERITANCE_LISTENERS = 3,
    INHERITANCE_EXPORTS = 4,
};

enum listener_field {
    LISTENER_FD = 1,
    LISTENER_ADDRESS = 2,
    LISTENER_PATH = 3,
    LISTENER_PATH_ID = 4,
    LISTENER_NAME = 5,
};

enum export_field {
    EXPORT_NAME = 1,
    EXPORT_PATH = 2,
    EXPORT_REAL_PATH = 3,
    EXPORT_ROOT = 4,
};

static void write_listeners(struct state *state, const struct listeners *listeners)
{
    size_t list = state_begin(state, INHERITANCE_LISTENERS);

    for (size_t i = 0; i < listeners->count; i++) {
        const struct listener *listener = &listeners->each[i];
        char name[ENDPOINT_TEXT_SIZE];
        if (!listener->listening)
            continue;
        size_t item = state_begin_item(state);
        endpoint_format(&listener->endpoint, name);
        state_put_fd(state, LISTENER_FD, listener->fd);
        state_put_text(state, LISTENER_ADDRESS, listener->address);
        state_put_text(state, LISTENER_PATH, listener->path);
        hostfs_save_id(state, LISTENER_PATH_ID, &listener->path_id);
        state_put_text(state, LISTENER_NAME, name);
        state_end(state, item);
    }
    state_end(state, list);
}

static void write_exports(struct state *state, const struct server *server)
{
    size_t list = state_begin(state, INHERITANCE_EXPORTS);

    for (size_t i = 0; i < server->export_count; i++) {
        const struct export *export = &server->exports[i];
        size_t item = state_begin_item(state);
        state_put_text(state, EXPORT_NAME, export->name);
        state_put_text(state, EXPORT_PATH, export->path);
        state_put_text(state, EXPORT_REAL_PATH, export->real_path);
        state_put_fd(state, EXPORT_ROOT, export->root.fd);
        state_end(state, item);
    }
    state_end(state, list);
}

int inheritance_write(struct state *state, const struct listeners *listeners)
{
    const struct settings *settings = listeners->server->settings;
    int program = open("/proc/self/exe", O_PATH | O_CLOEXEC);

    if (program < 0)
        state_fail(state, -errno);
    state_put_fd(state, INHERITANCE_PROGRAM, program);
    if (settings->config_text)
        state_put_bytes(state, INHERITANCE_CONFIG, settings->config_text, settings->config_size);
    write_listeners(state, listeners);
    write_exports(state, listeners->server);
    return program;
}

static struct record_list list_of(struct state *state, enum inheritance_field field)
{
    struct record whole;

    record_open_state(&whole, state);
    return record_list(&whole, field);
}

struct state_bytes inheritance_config(struct state *state)
{
    struct record whole;

    record_open_state(&whole, state);
    return record_get_bytes(&whole, INHERITANCE_CONFIG);
}

int inheritance_program(struct state *state)
{
    struct record whole;

    record_open_state(&whole, state);
    return record_get_fd(&whole, INHERITANCE_PROGRAM);
}

static bool is_record_of(const struct record *item, const struct export *export)
{
    return export_is(export, record_get_text(item, EXPORT_NAME),
                     record_get_text(item, EXPORT_PATH));
}

int inheritance_open_export(struct export *export, bool may_be_missing, struct state *state)
{
    struct record_list list = list_of(state, INHERITANCE_EXPORTS);
    struct record item;

    while (record_next(&list, &item)) {
        if (!is_record_of(&item, export))
            continue;
        /* A duplicate, since a command line may name one directory twice. */
        int root = record_get_fd(&item, EXPORT_ROOT);
        int own = root >= 0 ? fcntl(root, F_DUPFD_CLOEXEC, 0) : -1;
        if (root >= 0 && own < 0) {
            log_line("cannot export %s: %s", export->path, strerror(EMFILE));
            return -EMFILE;
        }
        return export_inherit(export, record_get_text(&item, EXPORT_REAL_PATH), own);
    }
    return export_open(export, may_be_missing);
}

int inheritance_offer_listeners(struct state *state, struct listeners *listeners)
{
    struct record_list list = list_of(state, INHERITANCE_LISTENERS);
    struct record item;
    int error = 0;

    while (!error && record_next(&list, &item)) {
        struct listener listener = {.fd = record_take_fd(&item, LISTENER_FD),
                                    .address = record_get_text(&item, LISTENER_ADDRESS),
                                    .path = record_get_text(&item, LISTENER_PATH),
                                    .path_id = hostfs_restore_id(&item, LISTENER_PATH_ID)};
        error = listeners_offer(listeners, &listener);
    }
    return error ? error : state->error;
}

static bool still_listens(const struct listeners *listeners, const char *name)
{
    for (size_t i = 0; i < listeners->count; i++) {
        char text[ENDPOINT_TEXT_SIZE];
        endpoint_format(&listeners->each[i].endpoint, text);
        if (strcmp(text, name) == 0)
            return true;
    }
    return false;
}

void inheritance_log_dropped(struct state *state, const struct listeners *listeners)
{
    const struct server *server = listeners->server;
    struct record_list list = list_of(state, INHERITANCE_EXPORTS);
    struct record item;

    while (record_next(&list, &item)) {
        const char *name = record_get_text(&item, EXPORT_NAME);
        bool is_kept = false;
        for (size_t i = 0; i < server->export_count; i++)
            is_kept |= is_record_of(&item, &server->exports[i]);
        if (!is_kept)
            log_line("no longer serving %s%s%s", record_get_text(&item, EXPORT_REAL_PATH),
                     name ? " as " : "", name ? name : "");
    }
    list = list_of(state, INHERITANCE_LISTENERS);
    while (record_next(&list, &item)) {
        const char *name = record_get_text(&item, LISTENER_NAME);
        if (name && !still_listens(listeners, name))
            log_line("no longer accepting on %s", name);
    }
}

void inheritance_close_rest(struct state *state)
{
    for (size_t i = 0; i < state->fd_count; i++) {
        if (state->fds[i] >= 0)
            close(state->fds[i]);
        state->fds[i] = -1;
    }
}

static bool has_socket_file(struct state *state, const struct file_id *id)
{
    struct record_list list = list_of(state, INHERITANCE_LISTENERS);
    struct record item;

    while (record_next(&list, &item)) {
        struct file_id other = hostfs_restore_id(&item, LISTENER_PATH_ID);
        if (hostfs_same_file(id, &other))
            return true;
    }
    return false;
}

void inheritance_remove_sockets(struct state *state, struct state *kept)
{
    struct record_list list = list_of(state, INHERITANCE_LISTENERS);
    struct record item;

    while (record_next(&list, &item)) {
        const char *path = record_get_text(&item, LISTENER_PATH);
        struct file_id id = hostfs_restore_id(&item, LISTENER_PATH_ID);
        if (path && !has_socket_file(kept, &id))
            bind_remove_socket(path, &id);
    }
}
