bin_PROGRAMS += ninepin
ninepin_SOURCES = \
	client/cli/admin.c client/cli/admin.h \
	client/cli/kmount.c client/cli/kmount.h \
	client/cli/main.c \
	client/cli/show.c client/cli/show.h \
	client/cli/base/arguments.h \
	client/cli/base/name_list.c client/cli/base/name_list.h \
	client/cli/base/output.c client/cli/base/output.h \
	client/cli/base/path.c client/cli/base/path.h \
	client/cli/base/remote.c client/cli/base/remote.h \
	client/cli/copy/file_copy.c client/cli/copy/file_copy.h \
	client/cli/copy/get.c client/cli/copy/get.h \
	client/cli/copy/put.c client/cli/copy/put.h \
	client/cli/copy/tree_copy.c client/cli/copy/tree_copy.h \
	client/cli/top/status.c client/cli/top/status.h \
	client/cli/top/status_prometheus.c client/cli/top/status_prometheus.h \
	client/cli/top/status_table.c client/cli/top/status_table.h \
	client/cli/top/top.c client/cli/top/top.h
ninepin_LDADD = $(CLIENT_LIBS) $(JANSSON_LIBS)

dist_man_MANS += man/ninepin.1

CLI_TESTS = t/system/cli/test_cli_admin.py \
	t/system/cli/test_cli_files.py t/system/cli/test_cli_lies.py t/system/cli/test_cli_top.py
TESTS += $(CLI_TESTS)
EXTRA_DIST += $(CLI_TESTS) t/support/liar.py t/support/terminal.py

# Whole systems: the kernel's client in emulated guests, and two servers over GlusterFS.
dist_man_MANS += man/ninepin-cluster.7 man/ninepin-vm.7
SYSTEM_TESTS = t/system/peers/test_cluster.py t/system/peers/test_guest.py
TESTS += $(SYSTEM_TESTS)
EXTRA_DIST += $(SYSTEM_TESTS) t/support/fetch-kernels t/support/guest-init t/support/qemu.py \
	t/support/workloads.py
