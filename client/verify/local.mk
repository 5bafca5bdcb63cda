noinst_LIBRARIES += libverify.a
libverify_a_SOURCES = \
	client/verify/access/distribution.c client/verify/access/distribution.h \
	client/verify/access/order.c client/verify/access/order.h \
	client/verify/access/pass.c client/verify/access/pass.h \
	client/verify/base/arithmetic.c client/verify/base/arithmetic.h \
	client/verify/base/date.h \
	client/verify/base/mix.h \
	client/verify/base/percentiles.c client/verify/base/percentiles.h \
	client/verify/base/problem.h \
	client/verify/base/text.h \
	client/verify/base/units.c client/verify/base/units.h \
	client/verify/base/whole_io.c client/verify/base/whole_io.h \
	client/verify/check/bad_ranges.c client/verify/check/bad_ranges.h \
	client/verify/check/compare.c client/verify/check/compare.h \
	client/verify/check/namesake.c client/verify/check/namesake.h \
	client/verify/check/placement.c client/verify/check/placement.h \
	client/verify/check/target.c client/verify/check/target.h \
	client/verify/check/verifier.c client/verify/check/verifier.h \
	client/verify/coherence/close_to_open.c client/verify/coherence/close_to_open.h \
	client/verify/coherence/coherence.c client/verify/coherence/coherence.h \
	client/verify/coherence/probe.c client/verify/coherence/probe.h \
	client/verify/coherence/sharing.c client/verify/coherence/sharing.h \
	client/verify/coherence/visibility.c client/verify/coherence/visibility.h \
	client/verify/config/command.c client/verify/config/command.h \
	client/verify/config/help.c client/verify/config/help.h \
	client/verify/config/job.c client/verify/config/job.h \
	client/verify/config/job_blocks.c client/verify/config/job_blocks.h \
	client/verify/config/job_finalize.c client/verify/config/job_finalize.h \
	client/verify/config/job_list.c client/verify/config/job_list.h \
	client/verify/config/job_option.c client/verify/config/job_option.h \
	client/verify/config/job_parts.h \
	client/verify/config/jobfile.c client/verify/config/jobfile.h \
	client/verify/config/option_list.c client/verify/config/option_list.h \
	client/verify/config/option_table.c client/verify/config/option_table.h \
	client/verify/config/option_value.c client/verify/config/option_value.h \
	client/verify/config/rank.c client/verify/config/rank.h \
	client/verify/config/spelling.c client/verify/config/spelling.h \
	client/verify/config/variables.c client/verify/config/variables.h \
	client/verify/config/workload_options.c client/verify/config/workload_options.h \
	client/verify/engine/direction.h \
	client/verify/engine/engine.c client/verify/engine/engine.h \
	client/verify/engine/engine_9p.c \
	client/verify/engine/engine_aio.c \
	client/verify/engine/engine_null.c \
	client/verify/engine/engine_posixaio.c \
	client/verify/engine/engine_sync.c \
	client/verify/engine/engine_uring.c \
	client/verify/engine/local_file.c client/verify/engine/local_file.h \
	client/verify/engine/pool.c client/verify/engine/pool.h \
	client/verify/engine/probe.c client/verify/engine/probe.h \
	client/verify/files/file_data.c client/verify/files/file_data.h \
	client/verify/files/files.c client/verify/files/files.h \
	client/verify/files/forest.c client/verify/files/forest.h \
	client/verify/files/storage.h \
	client/verify/files/storage_9p.c \
	client/verify/files/storage_local.c \
	client/verify/files/tree.c client/verify/files/tree.h \
	client/verify/files/tree_changes.c client/verify/files/tree_changes.h \
	client/verify/files/tree_checks.c client/verify/files/tree_checks.h \
	client/verify/files/tree_state.c client/verify/files/tree_state.h \
	client/verify/files/walker.c client/verify/files/walker.h \
	client/verify/format/contents.c client/verify/format/contents.h \
	client/verify/format/format1.c client/verify/format/format1.h \
	client/verify/format/format2.c client/verify/format/format2.h \
	client/verify/format/generation_map.c client/verify/format/generation_map.h \
	client/verify/format/pattern.c client/verify/format/pattern.h \
	client/verify/format/sealed_file.c client/verify/format/sealed_file.h \
	client/verify/format/stamp.c client/verify/format/stamp.h \
	client/verify/format/state.c client/verify/format/state.h \
	client/verify/format/statefile.c client/verify/format/statefile.h \
	client/verify/measure/history.c client/verify/measure/history.h \
	client/verify/measure/iolog.c client/verify/measure/iolog.h \
	client/verify/measure/stats.c client/verify/measure/stats.h \
	client/verify/measure/timeline.c client/verify/measure/timeline.h \
	client/verify/measure/window.c client/verify/measure/window.h \
	client/verify/report/chart.c client/verify/report/chart.h \
	client/verify/report/fields.c client/verify/report/fields.h \
	client/verify/report/fio_fields.c client/verify/report/fio_fields.h \
	client/verify/report/job_sum.c client/verify/report/job_sum.h \
	client/verify/report/merge.c client/verify/report/merge.h \
	client/verify/report/observers.c client/verify/report/observers.h \
	client/verify/report/output.c client/verify/report/output.h \
	client/verify/report/plot.c client/verify/report/plot.h \
	client/verify/report/report.c client/verify/report/report.h \
	client/verify/report/stats_json.c client/verify/report/stats_json.h \
	client/verify/report/status.c client/verify/report/status.h \
	client/verify/report/tally.c client/verify/report/tally.h \
	client/verify/report/text.c client/verify/report/text.h \
	client/verify/run/backlog.c client/verify/run/backlog.h \
	client/verify/run/completion.c client/verify/run/completion.h \
	client/verify/run/issuer.c client/verify/run/issuer.h \
	client/verify/run/layout.c client/verify/run/layout.h \
	client/verify/run/pace.c client/verify/run/pace.h \
	client/verify/run/peers.c client/verify/run/peers.h \
	client/verify/run/prefill.c client/verify/run/prefill.h \
	client/verify/run/queue.c client/verify/run/queue.h \
	client/verify/run/readback.c client/verify/run/readback.h \
	client/verify/run/records.c client/verify/run/records.h \
	client/verify/run/target_cursor.h \
	client/verify/run/thread_group.c client/verify/run/thread_group.h \
	client/verify/run/trace.c client/verify/run/trace.h \
	client/verify/run/worker.h \
	client/verify/run/worker_setup.c client/verify/run/worker_setup.h \
	client/verify/run/worker_timeline.c client/verify/run/worker_timeline.h \
	client/verify/run/workload.c client/verify/run/workload.h \
	client/verify/stage/crosscheck.c client/verify/stage/crosscheck.h \
	client/verify/stage/guard.c client/verify/stage/guard.h \
	client/verify/stage/run.c client/verify/stage/run.h \
	client/verify/stage/threads.c client/verify/stage/threads.h
VERIFY_LIBS = libverify.a $(CLIENT_LIBS) $(ISAL_LIBS) $(JANSSON_LIBS) $(URING_LIBS) $(AIO_LIBS) -lm -lrt

bin_PROGRAMS += ninepin-verify
ninepin_verify_SOURCES = client/verify/main.c
ninepin_verify_LDADD = $(VERIFY_LIBS)

dist_man_MANS += man/ninepin-verify-report.7 man/ninepin-verify-workloads.7
dist_man_MANS += man/ninepin-verify-fio.7
dist_man_MANS += man/ninepin-verify-formats.7 man/ninepin-verify.1

check_PROGRAMS += t/unit/verify t/unit/verify_format
t_unit_verify_format_LDADD = $(VERIFY_LIBS) $(UNIT_LIBS)
t_unit_verify_LDADD = $(VERIFY_LIBS) $(UNIT_LIBS)

VERIFY_TESTS = \
	t/system/verify/test_verify_access.py \
	t/system/verify/test_verify_coherence.py \
	t/system/verify/test_verify_contents.py \
	t/system/verify/test_verify_damage.py \
	t/system/verify/test_verify_faults.py \
	t/system/verify/test_verify_files.py \
	t/system/verify/test_verify_fio.py \
	t/system/verify/test_verify_guards.py \
	t/system/verify/test_verify_io.py \
	t/system/verify/test_verify_job_files.py \
	t/system/verify/test_verify_jobs.py \
	t/system/verify/test_verify_pace.py \
	t/system/verify/test_verify_ranks.py \
	t/system/verify/test_verify_report.py \
	t/system/verify/test_verify_state.py
TESTS += t/unit/verify t/unit/verify_format $(VERIFY_TESTS)
EXTRA_DIST += $(VERIFY_TESTS) t/support/disk.py t/support/verifier.py t/bench/verify.py \
	t/data/pattern-write.fio t/data/stamps-v1.dat t/data/state-v1.txt \
	t/data/stamps-v1-default.dat t/data/state-v1-default.txt t/data/stamps-v2.dat t/data/state-v2.txt
EXTRA_DIST += t/support/tamperer.py t/data/tree-state-v1.txt t/data/tree-v1.tar
