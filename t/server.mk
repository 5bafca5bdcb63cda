# The server against bad input, bad clients and bad disks.
TROUBLE_TESTS = \
	t/system/test_server_confinement.py \
	t/system/test_server_faults.py \
	t/system/test_server_hangs.py \
	t/system/test_server_lies.py \
	t/system/test_server_limits.py \
	t/system/test_server_sandbox.py \
	t/system/test_server_scale.py
TESTS += t/unit/sandbox $(TROUBLE_TESTS)
EXTRA_DIST += $(TROUBLE_TESTS) t/support/trouble.py

check_PROGRAMS += t/unit/sandbox t/support/faulty t/support/scarcity.so
t_unit_sandbox_LDADD = $(SERVER_LIBS) $(UNIT_LIBS)
t_support_faulty_LDADD = $(FUSE_LIBS)
t_support_scarcity_so_SOURCES = t/support/scarcity.c
t_support_scarcity_so_CFLAGS = -std=c11 -fPIC $(WARNINGS)
t_support_scarcity_so_LDFLAGS = -shared
