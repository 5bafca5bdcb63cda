#include "server/fs/mount_table.h"

#include "common/hash.h"

#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define MOUNTINFO "/proc/self/mountinfo"

enum {
    MOUNT_POINT_FIELD = 4, /* counting from 0; see proc_pid_mountinfo(5) */
};

/* The kernel writes a space, tab, newline or backslash in a path as three octal digits. */
static void unescape(char *path)
{
    char *end = path;

    while (*path) {
        if (path[0] == '\\' && strspn(path + 1, "01234567") >= 3) {
            *end++ = (char)((path[1] - '0') << 6 | (path[2] - '0') << 3 | (path[3] - '0'));
            path += 4;
        } else {
            *end++ = *path++;
        }
    }
    *end = '\0';
}

static bool is_in_an_export(const struct mount_table *table, const char *path)
{
    for (size_t i = 0; i < table->export_count; i++) {
        if (export_contains(&table->exports[i], path))
            return true;
    }
    return false;
}

static void add_overlay(struct mount_table *table, uint64_t id)
{
    uint64_t *grown = reallocarray(table->overlays, table->overlay_count + 1, sizeof *grown);

    if (!grown) {
        table->outdated = true;
        return;
    }
    table->overlays = grown;
    table->overlays[table->overlay_count++] = id;
}

static void take_line(struct mount_table *table, char *line)
{
    uint64_t hash = hash_text(0, line);
    char *mount_point = NULL;

    if (strstr(line, " - overlay "))
        add_overlay(table, strtoull(line, NULL, 10));
    for (int field = 0; field <= MOUNT_POINT_FIELD; field++)
        mount_point = strsep(&line, " ");
    if (!mount_point)
        return;
    unescape(mount_point);
    if (!is_in_an_export(table, mount_point))
        return;
    table->fingerprint += hash;
    /* The next field has the mount's options, of which the first is "rw" or "ro". */
    if (line && strncmp(line, "rw", 2) == 0)
        table->outdated |=
            argz_add(&table->writable.paths, &table->writable.size, mount_point) != 0;
}

/* With the mutex held. The kernel reuses mount ids at once, so this comes before every use. */
static void refresh(struct mount_table *table)
{
    struct pollfd change = {.fd = fileno(table->file), .events = POLLPRI};
    char *line = NULL;
    size_t capacity = 0;

    if (poll(&change, 1, 0) == 0 && !table->outdated)
        return;
    table->outdated = fseek(table->file, 0, SEEK_SET) != 0;
    table->overlay_count = 0;
    table->writable.size = 0;
    table->fingerprint = 0;
    while (getline(&line, &capacity, table->file) > 0)
        take_line(table, line);
    table->outdated |= !feof(table->file);
    free(line);
}

int mount_table_open(struct mount_table *table, const struct export *exports, size_t count)
{
    *table = (struct mount_table){.file = fopen(MOUNTINFO, "re"),
                                  .exports = exports,
                                  .export_count = count,
                                  .mutex = PTHREAD_MUTEX_INITIALIZER,
                                  .outdated = true};
    if (!table->file)
        return -errno;
    table->change_fd = open(MOUNTINFO, O_RDONLY | O_CLOEXEC);
    return table->change_fd < 0 ? -errno : 0;
}

void mount_table_close(struct mount_table *table)
{
    if (!table->file)
        return;
    fclose(table->file);
    if (table->change_fd >= 0)
        close(table->change_fd);
    free(table->overlays);
    free(table->writable.paths);
}

/* A hash of where the mount point is, since mount ids differ after a restart. A mount point cannot
 * be renamed while it is in use. */
static uint32_t tag_of(const struct file_id *directory, const char *name)
{
    uint64_t seed = hash_number(directory->inode) + directory->mount.tag;

    return (uint32_t)hash_text(seed, name) | 1;
}

void mount_table_describe(struct mount_table *table, const struct file_id *directory,
                          const char *name, struct hostfs_mount *mount)
{
    if (directory && directory->mount.id == mount->id) {
        *mount = directory->mount;
        return;
    }
    mount->tag = directory ? tag_of(directory, name) : 0;
    pthread_mutex_lock(&table->mutex);
    refresh(table);
    for (size_t i = 0; i < table->overlay_count; i++)
        mount->is_overlay |= table->overlays[i] == mount->id;
    pthread_mutex_unlock(&table->mutex);
}

int mount_table_list_writable(struct mount_table *table, const char *directory,
                              struct path_list *list)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    const char *path = NULL;

    pthread_mutex_lock(&table->mutex);
    refresh(table);
    int error = table->outdated ? -ENOMEM : 0;
    while (!error && (path = argz_next(table->writable.paths, table->writable.size, path))) {
        if (strncmp(path, directory, length) == 0 && path[length] == '/')
            error = -argz_add(&list->paths, &list->size, path + length + 1);
    }
    pthread_mutex_unlock(&table->mutex);
    return error;
}

uint64_t mount_table_fingerprint(struct mount_table *table)
{
    pthread_mutex_lock(&table->mutex);
    refresh(table);
    uint64_t fingerprint = table->fingerprint;
    pthread_mutex_unlock(&table->mutex);
    return fingerprint;
}
