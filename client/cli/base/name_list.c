#include "client/cli/base/name_list.h"

#include "common/base.h"
#include "proto/codec.h"
#include "proto/convert.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_BYTES (256 * MIB)
#define READ_SIZE (256 * KIB)

/* Appends the names in one reply to `text`, each terminated, and moves `offset` past them. */
static int take_names(struct name_list *list, FILE *text, struct p9_payload rest, uint64_t *offset)
{
    while (rest.count > 0) {
        struct p9_entry entry;
        if (p9_decode_entry(&entry, false, &rest) != 0)
            return -EPROTO;
        *offset = entry.offset;
        if (p9_string_is(entry.name, ".") || p9_string_is(entry.name, ".."))
            continue;
        if (p9_name_check(entry.name) != 0)
            return -EPROTO;
        if (fwrite(entry.name.data, entry.name.length, 1, text) != 1)
            return -ENOMEM;
        if (fputc('\0', text) == EOF)
            return -ENOMEM;
        list->count++;
    }
    return 0;
}

static int read_names(struct name_list *list, FILE *text, struct remote *remote, uint32_t fid,
                      void *room)
{
    struct p9_message request = {.type = P9_TLOPEN, .fid = fid, .open_flags = P9_OPEN_DIRECTORY};
    struct p9_message reply;
    int error = remote_call(remote, &request, &reply, NULL);
    uint64_t remembered_offset = 0;
    size_t bytes = 0;

    if (error)
        return error;
    request = (struct p9_message){.type = P9_TREADDIR, .fid = fid};
    request.io.count = MIN(session_io_size(&remote->session, reply.opened.iounit), READ_SIZE);
    for (uint64_t round = 1;; round++) {
        error = remote_call(remote, &request, &reply, room);
        if (error || reply.payload.count == 0)
            return error;
        error = take_names(list, text, reply.payload, &request.io.offset);
        if (error)
            return error;
        bytes += reply.payload.count;
        if (bytes > MAX_BYTES)
            return -E2BIG;
        /* Directory offsets are opaque and need not grow, so a loop is found by Brent's cycle
         * detection: compare with the offset of the last round that was a power of two. */
        if (request.io.offset == remembered_offset)
            return -EPROTO;
        if (powerof2(round))
            remembered_offset = request.io.offset;
    }
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int index_names(struct name_list *list)
{
    const char *name = list->text;

    list->names = calloc(list->count + 1, sizeof *list->names);
    if (!list->names)
        return -ENOMEM;
    for (size_t i = 0; i < list->count; i++, name += strlen(name) + 1)
        list->names[i] = name;
    qsort(list->names, list->count, sizeof *list->names, compare_names);
    return 0;
}

int name_list_read(struct name_list *list, struct remote *remote, uint32_t fid)
{
    size_t size;
    uint32_t clone = P9_NOFID;

    *list = (struct name_list){0};
    FILE *text = open_memstream(&list->text, &size);
    struct buffer *room = buffer_get(&remote->pool, READ_SIZE);
    int error = text && room ? remote_walk(remote, fid, "", &clone) : -ENOMEM;
    if (!error)
        error = read_names(list, text, remote, clone, room->data);
    remote_clunk(remote, clone);
    buffer_release(room);
    int close_result = text ? fclose(text) : 0;
    if (!error && close_result != 0)
        error = -ENOMEM;
    if (!error)
        error = index_names(list);
    if (error)
        list->count = 0;
    return error;
}

void name_list_free(struct name_list *list)
{
    free(list->names);
    free(list->text);
}
