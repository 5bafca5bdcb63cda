bin_PROGRAMS += ninepin-mount
ninepin_mount_SOURCES = \
	client/fs/cache/xattrs.c client/fs/cache/xattrs.h \
	client/fs/ops/access.c \
	client/fs/services/readahead.c client/fs/services/readahead.h \
	client/fs/ops/attributes.c \
	client/fs/cache/cache.c client/fs/cache/cache.h \
	client/fs/ops/close.c \
	client/fs/core/cookie.c client/fs/core/cookie.h \
	client/mount/fuse.c client/mount/fuse.h \
	client/fs/ops/readdir.c \
	client/fs/ops/fallocate.c \
	client/fs/core/handle.c client/fs/core/handle.h \
	client/fs/core/lock_table.c client/fs/core/lock_table.h \
	client/fs/cache/inode.c client/fs/cache/inode.h \
	client/fs/core/interrupt.c client/fs/core/interrupt.h \
	client/fs/cache/kernel_size.c client/fs/cache/kernel_size.h \
	client/fs/services/late_error.c client/fs/services/late_error.h \
	client/fs/cache/lease.c client/fs/cache/lease.h \
	client/mount/libfuse.h \
	client/fs/services/listing.c client/fs/services/listing.h \
	client/fs/ops/lock.c \
	client/fs/services/lock_stamp.c client/fs/services/lock_stamp.h \
	client/fs/ops/lookup.c \
	client/fs/services/lost_lock.c client/fs/services/lost_lock.h \
	client/mount/main.c \
	client/fs/ops/create.c \
	client/mount/mount.c client/mount/mount.h \
	client/mount/mountpoint.c client/mount/mountpoint.h \
	client/fs/ops/rename.c \
	client/mount/notifier.c client/mount/notifier.h \
	client/fs/ops/open.c \
	client/fs/ops/ops.h \
	client/mount/options.c client/mount/options.h \
	client/fs/core/process.c client/fs/core/process.h \
	client/fs/services/fid_lookup.c client/fs/services/fid_lookup.h \
	client/fs/ops/read.c \
	client/fs/core/reply.c client/fs/core/reply.h \
	client/fs/core/request.c client/fs/core/request.h \
	client/fs/core/steps.c \
	client/fs/services/recovery.c client/fs/services/recovery.h \
	client/fs/core/retry.c client/fs/core/retry.h \
	client/fs/services/prefetch.c client/fs/services/prefetch.h \
	client/fs/ops/statfs.c client/fs/ops/statfs.h \
	client/fs/services/watch.c client/fs/services/watch.h \
	client/fs/ops/write.c \
	client/fs/ops/xattr.c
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
