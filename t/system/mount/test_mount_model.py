"""Seeded random operations give the same results on mounts as in a local directory."""
import os
import random
import stat

import pytest

from links import SlowLink
from mounted import EXCHANGE, NOREPLACE, barrier, noise, opened, rename_with, snapshot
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
