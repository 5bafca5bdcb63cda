#include "client/virtiofs/fuse/agent.h"

#include "client/fs/events/replay.h"
#include "client/fs/events/watch.h"
#include "client/notify/command.h"
#include "client/virtiofs/fuse/answer.h"

#include <errno.h>

uint64_t agent_open_directory(struct guest *guest, const struct call *call)
{
    return call_is_agents(call) ? ++guest->agent_directories : 0;
}

void agent_release_directory(struct guest *guest, uint64_t handle)
{
    if (handle != 0 && handle == guest->agent_directory)
        replay_stop(guest->fs);
}

static int attach(struct arguments *arguments, uint64_t directory)
{
    struct guest *guest = arguments->guest;
    struct fs *fs = guest->fs;

    if (directory == 0 || arguments->call.uid != 0 || !call_is_agents(&arguments->call))
        return -EPERM;
    if (arguments->inode != fs->cache.root)
        return -EINVAL;
    if (fs->agent.is_present)
        return -EBUSY;
    if (fs->stopping || !replay_is_possible(fs))
        return -EOPNOTSUPP;
    uint64_t token = replay_start(fs);
    guest->agent_directory = directory;
    watcher_listen(fs);
    answer_send(&guest->frontend, arguments->token,
                &(struct answer){ANSWER_IOCTL, .data = {&(struct iovec){&token, sizeof token}, 1}});
    return 0;
}

static int on_ioctl(struct arguments *arguments)
{
    const struct fuse_ioctl_in *in = arguments->fixed;

    if (in->cmd != REPLAY_ATTACH && in->cmd != REPLAY_NEXT)
        return -ENOTTY;
    if (answer_room(arguments->token) < sizeof(struct fuse_ioctl_out) + _IOC_SIZE(in->cmd))
        return -EINVAL;
    if (in->cmd == REPLAY_ATTACH)
        return attach(arguments, in->fh);
    replay_next(&arguments->call, arguments->rest.iov_base, arguments->rest.iov_len);
    return 0;
}

const struct opcode agent_ioctl = {on_ioctl, ON_NODE, .fixed_size = sizeof(struct fuse_ioctl_in)};
