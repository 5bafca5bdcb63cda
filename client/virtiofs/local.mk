# The device is a library, so that the fuzzer can link it.
noinst_LIBRARIES += libvirtiofs.a
libvirtiofs_a_SOURCES = \
	client/virtiofs/device.h \
	client/virtiofs/fuse/settings.h
VIRTIOFS_LIBS = libvirtiofs.a $(FS_LIBS)
