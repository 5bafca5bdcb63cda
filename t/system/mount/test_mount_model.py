"""Seeded random operations give the same results on mounts as in a local directory."""
import contextlib
import errno
import fcntl
import os
import random
import signal
import stat
import threading

import pytest

import wire
from links import ServerPerDial, SlowLink
from mounted import (EXCHANGE, KEEP_SIZE, NOREPLACE, PUNCH_HOLE, barrier, fallocate, noise, opened,
                     rename_with, snapshot)
from processes import wait_for
from relay import Relay
from watching import Events

NAMES = ["a", "b", "c", "d"]
SIZES = [0, 1, 100, 4096, 5000, 140_000]


def describe(status):
    return (status.st_mode,) + (() if stat.S_ISDIR(status.st_mode) else
                                (status.st_nlink, status.st_size))


def write(path, flags, data, offset):
    with opened(path, flags) as fd:
        os.lseek(fd, offset, os.SEEK_SET)
        return os.write(fd, data), describe(os.fstat(fd))


def choose(seeded):
    """An operation, as its name and a function of the top directory and of the files kept open."""
    one, two = ("/".join(seeded.choices(NAMES, k=seeded.choice([1, 1, 2, 2, 3]))) for _ in "12")
    size, offset, slot = seeded.choice(SIZES), seeded.choice(SIZES), seeded.randrange(3)
    data, mode = noise(size, seeded.random()), seeded.choice([0o700, 0o755, 0o777])
    flags = seeded.choice([os.O_WRONLY, os.O_RDWR]) | seeded.choice([0, os.O_CREAT, os.O_CREAT]) | \
        seeded.choice([0, 0, os.O_TRUNC, os.O_APPEND, os.O_EXCL])
    target, how = seeded.choice(NAMES), seeded.choice([NOREPLACE, EXCHANGE])

    def keep(top, kept):
        fd = os.open(top / one, os.O_RDWR | os.O_CREAT)
        os.dup2(fd, kept[slot], inheritable=False)
        os.close(fd)
    name, operation = seeded.choice([
        *[("write", lambda top, _: write(top / one, flags, data, offset))] * 3,
        *[("mkdir", lambda top, _: (top / one).mkdir())] * 2,
        *[("rename", lambda top, _: os.rename(top / one, top / two))] * 2,
        *[("unlink", lambda top, _: (top / one).unlink())] * 2,
        ("read", lambda top, _: (top / one).read_bytes()),
        ("list", lambda top, _: sorted(os.listdir(top / one))),
        ("stat", lambda top, _: describe((top / one).lstat())),
        ("rmdir", lambda top, _: (top / one).rmdir()),
        ("rename2", lambda top, _: rename_with(how, top / one, top / two)),
        ("link", lambda top, _: os.link(top / one, top / two, follow_symlinks=False)),
        ("symlink", lambda top, _: (top / one).symlink_to(target)),
        ("truncate", lambda top, _: os.truncate(top / one, size)),
        ("chmod", lambda top, _: (top / one).chmod(mode)),
        ("setxattr", lambda top, _: os.setxattr(top / one, "user.x", data[:100])),
        ("getxattr", lambda top, _: os.getxattr(top / one, "user.x")),
        ("keep", keep),
        ("pwrite", lambda _, kept: os.pwrite(kept[slot], data, offset)),
        ("pread", lambda _, kept: os.pread(kept[slot], size, offset)),
        ("ftruncate", lambda _, kept: os.ftruncate(kept[slot], size)),
        ("fstat", lambda _, kept: describe(os.fstat(kept[slot]))),
    ])
    return f"{name} {one} {two}", operation


def outcome(operation, top, kept):
    try:
        return operation(top, kept)
    except OSError as error:
        return error.errno, error.strerror


@pytest.fixture
def local(scratch):
    (scratch / "local").mkdir()
    return scratch / "local"


def keep_files(top, cleanup):
    return [cleanup.enter_context(opened(top / f"kept{slot}")) for slot in range(3)]


@pytest.mark.parametrize("seed, option", [(1, "cache=auto"), (2, "cache=auto"), (3, "cache=loose"),
                                          (4, "default_permissions"), (5, "msize=8k"),
                                          (9, "cache=fast"),
                                          (10, "cache=fast,default_permissions,msize=8k")])
def test_one_mount(seed, option, serve, export, mount, local, cleanup):
    top = mount(serve(), option).path
    seeded = random.Random(seed)
    kept, expected = keep_files(top, cleanup), keep_files(local, cleanup)
    for step in range(1000):
        name, operation = choose(seeded)
        assert outcome(operation, top, kept) == outcome(operation, local, expected), (step, name)
    assert snapshot(top) == snapshot(local)
    for fd in kept:
        os.fsync(fd)
    assert snapshot(export) == snapshot(local)


def view(directory):
    """All that a mount may have cached: what each possible name leads to, and the listings."""
    seen = {"": sorted(os.listdir(directory))}
    for name in NAMES:
        try:
            status = (directory / name).lstat()
        except FileNotFoundError:
            continue
        seen[name] = (describe(status), status.st_ino, status.st_ctime_ns,
                      stat.S_ISDIR(status.st_mode) and view(directory / name))
    return seen


@pytest.mark.parametrize("seed, cache", [(6, "auto"), (7, "auto"), (8, "none"), (11, "fast")])
def test_two_mounts_in_turn(seed, cache, serve, export, mount, local, cleanup):
    """Before its turn, a mount is given time to hear of the other's changes and to raise their
    events: while it replays a directory's move, the kernel can refuse that path with ESTALE."""
    server = serve()
    tops = [mount(server, f"cache={cache}").path for _ in range(2)]
    events = {top: cleanup.enter_context(Events()) for top in tops}
    for top in tops:
        events[top].add(top)
    seeded = random.Random(seed)
    for turn in range(40):
        top = tops[turn % 2]
        events[top].so_far(export)
        if cache != "none":
            wait_for(lambda: outcome(lambda *_: view(top), top, None) == view(export),
                     "the other mount's changes", 20)
        for _ in range(20):
            name, operation = choose(seeded)
            # A change through a hard link in another directory is promised only at the next open.
            if name.split()[0] not in ("keep", "pwrite", "pread", "ftruncate", "fstat", "link"):
                assert outcome(operation, top, None) == outcome(operation, local, None), name
        barrier(top)
    assert snapshot(top) == snapshot(local)


def choose_change(seeded):
    """As `choose`, but it seldom looks, so that many changes are on their way at once."""
    one, two = ("/".join(seeded.choices(NAMES, k=seeded.choice([0, 0, 1, 1, 2])) +
                         [f"f{seeded.randrange(6)}"]) for _ in "12")
    size, offset = seeded.choice(SIZES), seeded.choice([0, 0, 0, 100, 5000])
    data, line = noise(size, seeded.random()), seeded.choice([b"same\n", noise(50, size)])
    mode, when = seeded.choice([0o600, 0o644, 0o640]), seeded.randrange(10 ** 9)
    how = seeded.choice([0, os.O_TRUNC, os.O_EXCL]) | seeded.choice([os.O_WRONLY, os.O_RDWR])

    def put(path, flags, *pieces):
        with opened(path, flags | os.O_CREAT) as fd:
            os.lseek(fd, offset, os.SEEK_SET)
            return [os.write(fd, piece) for piece in pieces]

    def save(top):
        put(top / f"{one}.tmp", os.O_WRONLY | os.O_TRUNC, data)
        os.rename(top / f"{one}.tmp", top / one)
    name, operation = seeded.choice([
        *[("write", lambda top: put(top / one, how, data, line))] * 5,
        *[("append", lambda top: put(top / one, os.O_WRONLY | os.O_APPEND, *[line] * 3))] * 3,
        *[("mkdir", lambda top: (top / one).parent.mkdir())] * 2,
        *[("unlink", lambda top: (top / one).unlink())] * 2,
        ("save", save),
        ("rename", lambda top: os.rename(top / one, top / two)),
        ("symlink", lambda top: (top / f"{one}.link").symlink_to(two)),
        ("link", lambda top: os.link(top / one, top / f"{two}.link")),
        ("chmod", lambda top: (top / one).chmod(mode)),
        ("utime", lambda top: os.utime(top / one, (when, when))),
        ("truncate", lambda top: os.truncate(top / one, size)),
        ("read", lambda top: (top / one).read_bytes()),
        ("list", lambda top: sorted(os.listdir((top / one).parent))),
    ])
    return f"{name} {one} {two}", lambda top, _: operation(top)


@pytest.mark.parametrize("seed, trouble, options", [
    (12, "cuts", "cache=fast"), (13, "cuts", "cache=fast,default_permissions"),
    (14, "kills", "cache=fast"), (15, "kills", "cache=fast,default_permissions"),
    (16, "cuts", "cache=loose")])
def test_changes_on_their_way_are_neither_lost_nor_repeated(seed, trouble, options, serve, export,
                                                            mount, local, scratch, cleanup):
    server, seeded = serve(), random.Random(seed + int(os.environ.get("MODEL_SEED", 0)))
    relay = cleanup.enter_context(Relay(scratch, server))
    mounted = mount(cleanup.enter_context(SlowLink(scratch, relay, 0.001)), options)
    for turn in range(12):
        top, twin = mounted.path / str(turn), local / str(turn)
        top.mkdir()
        twin.mkdir()
        for step in range(100):
            name, operation = choose_change(seeded)
            assert outcome(operation, top, None) == outcome(operation, twin, None), (step, name)
            if step == 60 and trouble == "kills":
                server.kill()
                server.start()
            elif step in (40, 80) and trouble == "cuts":
                relay.cut_at(seeded.choice(["Tlcreate", "Twrite", "Tappend", "Tunlinkat",
                                            "Tsetattr", "Trenameat", "Trenameat2", "Tmkdir"]),
                             done=seeded.random() < 0.7)
        barrier(top)
        assert snapshot(export / str(turn)) == snapshot(twin), turn
    assert snapshot(mounted.path) == snapshot(local)
    assert mounted.log().count("reconnected") >= 6
    assert "failed" not in mounted.log()


class DeafRelay(Relay):
    """Each connection passes no more replies after some requests, and `end` is called a moment
    later. So the server has carried out many changes of which the mount has not heard."""

    def __init__(self, scratch, server, seed):
        super().__init__(scratch, server)
        self.seeded, self.is_calm, self.end = random.Random(seed), True, self.cut

    def converse(self, client, server):
        self.to_go, self.timer = self.seeded.randrange(5, 25), None
        self.counts_all = self.seeded.random() < 0.25  # and so may end during the recovery
        try:
            super().converse(client, server)
        finally:
            if self.timer:
                self.timer.cancel()
                self.timer.join()

    def take_request(self, frame):
        is_change = wire.decode(frame).kind in ("Tordered", "Twrite")
        self.to_go -= not self.is_calm and (is_change or self.counts_all)
        if self.to_go == 0 and not self.timer:
            self.timer = threading.Timer(self.seeded.choice([0.001, 0.005, 0.01]), self.end)
            self.timer.start()
        return super().take_request(frame)

    def take_reply(self, frame):
        return None if self.timer else frame


def choose_with_descriptors(seeded):
    """As `choose`, with so few names and contents that one change often hides the traces of
    another. The operation must be applied to the local directory first."""
    one, two = (seeded.choice(["", "", "", "a/", "a/", "b/"]) + f"f{seeded.randrange(3)}"
                for _ in "12")
    here, there = (seeded.choice(["a", "b", "c", "a/b"]) for _ in "12")
    slot, other = (seeded.randrange(3) for _ in "12")
    size, offset = (seeded.choice([0, 0, 5, 10, 5000, 140_000]) for _ in "12")
    data = seeded.choice([*[b"same\n"] * 5, b"same\n" * 2, bytes(5), noise(5000), noise(140_000)])
    mode, when = seeded.choice([0o600, 0o644, 0o640]), seeded.randrange(10 ** 9)
    poor_mode, how = seeded.choice([0, 0o200, 0o400]), seeded.choice([NOREPLACE, EXCHANGE])
    flags = seeded.choice([os.O_WRONLY, os.O_RDWR]) | seeded.choice([0, os.O_APPEND]) | \
        seeded.choice([0, 0, 0, os.O_TRUNC, os.O_EXCL]) | os.O_CREAT
    extent, sizes = seeded.choice([0, 0, KEEP_SIZE, KEEP_SIZE | PUNCH_HOLE]), []

    def keep(top, kept):
        fd = os.open(top / one, flags, 0o644)
        if slot in kept:
            os.close(kept[slot])
        kept[slot] = fd

    def put(fd):
        if not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_APPEND:
            return os.write(fd, data) if other else os.pwrite(fd, data, offset)
        if not sizes:
            sizes.append(os.fstat(fd).st_size)
        # An append that is awaited may be left in doubt. It is finished as a program would.
        rest = data
        while rest:
            try:
                rest = rest[os.write(fd, rest):]
            except OSError as error:
                assert error.errno == errno.EIO
                rest = data[os.fstat(fd).st_size - sizes[0]:]
        return len(data)

    def once(top, _):
        with opened(top / one, flags) as fd:
            return put(fd)

    def put_unreadable(fd):
        os.fchmod(fd, poor_mode)
        put(fd)
        os.fchmod(fd, mode)

    def copy(_, kept):
        if slot in kept and other in kept and not os.path.sameopenfile(kept[slot], kept[other]):
            return os.copy_file_range(kept[other], kept[slot], size, 0, offset)

    def on_kept(function):
        return lambda top, kept: function(kept[slot]) if slot in kept else keep(top, kept)
    name, operation = seeded.choice([
        *[("write", on_kept(put))] * 14,
        *[("ftruncate", on_kept(lambda fd: os.ftruncate(fd, size)))] * 3,
        *[("once", once)] * 4,
        *[("rename", lambda top, _: os.rename(top / one, top / two))] * 3,
        *[("keep", keep)] * 2,
        *[("unlink", lambda top, _: (top / one).unlink())] * 2,
        *[("futimens", on_kept(lambda fd: os.utime(fd, (when, when))))] * 2,
        ("fchmod", on_kept(lambda fd: os.fchmod(fd, mode))),
        ("fallocate", on_kept(lambda fd: fallocate(fd, extent, offset, size))),
        ("pread", on_kept(lambda fd: os.pread(fd, size, offset))),
        ("unreadable", on_kept(put_unreadable)),
        ("copy", copy),
        ("rename2", lambda top, _: rename_with(how, top / one, top / two)),
        ("link", lambda top, _: os.link(top / one, top / two)),
        ("truncate", lambda top, _: os.truncate(top / one, size)),
        ("mkdir", lambda top, _: (top / here).mkdir()),
        ("rmdir", lambda top, _: (top / here).rmdir()),
        ("move", lambda top, _: os.rename(top / here, top / there)),
        ("move2", lambda top, _: rename_with(how, top / here, top / there)),
    ])
    return f"{name} {slot} {one} {two} {here} {there}", operation


def times_set(top):
    """The files whose time is one that the test has chosen."""
    times = {str(path.relative_to(top)): path.stat().st_mtime for path in top.rglob("f?")}
    return {name: time for name, time in times.items() if time < 10 ** 9}


def close_all(kept):
    while kept:
        with contextlib.suppress(OSError):  # a barrier has had its say
            os.close(kept.popitem()[1])


@pytest.mark.parametrize("seed, trouble, options", [
    (17, "cuts", "cache=fast"), (18, "cuts", "cache=fast,default_permissions"),
    (19, "kills", "cache=fast"), (20, "cuts", "cache=loose"), (21, "kills", "cache=loose")])
def test_descriptors_that_stay_open_lose_and_repeat_nothing(seed, trouble, options, serve, export,
                                                            mount, local, scratch, cleanup):
    """A file that has lost its last name stays open but unused, as it ends with the connection."""
    seed += int(os.environ.get("MODEL_SEED", 0))
    seeded = random.Random(seed)
    # A process that the test started would flush the descriptors, and so wait for the server.
    server = serve() if trouble == "cuts" else cleanup.enter_context(ServerPerDial(scratch, export))
    relay = cleanup.enter_context(DeafRelay(scratch, server, seed))
    if trouble == "kills":
        relay.end = lambda: os.kill(server.servers()[-1], signal.SIGKILL)
    mounted = mount(relay, options)
    kept, expected = {}, {}
    cleanup.callback(close_all, kept)
    cleanup.callback(close_all, expected)
    for turn in range(12):
        top, twin = mounted.path / str(turn), local / str(turn)
        for directory in top, top / "a", top / "b", twin, twin / "a", twin / "b":
            directory.mkdir()
        relay.is_calm = False
        for step in range(60):
            name, operation = choose_with_descriptors(seeded)
            wanted = outcome(operation, twin, expected)
            assert outcome(operation, top, kept) == wanted, (turn, step, name)
            for slot in [slot for slot, fd in expected.items() if os.fstat(fd).st_nlink == 0]:
                kept[step, slot] = kept.pop(slot)
                os.close(expected.pop(slot))
        barrier(top)
        relay.is_calm = True
        assert snapshot(export / str(turn)) == snapshot(twin), turn
        assert times_set(export / str(turn)) == times_set(twin), turn
        assert snapshot(top) == snapshot(twin), turn
        close_all(kept)
        close_all(expected)
    assert relay.connections > 3
    assert "failed" not in mounted.log()
