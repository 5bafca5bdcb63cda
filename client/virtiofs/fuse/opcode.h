/* What the decoder must know of each FUSE opcode, and what its handler then gets. The checks that a
 * row asks for are made once, in decoder.c, before the handler runs. */
#pragma once

#include "client/fs/core/request.h"
#include "client/virtiofs/fuse/node.h"

#include <linux/fuse.h>

/* All of it is our own copy, and is borrowed for the handler. */
struct arguments {
    struct guest *guest;
    struct guest_call *token;
    struct call call;
    struct node *node;      /* NULL if the row has none of the ON_ flags */
    struct inode *inode;    /* likewise */
    struct handle *handle;  /* with WITH_FILE */
    const void *fixed;      /* the struct that the request begins with; aligned */
    const char *strings[2]; /* those that follow it */
    struct iovec rest;      /* what follows them */
};

/* What the replay agent does changes nothing, so --readonly lets it. */
static inline bool opcode_may_not_write(const struct arguments *arguments)
{
    return arguments->guest->settings->read_only && !call_is_agents(&arguments->call);
}

enum opcode_flag {
    ON_NODE = 1 << 0,      /* the header names an inode that the guest has */
    ON_DIRECTORY = 1 << 1, /* and that is a directory */
    ON_REGULAR = 1 << 2,   /* or a regular file */
    WITH_FILE = 1 << 3,    /* the fixed part begins with a file handle of that inode */
    FOR_WRITING = 1 << 4,  /* which is open for writing */
    MODIFIES = 1 << 5,     /* so --readonly refuses it */
    MAKES_NODE = 1 << 6,   /* so it is refused if the guest could not be given another */
    OPENS_FILE = 1 << 7,   /* likewise, for a file handle */
    WHEN_UNMOUNTED = 1 << 8,
    NO_REPLY = 1 << 9,
    NEEDS_XATTRS = 1 << 10,
    LEAVES_DATA = 1 << 11, /* `rest` is not copied, so only its length counts */
};

enum string_kind {
    NO_STRING,
    ENTRY_NAME, /* one component of a path, other than "." and ".." */
    XATTR_NAME,
    LINK_TARGET,
};

struct opcode {
    /* Returns 0 if the call has been or will be answered, or else a negative errno for it. */
    int (*handle)(struct arguments *arguments);
    unsigned flags;
    size_t fixed_size; /* the least that the request must have */
    size_t reply_size; /* the least room that the guest must leave */
    enum string_kind strings[2];
};
