bin_PROGRAMS += ninepin
ninepin_SOURCES = \
	client/cli/command.h \
	client/cli/get.c \
	client/cli/kmount.c \
	client/cli/listing.c client/cli/listing.h \
	client/cli/main.c \
	client/cli/output.c client/cli/output.h \
	client/cli/path.c client/cli/path.h \
	client/cli/pump.c client/cli/pump.h \
	client/cli/put.c \
	client/cli/remote.c client/cli/remote.h \
	client/cli/show.c \
	client/cli/status.c client/cli/status.h \
	client/cli/status_prometheus.c \
	client/cli/status_text.c \
	client/cli/top.c \
	client/cli/transfer.c client/cli/transfer.h
ninepin_LDADD = $(CLIENT_LIBS) $(JANSSON_LIBS)

dist_man_MANS += man/ninepin.1

CLI_TESTS = t/system/cli/test_cli_files.py t/system/cli/test_cli_lies.py t/system/cli/test_cli_top.py
TESTS += $(CLI_TESTS)
EXTRA_DIST += $(CLI_TESTS) t/support/liar.py t/support/terminal.py

# Whole systems: the kernel's client in emulated guests, and two servers over GlusterFS.
dist_man_MANS += man/ninepin-cluster.7 man/ninepin-vm.7
SYSTEM_TESTS = t/system/peers/test_cluster.py t/system/peers/test_guest.py
TESTS += $(SYSTEM_TESTS)
EXTRA_DIST += $(SYSTEM_TESTS) t/support/fetch-kernels t/support/guest-init t/support/qemu.py
