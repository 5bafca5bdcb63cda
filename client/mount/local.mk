bin_PROGRAMS += ninepin-mount
ninepin_mount_SOURCES = \
	client/mount/absence.c client/mount/absence.h \
	client/mount/access.c \
	client/mount/ahead.c client/mount/ahead.h \
	client/mount/attributes.c \
	client/mount/cache.c client/mount/cache.h \
	client/mount/close.c \
	client/mount/cookie.c client/mount/cookie.h \
	client/mount/device.c client/mount/device.h \
	client/mount/directory.c \
	client/mount/extent.c \
	client/mount/handle.c client/mount/handle.h \
	client/mount/held.c client/mount/held.h \
	client/mount/inode.c client/mount/inode.h \
	client/mount/interrupt.c client/mount/interrupt.h \
	client/mount/kernel_size.c client/mount/kernel_size.h \
	client/mount/late_error.c client/mount/late_error.h \
	client/mount/lease.c client/mount/lease.h \
	client/mount/libfuse.h \
	client/mount/listing.c client/mount/listing.h \
	client/mount/lock.c \
	client/mount/lock_stamp.c client/mount/lock_stamp.h \
	client/mount/lookup.c \
	client/mount/lost_lock.c client/mount/lost_lock.h \
	client/mount/main.c \
	client/mount/make.c \
	client/mount/mount.c client/mount/mount.h \
	client/mount/mountpoint.c client/mount/mountpoint.h \
	client/mount/move.c \
	client/mount/notifier.c client/mount/notifier.h \
	client/mount/open.c \
	client/mount/operations.h \
	client/mount/options.c client/mount/options.h \
	client/mount/process.c client/mount/process.h \
	client/mount/reach.c client/mount/reach.h \
	client/mount/read.c \
	client/mount/reply.c client/mount/reply.h \
	client/mount/request.c client/mount/request.h \
	client/mount/request_send.c \
	client/mount/restore.c client/mount/restore.h \
	client/mount/retry.c client/mount/retry.h \
	client/mount/scout.c client/mount/scout.h \
	client/mount/statfs.c client/mount/statfs.h \
	client/mount/watch.c client/mount/watch.h \
	client/mount/write.c \
	client/mount/xattr.c
ninepin_mount_LDADD = $(CLIENT_LIBS) $(FUSE_LIBS)

dist_man_MANS += man/ninepin-mount.1

MOUNT_TESTS = \
	t/system/mount/test_mount_cache.py \
	t/system/mount/test_mount_files.py \
	t/system/mount/test_mount_late_errors.py \
	t/system/mount/test_mount_lies.py \
	t/system/mount/test_mount_locks.py \
	t/system/mount/test_mount_model.py \
	t/system/mount/test_mount_old_server.py \
	t/system/mount/test_mount_permissions.py \
	t/system/mount/test_mount_reading.py \
	t/system/mount/test_mount_recovery.py \
	t/system/mount/test_mount_signals.py \
	t/system/mount/test_mount_sqlite.py \
	t/system/mount/test_mount_startup.py \
	t/system/mount/test_mount_unprivileged.py
TESTS += $(MOUNT_TESTS)
EXTRA_DIST += $(MOUNT_TESTS)
EXTRA_DIST += t/support/links.py t/support/mounted.py t/support/ordinary.py t/support/relay.py
