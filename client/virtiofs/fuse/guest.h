/* The front end for a guest's kernel: the state that its modules share. For the loop's thread.
 *
 * The guest is not trusted. It names inodes and handles only by ids from the two tables here, and
 * the file system gets none of its arguments before decoder.c has copied and checked them. */
#pragma once

#include "client/fs/core/fs.h"
#include "client/virtiofs/fuse/id_table.h"
#include "client/virtiofs/fuse/settings.h"
#include "client/virtiofs/vhost/virtqueue.h"

#define GUEST_LARGEST_IO MIB
/* The largest request but a write: SETXATTR's value, its name and the headers. */
#define GUEST_LARGEST_REQUEST (65 * KIB)

/* One request of the guest's, from its decoding to its answer. It is the token of a struct call. */
struct guest_call {
    LIST_ENTRY(guest_call) link;
    struct element *element;
    uint64_t unique;            /* the guest's number for it */
    uint64_t node_id;           /* as in its header */
    struct open_file *files[2]; /* those that it uses, or NULL */
    void *interrupt_context;    /* for interrupt_note_signal, or NULL */
    bool waits_for_lock;
    bool is_orphan; /* its mount has ended, so it gets no node and no handle */
};

struct guest {
    struct frontend frontend;
    struct fs *fs;
    const struct device_settings *settings;
    bool is_mounted; /* from FUSE_INIT on */
    uint64_t flags;  /* that FUSE_INIT agreed on */
    struct id_table nodes, files;
    LIST_HEAD(, open_file) unused_files; /* released, and the file system has yet to hear of it */

    /* For agent.c: how many directories ninepin-notify has opened, and the one that it stands by.
     */
    uint64_t agent_directories, agent_directory;

    LIST_HEAD(, guest_call) calls;
    size_t call_count, call_bytes, lock_waiters;

    /* The copy of the request that is being decoded. */
    _Alignas(uint64_t) char request[GUEST_LARGEST_REQUEST];
};

static inline struct guest *guest_of(struct frontend *frontend)
{
    return CONTAINER_OF(frontend, struct guest, frontend);
}
