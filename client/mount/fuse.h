/* The front end for /dev/fuse: mounts, reads the kernel's requests, and implements frontend.h. */
#pragma once

#include "client/mount/channel.h"
#include "client/mount/options.h"

/* Comes before fs_open, which takes &channel->frontend. */
void channel_init(struct channel *channel, struct fs *fs);
/* These two log why they fail, and return a negative errno. Close the channel in any case. */
int channel_mount(struct channel *channel, const struct options *options, const char *mountpoint);
/* Starts a thread, so it comes after any fork. */
int channel_start(struct channel *channel);
/* Unmounts. */
void channel_close(struct channel *channel);
