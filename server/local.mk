noinst_LIBRARIES += libserver.a
libserver_a_SOURCES = \
	server/account.c server/account.h \
	server/attributes.c server/attributes.h \
	server/banner.c server/banner.h \
	server/chain.c server/chain.h \
	server/config.c server/config.h \
	server/connection.c server/connection.h \
	server/counters.h \
	server/credentials.c server/credentials.h \
	server/disposal.c server/disposal.h \
	server/export.c server/export.h \
	server/fid.c server/fid.h \
	server/file.c server/file.h \
	server/host.c server/host.h \
	server/host_lock.c server/host_lock.h \
	server/identity.c server/identity.h \
	server/listener.c server/listener.h \
	server/lock.c server/lock.h \
	server/mapped.c server/mapped.h \
	server/mount_table.c server/mount_table.h \
	server/node.c server/node.h \
	server/op_attribute.c \
	server/op_data.c \
	server/op_lock.c \
	server/op_name.c \
	server/op_open.c \
	server/op_readdir.c \
	server/op_session.c \
	server/op_status.c \
	server/op_walk.c \
	server/op_watch.c \
	server/op_xattr.c \
	server/operation.c server/operation.h \
	server/options.c server/options.h \
	server/peer.c server/peer.h \
	server/presence.c server/presence.h \
	server/reload.c server/reload.h \
	server/request.c server/request.h \
	server/rules.c server/rules.h \
	server/sandbox.c server/sandbox.h \
	server/sched/executor.c server/sched/executor.h \
	server/sched/threadpool.c server/sched/threadpool.h \
	server/server.c server/server.h \
	server/settings.c server/settings.h \
	server/step.c server/step.h \
	server/steward.c server/steward.h \
	server/watcher.c server/watcher.h

SERVER_LIBS = libserver.a libproto.a libcommon.a $(EVENT_LIBS) $(CAP_LIBS) $(SECCOMP_LIBS) \
	$(SYSTEMD_LIBS) $(INIH_LIBS) $(JANSSON_LIBS)

bin_PROGRAMS += ninepind
ninepind_SOURCES = server/main.c
ninepind_LDADD = $(SERVER_LIBS)

EXTRA_DIST += server/ninepind.conf

SERVER_TESTS = \
	t/system/server/test_server_config.py \
	t/system/server/test_server_dialect.py \
	t/system/server/test_server_identity.py \
	t/system/server/test_server_locks.py \
	t/system/server/test_server_operations.py \
	t/system/server/test_server_startup.py
TESTS += $(SERVER_TESTS)
EXTRA_DIST += $(SERVER_TESTS) t/support/talk.py
