noinst_LIBRARIES += libclient.a
libclient_a_SOURCES = \
	client/rpc.c client/rpc.h \
	client/session.c client/session.h

# What every client links.
CLIENT_LIBS = libclient.a libproto.a libcommon.a $(EVENT_LIBS)

check_PROGRAMS += t/unit/rpc
TESTS += t/unit/rpc
t_unit_rpc_LDADD = $(CLIENT_LIBS) $(UNIT_LIBS)
