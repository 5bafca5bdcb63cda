"""What the tests of ninepin-mount share."""
import contextlib
import ctypes
import os
import pathlib
import random
import re
import stat
import struct
import subprocess
import sys

import pytest

from processes import hand_over, run, wait_for

NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4
KEEP_SIZE, PUNCH_HOLE = 1, 2
SYS_CACHESTAT = 451
# User 4002 may read; the owner may read and write.
ACL = struct.pack("<I" + "HHi" * 5, 2, 1, 6, -1, 2, 4, 4002, 4, 0, -1, 0x10, 4, -1, 0x20, 0, -1)
LIBC = ctypes.CDLL(None, use_errno=True)
# Each changes a directory that has a file named "file".
CHANGES = {
    "create": "echo new >new",
    "mkdir": "mkdir new",
    "overwrite": "printf NEW | dd of=file conv=notrunc status=none",
    "append": "echo more >>file",
    "truncate": "truncate -s 1 file",
    "chmod": "chmod 600 file",
    "rename": "mv file new",
    "replace": "echo another >new; mv new file",
    "delete": "rm file",
}
# Far below the minute for which the mount trusts what it has been told.
PROMPTLY = 20


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename_with(flags, old, new):
    checked(LIBC.renameat2(-100, bytes(old), -100, bytes(new), flags))


def fallocate(fd, mode, offset, length):
    checked(LIBC.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def evicted_pages(path):
    """How many the kernel reclaimed unasked, by cachestat(2). Invalidated ones do not count."""
    whole, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    with opened(path, os.O_RDONLY) as fd:
        LIBC.syscall(SYS_CACHESTAT, fd, whole, counts, 0)  # leaves zeroes before Linux 6.5
    return counts[3]


@contextlib.contextmanager
def fails_with(number):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno == number, caught.value


@contextlib.contextmanager
def opened(path, flags=os.O_RDWR | os.O_CREAT, mode=0o644, close_fails_with=None):
    """A descriptor whose close must succeed, or else fail with the errno that is named."""
    fd = os.open(path, flags, mode)
    try:
        yield fd
    except BaseException:
        with contextlib.suppress(OSError):  # it would hide the first failure
            os.close(fd)
        raise
    with fails_with(close_fails_with) if close_fails_with else contextlib.nullcontext():
        os.close(fd)


def put(path, data):
    """Unlike Python's own files it makes no fstat, which would wait for a deferred creation."""
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
        assert os.write(fd, data) == len(data)


def barrier(directory):
    """As `sync DIRECTORY`."""
    with opened(directory, os.O_RDONLY) as fd:
        os.fsync(fd)


def libfuse_version(mounted):
    """That of the library which the daemon has loaded, such as (3, 14)."""
    maps = pathlib.Path(f"/proc/{mounted.pid}/maps").read_text()
    return tuple(map(int, re.search(r"libfuse3\.so\.(\d+)\.(\d+)", maps).groups()))


def kernel_version():
    return tuple(map(int, re.match(r"(\d+)\.(\d+)", os.uname().release).groups()))


def noise(size, seed=1):
    return random.Random(seed).randbytes(size)


def make_tree(top, directories, files):
    for directory in range(directories):
        (top / f"d{directory}").mkdir()
        (top / f"d{directory}/link").symlink_to("f0")
        for file in range(files):
            os.mknod(top / f"d{directory}/f{file}")
    hand_over(top)


@contextlib.contextmanager
def reported(relay, is_shown, what):
    """The block changes something on the host, and a report must then make it show. Without that
    condition a mount that had no watch would pass, as it keeps things for only a second."""
    reports = relay.reports
    yield
    wait_for(lambda: relay.reports > reports and is_shown(), f"{what} to show", PROMPTLY)


def snapshot(top):
    """Each file's type, mode and content, by relative path."""
    found = {}
    for path in pathlib.Path(top).rglob("*"):
        status = path.lstat()
        content = (os.readlink(path) if path.is_symlink() else
                   (status.st_nlink, path.read_bytes()) if stat.S_ISREG(status.st_mode) else None)
        found[str(path.relative_to(top))] = oct(status.st_mode), content
    return found


def await_same(top, host):
    """Waits for a mount to show the host's tree."""
    def shows_the_same():
        with contextlib.suppress(OSError):  # an invalidation may come in the middle
            return snapshot(top) == snapshot(host)
    wait_for(shows_the_same, "the mount to show the host's tree", PROMPTLY)


def python(script, *arguments, prefix=()):
    return [*prefix, sys.executable, "-c", script, *map(str, arguments)]


def can_lock(path, start=0, length=0):
    """Whether another process can take a write lock."""
    script = ("import fcntl, sys\n"
              "try: fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB, "
              f"{length}, {start})\n"
              "except BlockingIOError: sys.exit(7)")
    status = run(*python(script, path), status=None).returncode
    assert status in (0, 7)
    return status == 0


@contextlib.contextmanager
def background(*command):
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def freeze(daemon):
    daemon.freeze()


def restart(server, *mounts, meanwhile=lambda: None):
    """Kills the server, and waits until the mounts have the new one."""
    counts = [mounted.log().count("reconnected") for mounted in mounts]
    server.kill()
    meanwhile()
    server.start()
    for mounted, count in zip(mounts, counts):
        wait_for(lambda: mounted.log().count("reconnected") > count, "the reconnection")


def wait_until_blocked(process):
    channel = pathlib.Path(f"/proc/{process.pid}/wchan")
    wait_for(lambda: re.match("request_wait_answer|folio_wait_bit", channel.read_text()),
             "a call to block")
