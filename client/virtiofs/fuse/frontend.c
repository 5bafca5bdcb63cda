#include "client/virtiofs/fuse/frontend.h"

#include "client/virtiofs/fuse/answer.h"
#include "client/virtiofs/fuse/node.h"

#include <errno.h>

#define MOST_CALL_BYTES (64 * MIB)

enum {
    MOST_CALLS = 1024,
    MOST_REQUESTS = 4096, /* in the file system, where some go on after their call's answer */
};

/* A guest sends only a uid and a gid. */
static int get_groups(struct frontend *frontend, void *token, gid_t *groups, int room)
{
    (void)frontend, (void)token, (void)groups, (void)room;
    return -ENOSYS;
}

/* A guest sends no FUSE_INTERRUPT, but the end of its mount interrupts its waits for locks. */
static void watch_signals(struct frontend *frontend, void *token, void *context)
{
    struct guest_call *call = token;

    (void)frontend;
    call->interrupt_context = context;
}

/* virtio-fs has no notifications, so the rest do nothing. */

static void ignore_inode(struct frontend *frontend, struct inode *inode)
{
    (void)frontend, (void)inode;
}

static void drop_name(struct frontend *frontend, struct inode *directory, const char *name,
                      bool expire_only)
{
    (void)frontend, (void)directory, (void)name, (void)expire_only;
}

static bool is_dropping_pages(struct frontend *frontend, struct inode *inode, uint64_t since)
{
    (void)frontend, (void)inode, (void)since;
    return false;
}

static bool is_dropping_names(struct frontend *frontend, struct inode *directory)
{
    (void)frontend, (void)directory;
    return false;
}

static bool await_notices(struct frontend *frontend, struct inode *inode, bool and_others,
                          struct notice_waiter *waiter)
{
    (void)frontend, (void)inode, (void)and_others, (void)waiter;
    return false;
}

static bool is_idle(struct frontend *frontend)
{
    (void)frontend;
    return true;
}

void guest_init(struct guest *guest, struct fs *fs, const struct device_settings *settings)
{
    static const struct frontend_ops ops = {
        .answer = answer_send,
        .pack_entry = answer_pack_entry,
        .get_groups = get_groups,
        .watch_signals = watch_signals,
        .trusts_other_attributes = node_trusts_other_attributes,
        .drop_attributes = ignore_inode,
        .drop_name = drop_name,
        .drop_pages = ignore_inode,
        .is_dropping_pages = is_dropping_pages,
        .is_dropping_names = is_dropping_names,
        .await_notices = await_notices,
        .is_idle = is_idle,
    };

    guest->frontend.ops = &ops;
    guest->fs = fs;
    guest->settings = settings;
}

void guest_close(struct guest *guest)
{
    nodes_close(guest);
    id_table_free(&guest->files);
}

bool guest_has_room(const struct guest *guest)
{
    return guest->call_count < MOST_CALLS && guest->call_bytes < MOST_CALL_BYTES &&
           guest->fs->request_count < MOST_REQUESTS;
}
