WARNINGS = -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	-Wold-style-definition -Wcast-qual -Wwrite-strings -Wformat=2 -Wundef -Wvla $(WERROR)

AM_CPPFLAGS = -include config.h -I$(srcdir) $(EVENT_CFLAGS) $(FUSE_CFLAGS) $(CAP_CFLAGS) \
	$(SECCOMP_CFLAGS) $(SYSTEMD_CFLAGS) $(JANSSON_CFLAGS) $(ISAL_CFLAGS) \
	$(URING_CFLAGS) $(CHECK_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fPIE $(WARNINGS) $(HARDENING)
AM_LDFLAGS = -pie -Wl,-z,relro,-z,now -Wl,--as-needed

# Each folder's local.mk adds to these.
bin_PROGRAMS =
noinst_LIBRARIES =
check_PROGRAMS =
EXTRA_PROGRAMS =
dist_man_MANS =
TESTS =
EXTRA_DIST =
CLEANFILES = $(EXTRA_PROGRAMS)

include common/local.mk
include proto/local.mk
include server/local.mk
include client/rpc/local.mk
include client/notify/local.mk
include client/fs/local.mk
include client/mount/local.mk
include client/virtiofs/local.mk
include client/verify/local.mk
include client/cli/local.mk
include common/packaging/local.mk
include man/local.mk
include t/local.mk
include t/server.mk
include t/bench/local.mk
include t/fuzz/local.mk
