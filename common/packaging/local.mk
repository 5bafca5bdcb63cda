# What ties the programs into a system, and the Debian package.

# mount(8) looks for helpers in /sbin only. With a prefix other than /usr, set mounthelperdir=/sbin.
mounthelperdir = $(sbindir)
unitdir = $(prefix)/lib/systemd/system
vhostuserdir = $(datadir)/qemu/vhost-user
completiondir = $(datadir)/bash-completion/completions

mounthelper_SCRIPTS = common/packaging/mount.ninepin
dist_pkglibexec_SCRIPTS = common/packaging/await-clients
unit_DATA = common/packaging/ninepind.service common/packaging/ninepin-notify@.service
dist_unit_DATA = common/packaging/ninepind.socket
# libvirt and Lima take the first descriptor by name. A number below virtiofsd's 50 would take over
# every virtual machine on the host.
vhostuser_DATA = common/packaging/70-ninepin-virtiofsd.json
dist_man_MANS += man/mount.ninepin.8
doc_DATA = server/ninepind.conf

# Remade each time, since `make install prefix=...` can change what they name.
TEMPLATED = $(mounthelper_SCRIPTS) $(unit_DATA) $(vhostuser_DATA)
$(TEMPLATED): always
	$(AM_V_at)$(MKDIR_P) $(@D) && sed -e 's|@bindir[@]|$(bindir)|g' \
		-e 's|@pkglibexecdir[@]|$(pkglibexecdir)|g' $(srcdir)/$@.in >$@.$$$$ && \
		mv -f $@.$$$$ $@
CLEANFILES += $(TEMPLATED)

install-data-local:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	for program in $(bin_PROGRAMS); do \
		$(INSTALL_DATA) $(srcdir)/common/packaging/completion.bash \
			'$(DESTDIR)$(completiondir)'/$$program || exit; \
	done

uninstall-local:
	for program in $(bin_PROGRAMS); do rm -f '$(DESTDIR)$(completiondir)'/$$program; done

# Builds ninepin_VERSION_ARCH.deb from the tarball. DEBFULLNAME and DEBEMAIL name its maintainer.
deb: dist
	rm -rf build-deb && mkdir build-deb && tar -C build-deb -xf $(distdir).tar.gz
	cd build-deb/$(distdir) && cp -R common/packaging/debian . && \
		sed -i -e 's|@version[@]|$(VERSION)|' -e "s|@date[@]|$$(date -R)|" \
		-e "s|@maintainer[@]|$${DEBFULLNAME:-Ninepin} <$${DEBEMAIL:-ninepin@example.org}>|" \
		debian/changelog debian/control && \
		env -u MAKEFLAGS -u MAKELEVEL dpkg-buildpackage --build=binary --no-sign
	mv build-deb/$(PACKAGE)_$(VERSION)_*.deb . && rm -rf build-deb

# The package under a real systemd, in an emulated Debian. Needs root and a git checkout.
check-systemd: deb
	$(srcdir)/quickstart install check systemd
	$(AM_TESTS_ENVIRONMENT) $(PYTEST) $(srcdir)/t/system/systemd/test_systemd.py

.PHONY: always check-systemd deb
EXTRA_DIST += t/support/systemd-agent t/support/systemd_guest.py t/system/systemd/test_systemd.py

PACKAGING_TESTS = t/system/install/test_manuals.py t/system/install/test_packages.py \
	t/system/install/test_readme.py t/system/install/test_service.py
TESTS += $(PACKAGING_TESTS)
EXTRA_DIST += $(PACKAGING_TESTS) t/support/machine.py \
	common/packaging/70-ninepin-virtiofsd.json.in \
	common/packaging/completion.bash \
	common/packaging/debian \
	common/packaging/mount.ninepin.in \
	common/packaging/needrestart.conf \
	common/packaging/ninepin-notify@.service.in \
	common/packaging/ninepind.service.in
