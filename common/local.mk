noinst_LIBRARIES += libcommon.a
libcommon_a_SOURCES = \
	common/address.c common/address.h \
	common/base.h \
	common/buffer.c common/buffer.h \
	common/dial.c common/dial.h \
	common/log.c common/log.h \
	common/stream.c common/stream.h \
	common/table.c common/table.h \
	common/value.c common/value.h

check_PROGRAMS += t/unit/value
TESTS += t/unit/value
t_unit_value_LDADD = libcommon.a $(UNIT_LIBS)
