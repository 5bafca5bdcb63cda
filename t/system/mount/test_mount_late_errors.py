"""Every write that fails reaches a program, even if it had been acknowledged."""
import errno
import os
import signal
import time

import pytest

from mounted import (EXCHANGE, background, fails_with, freeze, opened, python, rename_with,
                     wait_until_blocked)
from processes import run
from relay import Relay
from trouble import MIB, Faulty, await_log, mount_tmpfs

LOGGED = "a write to file failed after it was acknowledged: "


@pytest.fixture
def disk(root, export, cleanup):
    """The export has room enough for writes to be deferred, until disk() leaves it one page."""
    mount_tmpfs(cleanup, export, "20m")

    def fill():
        (export / "filler").write_bytes(bytes(os.statvfs(export).f_bavail * 4096 - 4096))
    return fill


@pytest.fixture
def faulty(scratch, export, cleanup):
    return cleanup.enter_context(Faulty(scratch, export))


@pytest.mark.parametrize("reported_by", ["write", "fsync", "close"])
def test_a_disk_that_fills_up_reaches_the_writer(reported_by, disk, serve, mount):
    mounted = mount(serve())
    with opened(mounted.path / "file", os.O_WRONLY | os.O_CREAT) as fd:
        disk()
        assert os.write(fd, bytes(100_000)) == 100_000
        assert os.fstat(fd).st_size == 4096
        with fails_with(errno.ENOSPC):
            {"write": lambda: os.write(fd, b"x"), "fsync": lambda: os.fsync(fd),
             "close": lambda: os.close(os.dup(fd))}[reported_by]()
        if reported_by != "fsync":
            with fails_with(errno.ENOSPC):
                os.fsync(fd)
    assert LOGGED + "No space left on device" in mounted.log()


def test_on_a_full_disk_the_write_itself_fails(disk, serve, export, mount):
    disk()
    top = mount(serve()).path
    (top / "precious").write_text("old")
    result = run("bash", "-c", "echo new >t && mv t precious", cwd=top, status=1)
    assert "echo: write error: No space left on device" in result.stderr
    assert (export / "precious").read_text() == "old"


def lose_a_write(path, disk):
    with opened(path, os.O_WRONLY | os.O_CREAT, close_fails_with=errno.ENOSPC) as fd:
        disk()
        os.write(fd, bytes(100_000))


def test_after_one_failure_other_writes_wait_for_their_replies(disk, serve, mount):
    top = mount(serve()).path
    with opened(top / "other") as other:
        lose_a_write(top / "file", disk)
        with fails_with(errno.ENOSPC):
            os.write(other, b"data")


def test_the_next_fsync_by_anyone_reports_it_once(disk, serve, mount):
    top = mount(serve()).path
    with opened(top / "file", os.O_RDONLY | os.O_CREAT) as earlier:
        lose_a_write(top / "file", disk)
        assert "No space left on device" in run("sync", top / "file", status=1).stderr
        run("sync", top / "file")
        with fails_with(errno.ENOSPC):  # a descriptor that was open hears of it regardless
            os.fsync(earlier)


def test_a_damaged_file_does_not_replace_another(disk, serve, export, mount):
    mounted = mount(serve())
    top = mounted.path
    (top / "precious").write_text("old")
    lose_a_write(top / "file", disk)
    (top / "file").rename(top / "moved")
    for replace in (lambda: (top / "moved").rename(top / "precious"),
                    lambda: rename_with(EXCHANGE, top / "precious", top / "moved")):
        with fails_with(errno.ENOSPC):
            replace()
    assert (export / "precious").read_text() == "old"
    assert "refused to rename moved over precious" in mounted.log()
    (top / "moved").write_text("new")  # from the start, so it is whole again
    (top / "moved").rename(top / "precious")
    assert (export / "precious").read_text() == "new"


def test_a_rename_waits_for_a_write_that_is_yet_to_fail(disk, serve, export, mount):
    server = serve()
    top = mount(server).path
    (top / "precious").write_text("old")
    with opened(top / "file", os.O_WRONLY | os.O_CREAT, close_fails_with=errno.ENOSPC) as fd:
        disk()
        os.write(fd, bytes(4 * MIB))
        with fails_with(errno.ENOSPC):
            (top / "file").rename(top / "precious")
    assert (export / "precious").read_text() == "old"


def test_pages_of_a_mapping_that_found_no_room_fail_a_later_fsync(disk, serve, mount):
    mounted = mount(serve())
    script = ("import mmap, os, sys\n"
              "fd = os.open(sys.argv[1], os.O_RDWR); pages = mmap.mmap(fd, 0)\n"
              "pages[:] = b'x' * len(pages); os._exit(0)")
    run("truncate", "-s", "64k", mounted.path / "file")
    disk()
    run(*python(script, mounted.path / "file"))
    await_log(mounted, LOGGED)
    assert "No space left on device" in run("sync", mounted.path / "file", status=1).stderr


def test_close_gives_the_error_of_the_servers_close(faulty, serve, mount):
    mounted = mount(serve(squash_root=False))
    with opened(mounted.path / "file", close_fails_with=errno.EDQUOT) as fd:
        os.write(fd, b"data")
        faulty.fail("flush", errno.EDQUOT)
    assert LOGGED + "Disk quota exceeded" in mounted.log()


@pytest.mark.parametrize("cut_at", ["Tfflush", None], ids=["during the close", "before it"])
@pytest.mark.parametrize("failing", ["flush", "fsync", None])
def test_a_lost_connection_does_not_hide_that_error(failing, cut_at, faulty, scratch, serve, mount):
    with Relay(scratch, serve(squash_root=False)) as relay:
        mounted = mount(relay)
        with opened(mounted.path / "file", close_fails_with=failing and errno.EDQUOT) as fd:
            os.write(fd, b"data")
            os.fstat(fd)  # which waits for the write
            if failing:
                faulty.fail(failing, errno.EDQUOT)
            if cut_at:
                relay.cut_at(cut_at, done=True)
            else:
                relay.cut()
                await_log(mounted, "reconnected")
        assert relay.connections == 2
        mounted.stop()


def test_without_the_dialect_that_error_stays_with_the_file(faulty, serve, mount):
    mounted = mount(serve(squash_root=False), "nodialect")
    with opened(mounted.path / "file") as fd:
        os.write(fd, b"data")
        faulty.fail("flush", errno.EDQUOT)
    await_log(mounted, LOGGED + "Disk quota exceeded")
    faulty.mend("flush")
    assert "Disk quota exceeded" in run("sync", mounted.path / "file", status=1).stderr


@pytest.mark.parametrize("call", ["close", "fsync"])
def test_a_signal_does_not_replace_the_error(call, disk, serve, export, mount):
    server = serve()
    top = mount(server).path
    script = ("import ctypes, os, signal, sys\n"
              "libc = ctypes.CDLL(None, use_errno=True)\n"
              "signal.signal(signal.SIGUSR1, lambda *_: None)\n"
              "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])\n"
              "fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT); os.write(fd, b'x')\n"
              "os.fsync(fd); print(flush=True); signal.sigwait([signal.SIGUSR2])\n"
              "os.write(fd, bytes(100_000)); print(flush=True)\n"
              f"print(libc.{call}(fd), ctypes.get_errno())")
    with background(*python(script, top / "file")) as writer:
        writer.stdout.readline()
        disk()
        freeze(server)
        writer.send_signal(signal.SIGUSR2)
        writer.stdout.readline()
        wait_until_blocked(writer)
        writer.send_signal(signal.SIGUSR1)
        time.sleep(1)  # longer than any grace that the mount gives
        server.thaw()
        assert writer.stdout.read() == f"-1 {errno.ENOSPC}\n"
