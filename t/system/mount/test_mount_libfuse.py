"""What the mount has only with a new enough libfuse or kernel, and how it does without."""
import errno
import os

import pytest

from mounted import LIBC, checked, fails_with, kernel_version, libfuse_version, opened
from processes import hand_over, run

AT_SYMLINK_FOLLOW = 0x400


def link_descriptor(fd, path):
    checked(LIBC.linkat(-100, b"/proc/self/fd/%d" % fd, -100, bytes(path), AT_SYMLINK_FOLLOW))


@pytest.mark.parametrize("option", ["cache=auto", "cache=none", "nodialect"])
def test_o_tmpfile(option, serve, export, mount):
    mounted = mount(serve(), option)
    top = mounted.path
    if libfuse_version(mounted) < (3, 17) or kernel_version() < (6, 1) or option == "nodialect":
        with fails_with(errno.EOPNOTSUPP):
            os.open(top, os.O_TMPFILE | os.O_RDWR)
        return
    assert not (top / "named").exists()
    with opened(top, os.O_TMPFILE | os.O_RDWR, 0o600) as fd, \
            opened(top, os.O_TMPFILE | os.O_WRONLY | os.O_EXCL) as never:
        os.write(fd, b"text")
        os.fchmod(fd, 0o640)
        assert os.pread(fd, 9, 0) == b"text" and os.fstat(fd).st_nlink == 0
        assert os.listdir(export) == os.listdir(top) == []
        link_descriptor(fd, top / "named")
        assert os.fstat(fd).st_nlink == 1 and os.path.samestat(os.fstat(fd), (top / "named").stat())
        with fails_with(errno.ENOENT):
            link_descriptor(never, top / "never")
    assert os.listdir(export) == os.listdir(top) == ["named"]
    assert (export / "named").read_text() == (top / "named").read_text() == "text"
    assert (export / "named").stat().st_mode == 0o100640


def test_birth_times(serve, export, mount):
    (export / "old").write_text("text")
    hand_over(export)
    mounted = mount(serve())
    (mounted.path / "new").mkdir()

    def shown(side, fields):
        return run("stat", "-c", fields, "old", "new", cwd=side).stdout
    others = "%s %f %h %i %u %g %y %z"
    assert shown(mounted.path, others + "%W").startswith(shown(export, others).splitlines()[0])
    if kernel_version() >= (6, 6):
        assert shown(mounted.path, "%w") == shown(export, "%w") != "-\n-\n"
    else:
        assert shown(mounted.path, "%w") == "-\n-\n"


def test_a_server_without_birth_times_shows_none(diod, export, mount):
    (export / "file").write_text("text")
    assert run("stat", "-c", "%s %w", mount(diod).path / "file").stdout == "4 -\n"
