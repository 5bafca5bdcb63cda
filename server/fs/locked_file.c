#include "server/fs/locked_file.h"

#include <stdlib.h>
#include <string.h>

struct owner *locked_file_find_owner(const struct locked_file *file, const struct lock_quota *quota,
                                     const struct p9_lock *name)
{
    struct owner *owner;

    LIST_FOREACH (owner, &file->owners, link) {
        if (owner->quota == quota && owner->proc_id == name->proc_id &&
            owner->client_id_length == name->client_id.length &&
            memcmp(owner->client_id, name->client_id.data, name->client_id.length) == 0)
            break;
    }
    return owner;
}

struct owner *locked_file_add_owner(struct locked_file *file, struct lock_quota *quota,
                                    const struct p9_lock *name)
{
    struct owner *owner = malloc(sizeof *owner + name->client_id.length);

    if (!owner)
        return NULL;
    *owner = (struct owner){.quota = quota,
                            .fd = -1,
                            .flock_type = P9_LOCK_UNLOCK,
                            .proc_id = name->proc_id,
                            .client_id_length = name->client_id.length};
    memcpy(owner->client_id, name->client_id.data, name->client_id.length);
    LIST_INSERT_HEAD(&file->owners, owner, link);
    return owner;
}
