NOTIFY_SOURCES = \
	client/notify/command.h \
	client/notify/mount_root.c client/notify/mount_root.h \
	client/notify/replayer.c client/notify/replayer.h

# For ninepin-mount.
noinst_LIBRARIES += libnotify.a
libnotify_a_SOURCES = $(NOTIFY_SOURCES) client/notify/local_agent.c client/notify/local_agent.h

# Static, so that it runs in any guest. The sanitizers cannot do that.
bin_PROGRAMS += ninepin-notify
ninepin_notify_SOURCES = $(NOTIFY_SOURCES) client/notify/main.c
ninepin_notify_CFLAGS = $(AM_CFLAGS) -fno-sanitize=all
ninepin_notify_LDFLAGS = -static-pie -Wl,-z,relro,-z,now

dist_man_MANS += man/ninepin-notify.8
