# The device is a library, so that the fuzzer can link it.
noinst_LIBRARIES += libvirtiofs.a
libvirtiofs_a_SOURCES = \
	client/virtiofs/device.c client/virtiofs/device.h \
	client/virtiofs/fuse/agent.c client/virtiofs/fuse/agent.h \
	client/virtiofs/fuse/answer.c client/virtiofs/fuse/answer.h \
	client/virtiofs/fuse/decoder.c client/virtiofs/fuse/decoder.h \
	client/virtiofs/fuse/files.c client/virtiofs/fuse/files.h \
	client/virtiofs/fuse/frontend.c client/virtiofs/fuse/frontend.h \
	client/virtiofs/fuse/guest.h \
	client/virtiofs/fuse/id_table.c client/virtiofs/fuse/id_table.h \
	client/virtiofs/fuse/mount.c client/virtiofs/fuse/mount.h \
	client/virtiofs/fuse/names.c client/virtiofs/fuse/names.h \
	client/virtiofs/fuse/node.c client/virtiofs/fuse/node.h \
	client/virtiofs/fuse/opcode.h \
	client/virtiofs/fuse/open_file.c client/virtiofs/fuse/open_file.h \
	client/virtiofs/fuse/settings.h \
	client/virtiofs/vhost/backend.c client/virtiofs/vhost/backend.h \
	client/virtiofs/vhost/descriptors.c client/virtiofs/vhost/descriptors.h \
	client/virtiofs/vhost/memory.c client/virtiofs/vhost/memory.h \
	client/virtiofs/vhost/message.c client/virtiofs/vhost/message.h \
	client/virtiofs/vhost/virtqueue.c client/virtiofs/vhost/virtqueue.h
VIRTIOFS_LIBS = libvirtiofs.a $(FS_LIBS)

bin_PROGRAMS += ninepin-virtiofsd
ninepin_virtiofsd_SOURCES = \
	client/virtiofs/banner.c client/virtiofs/banner.h \
	client/virtiofs/command_line.c client/virtiofs/command_line.h \
	client/virtiofs/main.c \
	client/virtiofs/option_table.c client/virtiofs/option_table.h \
	client/virtiofs/options.h \
	client/virtiofs/private_server.c client/virtiofs/private_server.h \
	client/virtiofs/privsep.c client/virtiofs/privsep.h \
	client/virtiofs/sandbox.c client/virtiofs/sandbox.h \
	client/virtiofs/socket_file.c client/virtiofs/socket_file.h
ninepin_virtiofsd_LDADD = $(VIRTIOFS_LIBS) $(CAP_LIBS) $(SECCOMP_LIBS) $(SYSTEMD_LIBS)
dist_man_MANS += man/ninepin-virtiofsd.1

VIRTIOFSD_TESTS = \
	t/system/virtiofs/test_virtiofs_agent.py \
	t/system/virtiofs/test_virtiofs_events.py \
	t/system/virtiofs/test_virtiofs_groups.py \
	t/system/virtiofs/test_virtiofs_options.py \
	t/system/virtiofs/test_virtiofs_processes.py \
	t/system/virtiofs/test_virtiofs_startup.py \
	t/system/virtiofs/test_virtiofs_syncfs.py
TESTS += $(VIRTIOFSD_TESTS)
EXTRA_DIST += $(VIRTIOFSD_TESTS) t/support/virtiofsd.py

# With a front end that needs no guest.
GUESTLESS_TESTS = \
	t/system/virtiofs/test_virtiofs_caching.py \
	t/system/virtiofs/test_virtiofs_in_flight.py \
	t/system/virtiofs/test_virtiofs_messages.py \
	t/system/virtiofs/test_virtiofs_requests.py \
	t/system/virtiofs/test_virtiofs_rings.py
TESTS += $(GUESTLESS_TESTS)
EXTRA_DIST += $(GUESTLESS_TESTS) t/support/guestless.py

# With real kernels.
TESTS += t/system/virtiofs/test_virtiofs_guest.py
EXTRA_DIST += t/system/virtiofs/test_virtiofs_guest.py t/support/guest_locks.py \
	t/support/uml.py t/support/vm.py
