"""A lock keeps other writers out, also across an outage, and shows what its last holder did."""
import contextlib
import errno
import fcntl
import mmap
import os
import time

import pytest

import wire
from links import SlowLink
from mounted import background, can_lock, fails_with, opened, python, restart, wait_until_blocked
from processes import hand_over, run
from relay import Relay
from trouble import await_log

LOCK_CALLS = pytest.mark.parametrize("lock", [fcntl.lockf, fcntl.flock], ids=["lockf", "flock"])
# Longer than a tick of the host's file clock, within which two changes cannot be told apart.
TICK = 0.02


@pytest.fixture
def relay(scratch, serve, cleanup):
    return cleanup.enter_context(Relay(scratch, serve()))


def test_locks_are_taken_again(serve, export, mount):
    server = serve()
    mounted = mount(server)
    with opened(mounted.path / "file") as fd, opened(export / "file") as host:
        fcntl.lockf(fd, fcntl.LOCK_EX, 30, 0)
        fcntl.lockf(fd, fcntl.LOCK_UN, 10, 10)
        fcntl.flock(fd, fcntl.LOCK_EX)
        restart(server, mounted)
        os.fsync(fd)
        assert [can_lock(export / "file", at, 10) for at in (0, 10, 20)] == [False, True, False]
        with fails_with(errno.EAGAIN):
            fcntl.flock(host, fcntl.LOCK_SH | fcntl.LOCK_NB)


@LOCK_CALLS
def test_a_lock_that_another_has_now_fails_its_descriptor(lock, relay, export, mount):
    mounted = mount(relay)
    with opened(mounted.path / "file") as fd, opened(export / "file") as host:
        lock(fd, fcntl.LOCK_EX)
        with relay.outage():
            lock(host, fcntl.LOCK_EX)
        await_log(mounted, "lost a lock on file, as another has it now")
        for _ in range(2):
            with fails_with(errno.EIO):
                os.write(fd, b"data")
            lock(host, fcntl.LOCK_UN)
    assert (export / "file").read_text() == ""
    (mounted.path / "file").write_text("through another")


def overwrite_and_hide_it(path):
    before = path.stat()
    with opened(path) as fd:
        os.write(fd, b"DATA")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "grown": lambda path: path.write_text("DATA and more"),
    "cut": lambda path: os.truncate(path, 1),
    "overwritten": lambda path: path.write_text("DATA"),
    "overwritten with the old time": overwrite_and_hide_it,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", [fcntl.LOCK_SH, fcntl.LOCK_EX], ids=["shared", "exclusive"])
def test_a_change_during_the_outage_fails_it_too(kind, change, serve, export, mount):
    server = serve()
    mounted = mount(server)

    def meanwhile():
        await_log(mounted, "reconnecting")
        time.sleep(TICK)
        CHANGES[change](export / "file")
    with opened(mounted.path / "file") as fd:
        os.write(fd, b"data")
        fcntl.lockf(fd, kind)
        restart(server, mounted, meanwhile=meanwhile)
        await_log(mounted, "lost a lock on file, as the file may have been changed")
        theirs = (export / "file").read_bytes()
        with fails_with(errno.EIO):
            os.pwrite(fd, b"ours", 0)
        with fails_with(errno.EIO):
            os.pread(fd, 4, 0)
        assert can_lock(export / "file") and (export / "file").read_bytes() == theirs


@pytest.mark.parametrize("done", [False, True])
def test_our_own_writes_do_not_count_as_a_change(done, relay, export, mount):
    mounted = mount(relay)
    with opened(mounted.path / "file") as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        for piece in b"one ", b"two ", b"three":
            time.sleep(TICK)
            relay.cut_at("Twrite", done)
            os.write(fd, piece)
            os.fsync(fd)
        assert relay.cuts == 3 and not can_lock(export / "file")
    assert (export / "file").read_text() == "one two three"


def test_our_write_in_flight_does_not_excuse_anothers(relay, export, mount):
    mounted = mount(relay)
    (mounted.path / "file").write_text("........")
    with opened(mounted.path / "file", close_fails_with=errno.EIO) as fd, \
            opened(export / "file") as host:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        relay.cut_at("Twrite", done=True)
        relay.open.clear()
        os.pwrite(fd, b"ours", 0)
        await_log(mounted, "reconnecting")
        time.sleep(TICK)
        fcntl.lockf(host, fcntl.LOCK_EX)
        os.pwrite(host, b"host", 4)
        fcntl.lockf(host, fcntl.LOCK_UN)
        relay.open.set()
        with fails_with(errno.EIO):
            os.fsync(fd)


def test_who_believes_in_a_lost_lock_can_change_no_file(relay, export, mount):
    top = mount(relay).path
    with opened(top / "database") as fd, opened(top / "journal") as journal, \
            opened(export / "database") as host:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        with relay.outage():
            fcntl.lockf(host, fcntl.LOCK_EX)
        for change in ((top / "journal").unlink, (top / "new").mkdir,
                       lambda: (top / "journal").rename(top / "new"),
                       lambda: os.write(journal, b"x"), lambda: os.ftruncate(journal, 5)):
            with fails_with(errno.EIO):
                change()
        assert sorted(os.listdir(top)) == ["database", "journal"]
        assert (export / "journal").read_bytes() == b""
        run("mkdir", top / "by another process")
        fcntl.lockf(fd, fcntl.LOCK_UN)
        (top / "journal").unlink()


def test_nor_through_a_mapping(relay, scratch, export, mount):
    mounted = mount(relay)
    (mounted.path / "data").write_text("....")
    os.mkfifo(scratch / "go")
    script = ("import fcntl, mmap, os, sys\n"
              "lock, data = (os.open(name, os.O_RDWR | os.O_CREAT) for name in sys.argv[1:3])\n"
              "fcntl.flock(lock, fcntl.LOCK_EX); pages = mmap.mmap(data, 0)\n"
              "print(flush=True); open(sys.argv[3]).read()\n"
              "pages[:] = b'ours'; pages.flush()")
    with background(*python(script, mounted.path / "lock", mounted.path / "data",
                            scratch / "go")) as holder:
        assert holder.stdout.readline() == "\n"
        with opened(export / "lock") as host:
            with relay.outage():
                fcntl.flock(host, fcntl.LOCK_EX)
            await_log(mounted, "lost a lock on lock")
            (scratch / "go").write_text("\n")
            assert "Input/output error" in holder.communicate()[0]
    assert (export / "data").read_text() == "...."


@pytest.mark.parametrize("locking", ['flock $0/lock sh -c "$1"',
                                     'exec 9>$0/lock; flock 9; eval "$1"'],
                         ids=["command", "descriptor"])
def test_nor_can_a_script_that_used_flock(locking, relay, scratch, export, mount):
    mounted = mount(relay)
    os.mkfifo(scratch / "go")
    script = f"echo locked; read -r _ <{scratch}/go; mkdir {mounted.path}/new"
    with background("sh", "-c", locking, mounted.path, script) as holder:
        assert holder.stdout.readline() == "locked\n"
        with opened(export / "lock") as host:
            with relay.outage():
                fcntl.flock(host, fcntl.LOCK_EX)
            (scratch / "go").write_text("\n")
            assert "Input/output error" in holder.communicate()[0]
    assert os.listdir(export) == ["lock"]


def test_an_unlock_during_an_outage_does_not_excuse_a_pending_write(relay, scratch, export, mount):
    mounted = mount(relay)
    script = ("import fcntl, os, sys\n"
              "lock, data = (os.open(name, os.O_RDWR | os.O_CREAT) for name in sys.argv[1:3])\n"
              "fcntl.flock(lock, fcntl.LOCK_EX); os.write(data, b'old owner')\n"
              "print(flush=True); open(sys.argv[3]).read()\n"
              "fcntl.flock(lock, fcntl.LOCK_UN); os.fsync(data)")
    (mounted.path / "data").touch()
    os.mkfifo(go := scratch / "go")
    relay.cut_at("Twrite", done=False)
    relay.open.clear()
    with background(*python(script, mounted.path / "lock", mounted.path / "data", go)) as holder:
        holder.stdout.readline()
        await_log(mounted, "reconnecting")
        go.write_text("\n")
        wait_until_blocked(holder)
        with opened(export / "lock") as host:
            fcntl.flock(host, fcntl.LOCK_EX)
            (export / "data").write_text("new owner")
            relay.open.set()
            assert "Input/output error" in holder.communicate()[0]
    assert (export / "data").read_text() == "new owner"


@pytest.fixture(params=["direct", "slow link", "dialect 1", "nodialect"])
def top(request, scratch, serve, mount, cleanup):
    server = serve()
    if request.param == "slow link":
        server = cleanup.enter_context(SlowLink(scratch, server, 0.003))
    if request.param == "dialect 1":
        server = cleanup.enter_context(Relay(scratch, server, offer=wire.DIALECT))
    return mount(server, *["nodialect"] * (request.param == "nodialect")).path


def test_a_granted_lock_shows_all_that_its_last_holder_did(top, export):
    (export / "below").mkdir()
    (export / "below/0").touch()
    (export / "below/count").write_text("")
    (export / "lock").touch()
    hand_over(export)

    def view(side, turn):
        below = side / "below"
        return ([(below / str(number)).exists() for number in (turn - 1, turn, turn + 1)],
                sorted(os.listdir(below)), (below / "count").stat().st_size)
    with opened(top / "lock") as fd, opened(top / "below/count") as count:
        for turn in range(1, 30):
            (export / f"below/{turn - 1}").rename(export / f"below/{turn}")
            (export / "below/count").write_text(chr(64 + turn) * turn)
            fcntl.lockf(fd, fcntl.LOCK_EX)
            assert view(top, turn) == view(export, turn)
            assert os.pread(count, 99, 0) == bytes([64 + turn]) * turn
            fcntl.lockf(fd, fcntl.LOCK_UN)


@LOCK_CALLS
@pytest.mark.parametrize("how", ["unlock", "downgrade", "close"])
def test_giving_up_a_lock_follows_the_writes_to_other_files(lock, how, top, export):
    with opened(top / "data") as data, contextlib.ExitStack() as stack:
        fd = stack.enter_context(opened(top / "lock"))
        lock(fd, fcntl.LOCK_EX)
        for number in range(100):  # each has to wait for the one before
            os.pwrite(data, b"%2d" % number, 0)
        if how == "close":
            stack.close()
        else:
            lock(fd, fcntl.LOCK_UN if how == "unlock" else fcntl.LOCK_SH)
        with opened(export / "lock") as host:
            lock(host, fcntl.LOCK_SH)
            assert (export / "data").read_text() == "99"


TAKE_TURNS = """
import contextlib, fcntl, os, sys, time
path, inside = sys.argv[1:]
turns = 0
while turns < 40:
    fd = os.open(path, os.O_RDWR | os.O_CREAT)
    fcntl.flock(fd, fcntl.LOCK_EX)
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.stat(path), os.fstat(fd)):
            os.mkdir(inside)
            time.sleep(0.002)
            os.rmdir(inside)
            os.unlink(path)
            turns += 1
    os.close(fd)
"""


def test_a_lock_file_that_is_removed_on_release_has_one_holder(top, export, scratch):
    commands = [["sh", "-c", 'umask 0; exec "$@"', "-",
                 *python(TAKE_TURNS, side / "lock", scratch / "inside")] for side in (top, export)]
    with background(*commands[0]) as first, background(*commands[0]) as second, \
            background(*commands[1]) as host:
        assert [(each.communicate()[0], each.returncode) for each in (first, second, host)] == \
            [("", 0)] * 3


@LOCK_CALLS
@pytest.mark.parametrize("then", [fcntl.LOCK_UN, fcntl.LOCK_SH], ids=["unlock", "downgrade"])
def test_giving_up_a_write_lock_sends_mapped_pages(lock, then, serve, export, mount):
    with opened(mount(serve()).path / "file") as fd:
        os.ftruncate(fd, 1 << 20)
        with mmap.mmap(fd, 0) as pages:
            for word in b"first", b"later":
                lock(fd, fcntl.LOCK_EX)
                pages[70000:70005] = word
                lock(fd, then)
                assert (export / "file").read_bytes()[70000:70005] == word
