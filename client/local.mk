noinst_LIBRARIES += libclient.a
libclient_a_SOURCES = \
	client/chain.c client/chain.h \
	client/fid.c client/fid.h \
	client/link.c client/link.h \
	client/rpc.c client/rpc.h client/rpc_reply.c client/rpc_state.h \
	client/session.c client/session.h \
	client/transfer.c client/transfer.h

# What every client links.
CLIENT_LIBS = libclient.a libproto.a libcommon.a $(EVENT_LIBS)

check_PROGRAMS += t/unit/rpc
TESTS += t/unit/rpc
t_unit_rpc_LDADD = $(CLIENT_LIBS) $(UNIT_LIBS)
