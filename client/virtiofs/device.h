/* The vhost-user-fs device: joins the front end's socket, the virtqueues and the file system in one
 * event loop. For one thread. */
#pragma once

#include "client/virtiofs/fuse/settings.h"

struct device;

/* Connects to the server, which blocks. Borrows the settings until device_close. Returns NULL, and
 * has logged why, on failure. */
struct device *device_open(const struct device_settings *settings);
/* Takes a listening socket, accepts one connection and closes the listener. Serves until that
 * connection ends, or until SIGTERM, SIGINT or SIGHUP. Opens no file and no socket by itself.
 * Returns false, and has logged why, if the front end broke the protocol or writes were lost. */
bool device_run(struct device *device, int listener);
/* Accepts NULL. */
void device_close(struct device *device);
