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

EXTRA_DIST += t/conftest.py t/pytest.ini t/support/processes.py t/support/wire.py
