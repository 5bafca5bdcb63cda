noinst_LIBRARIES += libcommon.a
libcommon_a_SOURCES = \
	common/abbreviation.c common/abbreviation.h \
	common/address.c common/address.h \
	common/base.h \
	common/buffer.c common/buffer.h \
	common/confine.c common/confine.h \
	common/dial.c common/dial.h \
	common/hash.h \
	common/id_map.c common/id_map.h \
	common/io_range.h \
	common/log.c common/log.h \
	common/posix_acl.c common/posix_acl.h \
	common/scatter.c common/scatter.h \
	common/quote.c common/quote.h \
	common/signals.h \
	common/stream.c common/stream.h \
	common/table.c common/table.h \
	common/value.c common/value.h \
	common/busypoll.c common/busypoll.h

COMMON_TESTS = t/unit/address t/unit/busypoll t/unit/id_map t/unit/log t/unit/scatter t/unit/stream \
	t/unit/value
check_PROGRAMS += $(COMMON_TESTS)
TESTS += $(COMMON_TESTS)
t_unit_address_LDADD = libcommon.a $(UNIT_LIBS)
t_unit_id_map_LDADD = libcommon.a $(UNIT_LIBS)
t_unit_log_LDADD = libcommon.a $(UNIT_LIBS)
t_unit_scatter_LDADD = libcommon.a $(UNIT_LIBS)
t_unit_stream_LDADD = libcommon.a $(UNIT_LIBS)
t_unit_busypoll_LDADD = libcommon.a $(EVENT_LIBS) $(UNIT_LIBS)
t_unit_value_LDADD = libcommon.a $(UNIT_LIBS)
