noinst_LIBRARIES += libproto.a
libproto_a_SOURCES = \
	proto/codec.c proto/codec.h \
	proto/dialect.h \
	proto/host.c proto/host.h \
	proto/layout.c proto/layout.h \
	proto/message.h \
	proto/placement.c proto/placement.h \
	proto/wire.c proto/wire.h
