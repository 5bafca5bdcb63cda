noinst_LIBRARIES += libproto.a
libproto_a_SOURCES = \
	proto/codec.c proto/codec.h \
	proto/dialect.h \
	proto/convert.c proto/convert.h \
	proto/framer.c proto/framer.h \
	proto/layout.c proto/layout.h \
	proto/lock_range.c proto/lock_range.h \
	proto/message.h \
	proto/placement.c proto/placement.h \
	proto/wire.c proto/wire.h

PROTO_TESTS = t/unit/codec t/unit/convert t/unit/framer t/unit/lock_range t/unit/placement
check_PROGRAMS += $(PROTO_TESTS)
TESTS += $(PROTO_TESTS)
t_unit_codec_SOURCES = t/unit/codec.c t/unit/messages.c t/unit/messages.h
t_unit_codec_LDADD = libproto.a $(UNIT_LIBS)
t_unit_convert_LDADD = libproto.a $(UNIT_LIBS)
t_unit_framer_LDADD = libproto.a libcommon.a $(UNIT_LIBS)
t_unit_lock_range_LDADD = libproto.a $(UNIT_LIBS)
t_unit_placement_LDADD = libproto.a libcommon.a $(UNIT_LIBS)
