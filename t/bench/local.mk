# `make bench` and `make soak`. run.py says how to choose sections and rows, with ONLY.
BENCH_TOOLS = t/bench/floor t/bench/load t/bench/relay t/bench/ring/load
check_PROGRAMS += $(BENCH_TOOLS)
t_bench_floor_LDADD = libproto.a libcommon.a $(EVENT_LIBS)
t_bench_load_LDADD = $(CLIENT_LIBS)
t_bench_relay_LDADD = libcommon.a

# A vhost-user front end with no guest, which the tests and the fuzzer use too.
RING_SOURCES = t/bench/ring/driver.c t/bench/ring/driver.h t/bench/ring/queue.c \
	t/bench/ring/queue.h t/bench/ring/vmm.c t/bench/ring/vmm.h
t_bench_ring_load_SOURCES = t/bench/ring/load.c $(RING_SOURCES)
t_bench_ring_load_LDADD = libcommon.a
check_PROGRAMS += t/bench/ring/ring.so
t_bench_ring_ring_so_SOURCES = $(RING_SOURCES)
t_bench_ring_ring_so_CFLAGS = -std=c11 -fPIC $(WARNINGS)
t_bench_ring_ring_so_LDFLAGS = -shared

# The Python that has pytest, which t/support needs.
RUN_SCRIPT = $(AM_TESTS_ENVIRONMENT) $$(sed -n '1s/^..//p' $(PYTEST)) -u
SOAK_SECONDS = 900

bench: $(bin_PROGRAMS) $(BENCH_TOOLS)
	@$(RUN_SCRIPT) $(srcdir)/t/bench/run.py $(ONLY)

soak: $(bin_PROGRAMS)
	@$(RUN_SCRIPT) $(srcdir)/t/bench/soak.py $(SOAK_SECONDS)

.PHONY: bench soak
CLEANFILES += payload.svg
EXTRA_DIST += t/bench/changes.py t/bench/events.py t/bench/floods.py \
	t/bench/guest.py t/bench/mounts.py t/bench/payload.py t/bench/rates.py \
	t/bench/report.py t/bench/rig.py t/bench/run.py t/bench/soak.py t/bench/strain.py
EXTRA_DIST += t/bench/handover.py t/bench/mount_data.py t/bench/mount_work.py t/bench/rings.py

TESTS += t/system/install/test_bench.py
EXTRA_DIST += t/system/install/test_bench.py
