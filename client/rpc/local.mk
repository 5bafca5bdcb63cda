noinst_LIBRARIES += libclient.a
libclient_a_SOURCES = \
	client/rpc/chain.c client/rpc/chain.h \
	client/rpc/fid.c client/rpc/fid.h \
	client/rpc/reconnect.c client/rpc/reconnect.h \
	client/rpc/rpc.c client/rpc/rpc.h \
	client/rpc/rpc_reply.c \
	client/rpc/rpc_state.h \
	client/rpc/session.c client/rpc/session.h \
	client/rpc/split_io.c client/rpc/split_io.h

# What every client links.
CLIENT_LIBS = libclient.a libproto.a libcommon.a $(EVENT_LIBS)

check_PROGRAMS += t/unit/rpc
TESTS += t/unit/rpc
t_unit_rpc_LDADD = $(CLIENT_LIBS) $(UNIT_LIBS)
