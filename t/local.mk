# Two kinds of test, both speaking TAP: Check suites in t/unit, and pytest files in t/system, which
# run the real programs. Each folder's local.mk lists the tests of its own code.
TEST_EXTENSIONS = .py
LOG_DRIVER = env AM_TAP_AWK='$(AWK)' $(SHELL) $(top_srcdir)/build-aux/tap-driver.sh
PY_LOG_DRIVER = $(LOG_DRIVER)
PY_LOG_COMPILER = $(PYTEST)
AM_PY_LOG_FLAGS = --tap
AM_TESTS_ENVIRONMENT = \
	export NINEPIN_BUILD='$(abs_builddir)' NINEPIN_SANITIZER='$(SANITIZER)' \
	PYTHONDONTWRITEBYTECODE=1;

check_LIBRARIES = libunit.a
libunit_a_SOURCES = t/unit/unit.c t/unit/unit.h
UNIT_LIBS = libunit.a $(CHECK_LIBS)

EXTRA_DIST += t/conftest.py t/pytest.ini t/support/listener.py t/support/processes.py \
	t/support/wire.py
EXTRA_DIST += quickstart

# The tests that `make check-threads` runs, for a build with --with-sanitizer=thread.
THREAD_TESTS = $$(echo $(TESTS) | tr ' ' '\n' | grep -E '/test_(server|mount)_|virtiofs_processes' | xargs)
# Enough to show that a tarball builds and works: make distcheck TESTS='$(SMOKE_TESTS)'
SMOKE_TESTS = $(PROTO_TESTS)

check-threads: all
	$(MAKE) $(AM_MAKEFLAGS) check-TESTS TESTS="$(THREAD_TESTS)"

# All that the ordinary compiler builds.
everything: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS)

# ./quickstart check on Debian 13, in a tree that is bootstrapped once and kept. Needs root.
check-debian13:
	$(srcdir)/t/support/check-debian13

.PHONY: check-debian13 check-threads everything
EXTRA_DIST += t/support/check-debian13

SOURCE_TESTS = t/system/install/test_layers.py t/system/install/test_quickstart.py
TESTS += $(SOURCE_TESTS)
EXTRA_DIST += $(SOURCE_TESTS)
