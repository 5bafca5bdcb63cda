bin_PROGRAMS += ninepin-mount
ninepin_mount_SOURCES = \
	client/mount/agent.c client/mount/agent.h \
	client/mount/answer.c client/mount/answer.h \
	client/mount/channel.h \
	client/mount/compat.c client/mount/compat.h \
	client/mount/dispatch.c client/mount/dispatch.h \
	client/mount/fuse.c client/mount/fuse.h \
	client/mount/libfuse.h \
	client/mount/main.c \
	client/mount/mount.c client/mount/mount.h \
	client/mount/mountpoint.c client/mount/mountpoint.h \
	client/mount/notice.c client/mount/notice.h \
	client/mount/notifier.c client/mount/notifier.h \
	client/mount/options.c client/mount/options.h \
	client/mount/slow_link.c client/mount/slow_link.h \
	client/mount/ssh_options.c client/mount/ssh_options.h
ninepin_mount_LDADD = libnotify.a $(FS_LIBS) $(FUSE_LIBS)

dist_man_MANS += man/ninepin-mount.1

MOUNT_TESTS = \
	t/system/mount/test_mount_cache.py \
	t/system/mount/test_mount_events.py \
	t/system/mount/test_mount_fast.py \
	t/system/mount/test_mount_fast_failures.py \
	t/system/mount/test_mount_files.py \
	t/system/mount/test_mount_handover.py \
	t/system/mount/test_mount_late_errors.py \
	t/system/mount/test_mount_libfuse.py \
	t/system/mount/test_mount_lies.py \
	t/system/mount/test_mount_locks.py \
	t/system/mount/test_mount_model.py \
	t/system/mount/test_mount_old_server.py \
	t/system/mount/test_mount_permissions.py \
	t/system/mount/test_mount_reading.py \
	t/system/mount/test_mount_recovery.py \
	t/system/mount/test_mount_reports.py \
	t/system/mount/test_mount_signals.py \
	t/system/mount/test_mount_sqlite.py \
	t/system/mount/test_mount_ssh.py \
	t/system/mount/test_mount_startup.py \
	t/system/mount/test_mount_unprivileged.py \
	t/system/mount/test_mount_whiteouts.py \
	t/system/mount/test_mount_windows.py
TESTS += $(MOUNT_TESTS)
EXTRA_DIST += $(MOUNT_TESTS)
EXTRA_DIST += t/support/links.py t/support/lockstep.py t/support/mounted.py \
	t/support/ordinary.py t/support/relay.py \
	t/support/sshd.py t/support/watcher.py t/support/watching.py
