#include "client/virtiofs/fuse/mount.h"

#include "client/fs/core/interrupt.h"
#include "client/fs/events/replay.h"
#include "client/fs/fuse_abi.h"
#include "client/fs/lifecycle.h"
#include "client/virtiofs/fuse/answer.h"
#include "client/virtiofs/fuse/open_file.h"

#include <errno.h>

enum {
    OLDEST_MINOR = 31, /* Linux 5.4, the first with virtio-fs */
    OUR_MINOR = 38,
    BACKGROUND_REQUESTS = 128,
    SMALLEST_PAGE = 4096,
};

void mount_end(struct guest *guest)
{
    struct guest_call *call;

    guest->is_mounted = false;
    replay_stop(guest->fs);
    LIST_FOREACH (call, &guest->calls, link) {
        call->is_orphan = true;
        if (call->waits_for_lock && call->interrupt_context)
            interrupt_note_signal(call->interrupt_context);
    }
    open_files_release_all(guest);
    open_files_close_unused(guest);
    nodes_forget_all(guest);
}

/* FUSE_ATOMIC_O_TRUNC is left out: an open learns which file it got only afterwards. */
static uint64_t wanted_flags(const struct guest *guest)
{
    const struct device_settings *settings = guest->settings;
    uint64_t flags = FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_DONT_MASK | FUSE_ASYNC_DIO |
                     FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES | FUSE_HANDLE_KILLPRIV_V2 |
                     FUSE_AUTO_INVAL_DATA | FUSE_INIT_EXT | KERNEL_DIRECT_IO_ALLOW_MMAP;

    if (settings->posix_locks)
        flags |= FUSE_POSIX_LOCKS;
    if (settings->flocks)
        flags |= FUSE_FLOCK_LOCKS;
    if (settings->posix_acl)
        flags |= FUSE_POSIX_ACL | FUSE_SETXATTR_EXT;
    if (settings->announce_submounts && fs_has_dialect(guest->fs))
        flags |= FUSE_SUBMOUNTS;
    if (fs_has_dialect(guest->fs) && fs_caches(guest->fs))
        flags |= FUSE_DO_READDIRPLUS;
    if (fs_keeps_link_targets(guest->fs))
        flags |= FUSE_CACHE_SYMLINKS;
    return flags;
}

static int on_init(struct arguments *arguments)
{
    struct guest *guest = arguments->guest;
    struct fuse_init_in init = {0};

    memcpy(&init, arguments->fixed,
           MIN(sizeof init, mount_init.fixed_size + arguments->rest.iov_len));
    if (init.major != FUSE_KERNEL_VERSION || init.minor < OLDEST_MINOR) {
        log_limited(&guest->fs->log_limit, "the guest speaks FUSE %u.%u, and 7.%d is needed",
                    init.major, init.minor, OLDEST_MINOR);
        return -EPROTO;
    }
    uint64_t flags = init.flags;
    if (flags & FUSE_INIT_EXT)
        flags |= (uint64_t)init.flags2 << 32;
    flags &= wanted_flags(guest);
    mount_end(guest);
    guest->is_mounted = true;
    guest->flags = flags;
    fs_set_kernel_features(
        guest->fs, (struct kernel_features){.is_guest = true,
                                            .can_map_direct = flags & KERNEL_DIRECT_IO_ALLOW_MMAP,
                                            .can_expire = true});
    struct fuse_init_out reply = {.major = FUSE_KERNEL_VERSION,
                                  .minor = OUR_MINOR,
                                  .max_readahead = init.max_readahead,
                                  .flags = (uint32_t)flags,
                                  .max_background = BACKGROUND_REQUESTS,
                                  .congestion_threshold = BACKGROUND_REQUESTS * 3 / 4,
                                  .max_write = GUEST_LARGEST_IO,
                                  .time_gran = 1,
                                  .max_pages = GUEST_LARGEST_IO / SMALLEST_PAGE,
                                  .flags2 = (uint32_t)(flags >> 32)};
    answer_body(guest, arguments->token, &reply, sizeof reply);
    return 0;
}

const struct opcode mount_init = {on_init, WHEN_UNMOUNTED, offsetof(struct fuse_init_in, flags2),
                                  .reply_size = sizeof(struct fuse_init_out)};

static int on_destroy(struct arguments *arguments)
{
    mount_end(arguments->guest);
    answer_error(arguments->guest, arguments->token, 0);
    return 0;
}

const struct opcode mount_destroy = {.handle = on_destroy};
