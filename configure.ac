AC_INIT([Ninepin], [0.2.0], [], [ninepin])
AC_CONFIG_SRCDIR([proto/codec.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_REQUIRE_AUX_FILE([tap-driver.sh])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_SUBST([ARFLAGS], [cr])
AC_PROG_RANLIB
AC_PROG_AWK
AC_PROG_LN_S

PKG_CHECK_MODULES([EVENT], [libevent_core >= 2.1])
PKG_CHECK_MODULES([FUSE], [fuse3 >= 3.14])
PKG_CHECK_MODULES([CAP], [libcap])
PKG_CHECK_MODULES([SECCOMP], [libseccomp])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([ISAL], [libisal])
PKG_CHECK_MODULES([URING], [liburing])
# These two come without a pkg-config file.
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing: install uthash-dev])])
AC_CHECK_LIB([aio], [io_submit], [AC_SUBST([AIO_LIBS], [-laio])],
             [AC_MSG_ERROR([libaio is missing: install libaio-dev])])

PKG_CHECK_MODULES([CHECK], [check], [], [AC_MSG_WARN([make check will need the Check library])])
AC_PATH_PROGS([PYTEST], [pytest-3 pytest], [pytest])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR], [-Werror])])

AC_ARG_WITH([sanitizer],
            [AS_HELP_STRING([--with-sanitizer=LIST], [build with -fsanitize=LIST, for testing])])
AS_IF([test -n "$with_sanitizer" && test "$with_sanitizer" != no],
      [SANITIZER=$with_sanitizer
       HARDENING="-fsanitize=$SANITIZER -fno-sanitize-recover=all -fno-omit-frame-pointer"],
      [HARDENING="-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong"
       HARDENING="$HARDENING -fstack-clash-protection"])
AC_SUBST([SANITIZER])
AC_SUBST([HARDENING])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
