# The cache is a library of its own, so that its test links nothing that does I/O.
noinst_LIBRARIES += libcache.a libfs.a
libcache_a_SOURCES = \
	client/fs/cache/attributes.c \
	client/fs/cache/barrier.c \
	client/fs/cache/cache.h \
	client/fs/cache/data.c \
	client/fs/cache/inode.c client/fs/cache/inode.h \
	client/fs/cache/kernel_size.c \
	client/fs/cache/lifetime.c \
	client/fs/cache/name_set.c \
	client/fs/cache/names.c \
	client/fs/cache/new_directory.c \
	client/fs/cache/pending.c \
	client/fs/cache/reports.c \
	client/fs/cache/rules.h \
	client/fs/cache/state.h \
	client/fs/cache/xattrs.c
libfs_a_SOURCES = \
	client/fs/cache_hooks.c client/fs/cache_hooks.h \
	client/fs/core/caller.c client/fs/core/caller.h \
	client/fs/core/cookie.c client/fs/core/cookie.h \
	client/fs/core/frontend.h \
	client/fs/core/fs.h \
	client/fs/core/handle.c client/fs/core/handle.h \
	client/fs/core/interrupt.c client/fs/core/interrupt.h \
	client/fs/core/lock_table.c client/fs/core/lock_table.h \
	client/fs/core/open_retry.c client/fs/core/open_retry.h \
	client/fs/core/owner_map.c client/fs/core/owner_map.h \
	client/fs/core/path_fid.c client/fs/core/path_fid.h \
	client/fs/core/permit.c client/fs/core/permit.h \
	client/fs/core/pipeline.c client/fs/core/pipeline.h \
	client/fs/core/process.c client/fs/core/process.h \
	client/fs/core/request.c client/fs/core/request.h \
	client/fs/core/settings.h \
	client/fs/core/steps.c client/fs/core/steps.h \
	client/fs/events/answers.c client/fs/events/answers.h \
	client/fs/events/bystanders.c client/fs/events/bystanders.h \
	client/fs/events/intake.c client/fs/events/intake.h \
	client/fs/events/outcome.c client/fs/events/outcome.h \
	client/fs/events/probe.c client/fs/events/probe.h \
	client/fs/events/queue.c client/fs/events/queue.h \
	client/fs/events/replay.c client/fs/events/replay.h \
	client/fs/events/script.c client/fs/events/script.h \
	client/fs/events/state.h \
	client/fs/events/sweep.c client/fs/events/sweep.h \
	client/fs/events/view.c client/fs/events/view.h \
	client/fs/events/watch.c client/fs/events/watch.h \
	client/fs/fuse_abi.c client/fs/fuse_abi.h \
	client/fs/lifecycle.c client/fs/lifecycle.h \
	client/fs/ops/access.c \
	client/fs/ops/append_doubt.c client/fs/ops/append_doubt.h \
	client/fs/ops/attributes.c \
	client/fs/ops/close.c \
	client/fs/ops/fallocate.c \
	client/fs/ops/fsync.c \
	client/fs/ops/lock.c \
	client/fs/ops/lookup.c \
	client/fs/ops/names/create.c \
	client/fs/ops/names/deferred_make.c client/fs/ops/names/deferred_make.h \
	client/fs/ops/names/mknod.c \
	client/fs/ops/names/moving.c client/fs/ops/names/moving.h \
	client/fs/ops/names/new_name.c client/fs/ops/names/new_name.h \
	client/fs/ops/names/rename.c \
	client/fs/ops/open.c \
	client/fs/ops/open_answer.c client/fs/ops/open_answer.h \
	client/fs/ops/ops.h \
	client/fs/ops/read.c \
	client/fs/ops/readdir.c \
	client/fs/ops/setattr.c \
	client/fs/ops/statfs.c \
	client/fs/ops/syncfs.c \
	client/fs/ops/write.c \
	client/fs/ops/xattr.c \
	client/fs/services/checks.c client/fs/services/checks.h \
	client/fs/services/describe.c client/fs/services/describe.h \
	client/fs/services/directory_watch.c client/fs/services/directory_watch.h \
	client/fs/services/fid_lookup.c client/fs/services/fid_lookup.h \
	client/fs/services/last_byte.c client/fs/services/last_byte.h \
	client/fs/services/late_error.c client/fs/services/late_error.h \
	client/fs/services/lazy_open.c client/fs/services/lazy_open.h \
	client/fs/services/lister.c client/fs/services/lister.h \
	client/fs/services/listing.c client/fs/services/listing.h \
	client/fs/services/lock_stamp.c client/fs/services/lock_stamp.h \
	client/fs/services/lock_steps.c client/fs/services/lock_steps.h \
	client/fs/services/lost_lock.c client/fs/services/lost_lock.h \
	client/fs/services/prefetch.c client/fs/services/prefetch.h \
	client/fs/services/readahead.c client/fs/services/readahead.h \
	client/fs/services/recovery.c client/fs/services/recovery.h \
	client/fs/services/small_files.c client/fs/services/small_files.h

# What a front end links.
FS_LIBS = libfs.a libcache.a $(CLIENT_LIBS)

check_PROGRAMS += t/unit/cache
TESTS += t/unit/cache
t_unit_cache_SOURCES = \
	t/unit/cache.c \
	t/unit/cache_model/calls.c \
	t/unit/cache_model/host.c \
	t/unit/cache_model/kernel.c \
	t/unit/cache_model/model.h
t_unit_cache_LDADD = libcache.a libproto.a libcommon.a $(UNIT_LIBS)
