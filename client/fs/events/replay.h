/* Raises inotify events for the changes that others make.
 *
 * No FUSE notification raises an event, but every operation through the VFS does. So an agent, in
 * client/notify/, repeats each change on the mount, and its requests are answered from memory.
 *
 *   watch.c       fetches the server's reports, and
 *   intake.c      makes events of them, with the help of view.c, for
 *   queue.c       to hold. Once the kernel has taken in the reports' invalidations,
 *   replay.c      gives the agent one command after another, which
 *   script.c      writes, along with what
 *   answers.c     tells the kernel as the agent carries it out. Meanwhile
 *   bystanders.c  keeps other processes out of its way, and afterwards
 *   outcome.c     decides whether to try again.
 *
 * After events were lost, sweep.c has every directory get IN_ATTRIB. */
#pragma once

#include "client/fs/core/fs.h"

/* Sets fs->replay. Returns 0 or -ENOMEM. */
int replay_open(struct fs *fs);
/* Accepts one that was not opened. One that was started must have been stopped. */
void replay_close(struct fs *fs);

/* The front end has an agent from now on, or can wake one. Returns the token that it is to show. */
uint64_t replay_start(struct fs *fs);
/* Drops all events. May be repeated. */
void replay_stop(struct fs *fs);
/* The agent's process has ended, and another may take its place. */
void replay_lose_agent(struct fs *fs);
/* For when reports have been lost, or the server is a new one. */
void replay_lose_events(struct fs *fs, const char *cause);
/* Logs, once, why the server or the cache mode allows no events. Returns whether they do. */
bool replay_is_possible(struct fs *fs);

/* Answers REPLAY_NEXT, whose argument has `size` bytes and need not be aligned. */
void replay_next(const struct call *call, const void *argument, size_t size);
