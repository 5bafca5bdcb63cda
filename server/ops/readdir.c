#include "server/ops/readdir.h"

#include "proto/codec.h"
#include "server/session/step.h"

#include <dirent.h>
#include <unistd.h>

#define UNKNOWN_POSITION UINT64_MAX
/* About a millisecond of work. */
#define MAX_REPLY (128 * KIB)
#define BATCH_SIZE (16 * KIB)

static int readdir_prepare(struct request *request)
{
    struct step *step = &request->step;
    const struct node *node = step->main.node;
    bool at_top = node == step->fid->attachment->root || !node->parent;

    if (request->in.io.offset > INT64_MAX || request->in.io.count < P9_ENTRY_SIZE)
        return -EINVAL;
    step->found.id = (at_top ? node : node->parent)->id; /* what ".." means */
    step_set_reply_room(request, MIN(request->in.io.count, (uint32_t)MAX_REPLY));
    return NEXT_WORK;
}

static void stat_entry(const struct step *step, const char *name, struct p9_attributes *attributes)
{
    const struct node *directory = step->main.node;

    if (attributes_of_entry(&step->attribute_options, directory->fd, &directory->id, name,
                            attributes) == 0)
        attributes_note_xattrs(&step->attribute_options, directory->fd, name, attributes);
}

/* Returns false if the entry does not fit. */
static bool add_entry(struct request *request, const struct dirent64 *host)
{
    struct step *step = &request->step;
    const struct node *directory = step->main.node;
    bool plus = request->in.type == P9_TREADDIRPLUS;
    uint32_t *used = &request->out.payload.count;
    struct file_id id = {.device = directory->id.device, .inode = host->d_ino};
    struct p9_entry entry = {
        .offset = (uint64_t)host->d_off, .type = host->d_type, .name = p9_string_of(host->d_name)};

    if (P9_ENTRY_SIZE + entry.name.length + (plus ? P9_ATTRIBUTES_SIZE : 0U) > step->room - *used)
        return false;
    if (p9_string_is(entry.name, ".."))
        id = step->found.id;
    else if (plus && !p9_string_is(entry.name, "."))
        stat_entry(step, host->d_name, &entry.attributes);

    if (entry.attributes.valid)
        entry.type = (uint8_t)IFTODT(entry.attributes.mode);
    else if (step->attribute_options.mapped && entry.type == DT_REG)
        entry.type = DT_UNKNOWN; /* it may stand for a special file */
    entry.qid = entry.attributes.valid ? entry.attributes.qid
                                       : attributes_qid(&step->attribute_options, id.device,
                                                        id.inode, (mode_t)DTTOIF(entry.type));
    *used +=
        (uint32_t)p9_encode_entry(&entry, plus, step->buffer->data + *used, step->room - *used);
    return true;
}

static int list(struct request *request, struct file *file)
{
    _Alignas(struct dirent64) char batch[BATCH_SIZE];
    const uint32_t *used = &request->out.payload.count;
    /* About how much larger an entry is on the wire than in getdents64's buffer. */
    size_t growth = request->in.type == P9_TREADDIRPLUS ? 6 : 1;

    if (file->position != request->in.io.offset) {
        if (lseek(file->fd, (off_t)request->in.io.offset, SEEK_SET) < 0)
            return -errno;
    }
    file->position = request->in.io.offset;
    for (;;) {
        /* Entries that do not fit must be read again for the next request, so keep them few. */
        size_t wanted = (request->step.room - *used) / growth + sizeof(struct dirent64);
        ssize_t length = getdents64(file->fd, batch, MIN(wanted, sizeof batch));
        if (length <= 0) /* a removed directory says ENOENT, and is empty */
            return length == 0 || errno == ENOENT ? 0 : -errno;
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *entry = (const void *)(batch + at);
            if (!add_entry(request, entry)) {
                file->position = UNKNOWN_POSITION;
                return *used > 0 ? 0 : -EINVAL;
            }
            file->position = (uint64_t)entry->d_off;
            at += entry->d_reclen;
        }
    }
}

static int readdir_work(struct request *request)
{
    struct file *file = request->step.file;

    pthread_mutex_lock(&file->mutex);
    int error = list(request, file);
    /* A request for offset 0 must always seek, as rewinddir(3) does, to see the current entries. */
    if (file->position == 0)
        file->position = UNKNOWN_POSITION;
    pthread_mutex_unlock(&file->mutex);
    return error;
}

const struct operation op_readdir = {
    .flags = ON_OPENED | ON_DIRECTORY | RESTARTS, .prepare = readdir_prepare, .work = readdir_work};
