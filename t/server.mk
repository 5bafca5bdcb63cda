# The server against bad input, bad clients and bad disks.
TROUBLE_TESTS = \
	t/system/server/test_server_confinement.py \
	t/system/server/test_server_events.py \
	t/system/server/test_server_faults.py \
	t/system/server/test_server_features.py \
	t/system/server/test_server_handover.py \
	t/system/server/test_server_hangs.py \
	t/system/server/test_server_host.py \
	t/system/server/test_server_host_groups.py \
	t/system/server/test_server_lies.py \
	t/system/server/test_server_limits.py \
	t/system/server/test_server_mounts.py \
	t/system/server/test_server_order.py \
	t/system/server/test_server_peers.py \
	t/system/server/test_server_rates.py \
	t/system/server/test_server_reload.py \
	t/system/server/test_server_resume.py \
	t/system/server/test_server_sandbox.py \
	t/system/server/test_server_scale.py \
	t/system/server/test_server_state.py \
	t/system/server/test_server_succession.py \
	t/system/server/test_server_syncfs.py \
	t/system/server/test_server_syslog.py \
	t/system/server/test_server_turns.py
TESTS += t/unit/executor t/unit/passing t/unit/sandbox $(TROUBLE_TESTS)
EXTRA_DIST += $(TROUBLE_TESTS) t/support/host_files.py t/support/succession.py t/support/trouble.py \
	t/data/inheritance-v1.dat t/data/sessions-v1.dat

check_PROGRAMS += t/unit/sandbox t/support/false_end.so t/support/faulty t/support/scarcity.so
check_PROGRAMS += t/unit/executor t/unit/passing
t_unit_executor_LDADD = $(SERVER_LIBS) $(UNIT_LIBS)
t_unit_passing_LDADD = $(SERVER_LIBS) $(UNIT_LIBS)
check_PROGRAMS += t/support/crash.so
t_unit_sandbox_SOURCES = t/unit/sandbox.c client/virtiofs/sandbox.c
t_unit_sandbox_LDADD = $(SERVER_LIBS) $(UNIT_LIBS)
t_support_crash_so_SOURCES = t/support/crash.c
t_support_crash_so_CFLAGS = -std=c11 -fPIC $(WARNINGS)
t_support_crash_so_LDFLAGS = -shared
t_support_false_end_so_SOURCES = t/support/false_end.c
t_support_false_end_so_CFLAGS = -std=c11 -fPIC $(WARNINGS)
t_support_false_end_so_LDFLAGS = -shared
t_support_faulty_LDADD = $(FUSE_LIBS)
t_support_scarcity_so_SOURCES = t/support/scarcity.c
t_support_scarcity_so_CFLAGS = -std=c11 -fPIC $(WARNINGS)
t_support_scarcity_so_LDFLAGS = -shared
