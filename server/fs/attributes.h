/* A host file as clients see it: its qid and its attributes. Any thread; all arguments are
 * borrowed. */
#pragma once

#include "common/id_map.h"
#include "proto/message.h"
#include "server/fs/mount_table.h"

/* What a request's export and session decide about the attributes that it gets. */
struct attribute_options {
    struct mount_table *mounts;
    dev_t root_device;
    const struct id_maps *maps; /* may be NULL */
    bool mapped;                /* --map-owners */
    bool dialect;
    bool tags_mounts; /* gen is the mount's tag, which keeps bind mounts apart */
};

struct p9_qid attributes_qid(const struct attribute_options *options, dev_t device, uint64_t inode,
                             mode_t type);

/* Work. The attributes of the file of `fd`. With mapped owners, a symbolic link shows the owner of
 * `directory`; otherwise that is unused. */
int attributes_of_file(const struct attribute_options *options, int fd, const struct file_id *id,
                       int directory, struct p9_attributes *attributes);

/* Work. The attributes of an entry, or -EXDEV if something is mounted there, which might hang. */
int attributes_of_entry(const struct attribute_options *options, int directory,
                        const struct file_id *directory_id, const char *name,
                        struct p9_attributes *attributes);

/* Work. Adds to an entry's attributes whichever of P9_GETATTR_NO_ACL, _NO_XATTRS and _ONLY_LABEL
 * hold. */
void attributes_note_xattrs(const struct attribute_options *options, int directory,
                            const char *name, struct p9_attributes *attributes);

/* Work. As hostfs_lookup, but with the type that clients see, and with id.mount filled in
 * completely. */
int attributes_lookup(const struct attribute_options *options, int directory,
                      const struct file_id *directory_id, const char *name,
                      struct lookup_result *found);
