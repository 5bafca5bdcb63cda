"""A server that lies gets the caller an error, and neither crashes nor hangs the mount."""
import errno
import os
import random

import pytest

import wire
from liar import Liar, Link, entries
from mounted import fails_with, opened
from processes import run, wait_for
from relay import Relay

TREE = {"file": b"x" * 100, "link": Link("file"), "directory": {"inner": b""}}


@pytest.fixture
def deceived(scratch, mount, cleanup):
    """A liar that is honest so far, and a mount of it."""
    liar = cleanup.enter_context(Liar(scratch / "liar", dict(TREE)))
    liar.aname = ""
    return liar, mount(liar, "nodialect", "cache=none")


def read(top):
    return (top / "file").read_bytes()


def write(top):
    with opened(top / "file", os.O_WRONLY) as fd:
        os.write(fd, b"data")


def listing(top):
    return os.listdir(top / "directory")


def look_up(top):
    return (top / "file").stat()


LIES = {
    "wrong tag": (read, "read", lambda request, _: wire.encode("Rread", request.tag + 1, b"x")),
    "wrong type": (read, "read", lambda request, _: wire.encode("Rwrite", request.tag, 1)),
    "oversized read": (read, "read", lambda request, _: {"data": bytes(request.count + 1)}),
    "garbage": (read, "read", lambda *_: b"\xff" * 20),
    "errno 0": (read, "read", lambda *_: 0),
    "errno that blocks the caller": (read, "read", lambda *_: 600),
    "errno of a signal": (read, "read", lambda *_: errno.EINTR),
    "huge errno": (look_up, "walk", lambda *_: 1 << 31),
    "nothing written": (write, "write", lambda *_: {"count": 0}),
    "too much written": (write, "write", lambda *_: {"count": 99}),
    "slash in a name": (listing, "readdir", lambda *_: {"data": entries(["../up"])}),
    "NUL in a name": (listing, "readdir", lambda *_: {"data": entries(["a\0b"])}),
    "long name": (listing, "readdir", lambda *_: {"data": entries(["x" * 300])}),
    "cut entry": (listing, "readdir", lambda *_: {"data": entries(["name"])[:-1]}),
    "endless listing": (listing, "readdir", lambda *_: {"data": entries(["again"])}),
    "no file type": (look_up, "getattr", lambda _, honest: {**honest, "mode": 0o644}
                     if honest["size"] == 100 else honest),
    "negative size": (look_up, "getattr", lambda _, honest: {**honest, "size": 1 << 63}
                      if honest["size"] == 100 else honest),
    "NUL in a link": (lambda top: os.readlink(top / "link"), "readlink",
                      lambda *_: {"target": "a\0b"}),
}


@pytest.mark.parametrize("lie", LIES)
def test_a_lie_is_eio_and_the_mount_goes_on(lie, deceived):
    liar, mounted = deceived
    call, request, answer = LIES[lie]
    liar.lies[request] = answer
    with fails_with(errno.EIO):
        call(mounted.path)
    liar.lies.clear()
    assert read(mounted.path) == TREE["file"]


def test_enosys_does_not_turn_fsync_into_success(deceived):
    liar, mounted = deceived
    with opened(mounted.path / "file", os.O_WRONLY) as fd:
        for told, given in (errno.ENOSYS, errno.EOPNOTSUPP), (errno.EDQUOT, errno.EDQUOT):
            liar.lies["fsync"] = lambda *_: told
            with fails_with(given):
                os.fsync(fd)


def test_short_reads_are_continued(deceived):
    liar, mounted = deceived
    liar.lies["read"] = lambda _, honest: {"data": honest["data"][:7]}
    with opened(mounted.path / "file", os.O_RDONLY) as fd:
        assert os.read(fd, 1000) == TREE["file"]


def test_a_directory_inside_itself(deceived):
    liar, mounted = deceived
    liar.tree["loop"] = liar.tree
    with fails_with(errno.ELOOP):
        (mounted.path / "loop").stat()


@pytest.mark.parametrize("seed", [1, 2])
def test_damaged_replies_of_the_dialect(seed, scratch, serve, export, mount, cleanup):
    """Any byte after the size may change. Programs may fail, but must end, as must the mount."""
    run("cp", "-a", "/usr/include/linux/can", export / "tree")
    relay = cleanup.enter_context(Relay(scratch, serve()))
    mounted = mount(relay, "reconnect_timeout=5")
    seeded, damaged = random.Random(seed), []

    def damage(frame):
        if frame[4] not in (wire.NUMBERS["Rchain"], wire.NUMBERS["Rchanges"]) or \
                seeded.random() > 0.2:
            return frame
        at = seeded.randrange(7, len(frame))
        damaged.append(at)
        return frame[:at] + seeded.randbytes(1) + frame[at + 1:]
    relay.alter = damage
    script = ("ls -l $0 $0/tree\n"
              "for f in $0/tree/*; do dd if=$f iflag=nonblock bs=9999 count=1; done\n"
              "mkdir $0/d; touch $0/d/f; mv $0/d $0/e; rm -r $0/e")
    for _ in range(200):
        run("sh", "-c", script, mounted.path, status=None)
        if len(damaged) >= 40:
            break
    relay.alter = None
    assert len(damaged) >= 40 and mounted.process.poll() is None
    wait_for(lambda: run("stat", "-f", mounted.path, status=None).returncode == 0, "an answer")


def test_an_export_is_not_taken_for_a_directory_of_the_same_number_and_age(scratch, mount, cleanup):
    """The roots of tmpfs and of FUSE file systems all have the inode number 1."""
    def like_scratch(_, honest):
        status = scratch.stat()
        return {**honest, "qid": (0x80, 0, status.st_ino), "ctime": status.st_ctime_ns // 10**9,
                "ctime_ns": status.st_ctime_ns % 10**9}
    liar = cleanup.enter_context(Liar(scratch / "liar", {}, getattr=like_scratch,
                                      attach=lambda *_: {"qid": (0x80, 0, scratch.stat().st_ino)}))
    liar.aname = ""
    assert os.listdir(mount(liar, "nodialect").path) == []
