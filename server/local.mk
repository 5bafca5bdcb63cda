noinst_LIBRARIES += libserver.a
libserver_a_SOURCES = \
	server/banner.c server/banner.h \
	server/reload.c server/reload.h \
	server/sandbox.c server/sandbox.h \
	server/server.c server/server.h \
	server/auth/account.c server/auth/account.h \
	server/auth/credentials.c server/auth/credentials.h \
	server/auth/group_cache.c server/auth/group_cache.h \
	server/auth/identity.c server/auth/identity.h \
	server/auth/peer.c server/auth/peer.h \
	server/auth/privsep.c server/auth/privsep.h \
	server/auth/rules.c server/auth/rules.h \
	server/auth/session_marker.c server/auth/session_marker.h \
	server/config/config_file.c server/config/config_file.h \
	server/config/options.c server/config/options.h \
	server/config/settings.c server/config/settings.h \
	server/fs/attributes.c server/fs/attributes.h \
	server/fs/change_queue.c server/fs/change_queue.h \
	server/fs/export.c server/fs/export.h \
	server/fs/file.c server/fs/file.h \
	server/fs/host_lock.c server/fs/host_lock.h \
	server/fs/hostfs.c server/fs/hostfs.h \
	server/fs/lock.c server/fs/lock.h \
	server/fs/lock_state.c server/fs/lock_state.h \
	server/fs/locked_file.c server/fs/locked_file.h \
	server/fs/mount_table.c server/fs/mount_table.h \
	server/fs/node.c server/fs/node.h \
	server/fs/owner_xattr.c server/fs/owner_xattr.h \
	server/fs/watcher.c server/fs/watcher.h \
	server/handover/channel.h \
	server/handover/children.c server/handover/children.h \
	server/handover/control.c server/handover/control.h \
	server/handover/export_watch.c server/handover/export_watch.h \
	server/handover/inheritance.c server/handover/inheritance.h \
	server/handover/monitor.c server/handover/monitor.h \
	server/handover/saved_connection.c server/handover/saved_connection.h \
	server/handover/saved_fids.c server/handover/saved_fids.h \
	server/handover/saved_file.c server/handover/saved_file.h \
	server/handover/saved_requests.c server/handover/saved_requests.h \
	server/handover/saved_session.c server/handover/saved_session.h \
	server/handover/succession.c server/handover/succession.h \
	server/handover/transfer.c server/handover/transfer.h \
	server/handover/warm_up.c server/handover/warm_up.h \
	server/net/admission.c server/net/admission.h \
	server/net/bind.c server/net/bind.h \
	server/net/connection.c server/net/connection.h \
	server/net/connection_state.h \
	server/net/listener.c server/net/listener.h \
	server/ops/admin.c server/ops/admin.h \
	server/ops/attribute.c server/ops/attribute.h \
	server/ops/data.c server/ops/data.h \
	server/ops/lock.c server/ops/lock.h \
	server/ops/name.c server/ops/name.h \
	server/ops/open.c server/ops/open.h \
	server/ops/readdir.c server/ops/readdir.h \
	server/ops/session.c server/ops/session.h \
	server/ops/status.c server/ops/status.h \
	server/ops/syncfs.c server/ops/syncfs.h \
	server/ops/table.c server/ops/table.h \
	server/ops/walk.c server/ops/walk.h \
	server/ops/watch.c server/ops/watch.h \
	server/ops/xattr.c server/ops/xattr.h \
	server/quota/bucket.h \
	server/quota/defaults.c server/quota/defaults.h \
	server/quota/inotify_limit.c server/quota/inotify_limit.h \
	server/quota/quota.c server/quota/quota.h \
	server/quota/rate.c server/quota/rate.h \
	server/sched/deferred_close.c server/sched/deferred_close.h \
	server/sched/executor.c server/sched/executor.h \
	server/sched/job.h \
	server/sched/threadpool.c server/sched/threadpool.h \
	server/sched/work_queue.c server/sched/work_queue.h \
	server/state/passing.c server/state/passing.h \
	server/state/state.c server/state/state.h \
	server/session/chain.c server/session/chain.h \
	server/session/counters.h \
	server/session/dispatch.c server/session/dispatch.h \
	server/session/fid.c server/session/fid.h \
	server/session/host_groups.c server/session/host_groups.h \
	server/session/intake.c server/session/intake.h \
	server/session/operation.h \
	server/session/order.c server/session/order.h \
	server/session/own_events.c server/session/own_events.h \
	server/session/pacing.c server/session/pacing.h \
	server/session/request.c server/session/request.h \
	server/session/restore.c server/session/restore.h \
	server/session/server_state.h \
	server/session/session.c server/session/session.h \
	server/session/shard.c server/session/shard.h \
	server/session/step.c server/session/step.h \
	server/session/transport.h \
	server/session/usage.c server/session/usage.h

SERVER_LIBS = libserver.a libproto.a libcommon.a $(EVENT_LIBS) $(CAP_LIBS) $(SECCOMP_LIBS) \
	$(SYSTEMD_LIBS) $(JANSSON_LIBS)

bin_PROGRAMS += ninepind
ninepind_SOURCES = server/main.c
ninepind_LDADD = $(SERVER_LIBS)

EXTRA_DIST += server/ninepind.conf

SERVER_TESTS = \
	t/system/server/test_server_changes.py \
	t/system/server/test_server_config.py \
	t/system/server/test_server_dialect.py \
	t/system/server/test_server_id_maps.py \
	t/system/server/test_server_identity.py \
	t/system/server/test_server_locks.py \
	t/system/server/test_server_operations.py \
	t/system/server/test_server_startup.py
TESTS += $(SERVER_TESTS)
EXTRA_DIST += $(SERVER_TESTS) t/support/talk.py
