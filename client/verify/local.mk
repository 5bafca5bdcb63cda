noinst_LIBRARIES += libverify.a
libverify_a_SOURCES = \
	client/verify/checker.c client/verify/checker.h \
	client/verify/command.c client/verify/command.h \
	client/verify/engine.c client/verify/engine.h \
	client/verify/engine_9p.c \
	client/verify/engine_aio.c \
	client/verify/engine_uring.c \
	client/verify/findings.c client/verify/findings.h \
	client/verify/help.c \
	client/verify/job.c client/verify/job.h \
	client/verify/jobfile.c client/verify/jobfile.h \
	client/verify/joboption.c \
	client/verify/judge.c client/verify/judge.h \
	client/verify/ledger.c client/verify/ledger.h \
	client/verify/merge.c \
	client/verify/mix.h \
	client/verify/order.c client/verify/order.h \
	client/verify/outcome.c client/verify/outcome.h \
	client/verify/pattern.c client/verify/pattern.h \
	client/verify/pool.c client/verify/pool.h \
	client/verify/print.c \
	client/verify/problem.h \
	client/verify/queue.c client/verify/queue.h \
	client/verify/rank.c client/verify/rank.h \
	client/verify/report.c client/verify/report.h \
	client/verify/run.c client/verify/run.h \
	client/verify/setup.c \
	client/verify/stamp.c client/verify/stamp.h \
	client/verify/state.c client/verify/state.h \
	client/verify/statefile.c \
	client/verify/stats.c client/verify/stats.h \
	client/verify/target.c client/verify/target.h \
	client/verify/team.c client/verify/team.h \
	client/verify/units.c client/verify/units.h \
	client/verify/worker.c client/verify/worker.h
VERIFY_LIBS = libverify.a $(CLIENT_LIBS) $(ISAL_LIBS) $(JANSSON_LIBS) $(URING_LIBS) $(AIO_LIBS) -lm

bin_PROGRAMS += ninepin-verify
ninepin_verify_SOURCES = client/verify/main.c
ninepin_verify_LDADD = $(VERIFY_LIBS)

dist_man_MANS += man/ninepin-verify.1

check_PROGRAMS += t/unit/verify
t_unit_verify_LDADD = $(VERIFY_LIBS) $(UNIT_LIBS)

VERIFY_TESTS = \
	t/system/verify/test_verify_damage.py \
	t/system/verify/test_verify_faults.py \
	t/system/verify/test_verify_jobs.py \
	t/system/verify/test_verify_ranks.py
TESTS += t/unit/verify $(VERIFY_TESTS)
EXTRA_DIST += $(VERIFY_TESTS) t/support/verifier.py t/bench/verify.py \
	t/data/pattern-write.fio t/data/stamps-v1.dat t/data/state-v1.txt
