noinst_LIBRARIES += libclient.a
libclient_a_SOURCES = \
	client/rpc/blocking.c client/rpc/blocking.h \
	client/rpc/call.c client/rpc/call.h \
	client/rpc/chain.c client/rpc/chain.h \
	client/rpc/fid.c client/rpc/fid.h \
	client/rpc/reconnect.c client/rpc/reconnect.h \
	client/rpc/reply.c client/rpc/reply.h \
	client/rpc/rpc.c client/rpc/rpc.h \
	client/rpc/session.c client/rpc/session.h \
	client/rpc/split_io.c client/rpc/split_io.h \
	client/rpc/ssh.c client/rpc/ssh.h \
	client/rpc/ssh_command.c client/rpc/ssh_command.h \
	client/rpc/ssh_log.c client/rpc/ssh_log.h \
	client/rpc/tag_table.c client/rpc/tag_table.h \
	client/rpc/trace.c client/rpc/trace.h \
	client/rpc/walk.c client/rpc/walk.h \
	client/rpc/watchdog.c client/rpc/watchdog.h \
	client/rpc/window.c client/rpc/window.h

# What every client links.
CLIENT_LIBS = libclient.a libproto.a libcommon.a $(EVENT_LIBS)

check_PROGRAMS += t/unit/rpc
TESTS += t/unit/rpc
t_unit_rpc_LDADD = $(CLIENT_LIBS) $(UNIT_LIBS)

check_PROGRAMS += t/unit/window
TESTS += t/unit/window
t_unit_window_LDADD = $(CLIENT_LIBS) $(UNIT_LIBS)
