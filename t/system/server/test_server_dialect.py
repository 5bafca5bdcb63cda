"""What the dialect adds, as ninepin-protocol(7) specifies it."""
import errno
import json
import os
import pathlib

import pytest

import wire
from processes import hand_over, wait_for
from talk import BOTH, READ, ROOT, Talk, errno_of
from trouble import watches

NAME, ATTRIBUTES, DATA, ABSENT, UNWATCHED, OVERFLOW = (1 << bit for bit in range(6))
SETTLED = 1 << 62


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def client(server, cleanup):
    return cleanup.enter_context(Talk(server, wire.DIALECT))


def changes(client):
    return wire.records(wire.CHANGE, client.changes(1 << 20).data)


def test_a_chain_opens_and_reads(client, export):
    (export / "f").write_text("content")
    replies = client.run_chain(("Twalk", ROOT, 9, ["f"]), ("Tlopen", 9, READ), ("Tgetattr", 9),
                               ("Tread", 9, 0, 1 << 19), ("Tclunk", 9))
    assert [r.kind for r in replies] == ["Rwalk", "Rlopen", "Rgetattr", "Rread", "Rclunk"]
    assert (replies[2].size, replies[3].data) == (7, b"content")


def test_a_chain_stops_at_the_first_failure(client, export):
    (export / "d").mkdir()
    hand_over(export)
    after = ("Tmkdir", ROOT, "not-made", 0o755)
    for failing, kind in [(("Twalk", ROOT, 9, ["d", "none"]), "Rwalk"), (("Tclunk", 9), "Rlerror"),
                          (("Tversion", 8192, wire.PLAIN), "Rlerror"), (("Tflush", 0), "Rlerror")]:
        replies = client.run_chain(("Tstatfs", ROOT), failing, after)
        assert [r.kind for r in replies] == ["Rstatfs", kind]
    assert errno_of(client.run_chain, after, *[("Tstatfs", ROOT)] * 32) == errno.EPROTO
    assert os.listdir(export) == ["d"]


def test_a_chains_reply_stays_within_msize(server, export):
    (export / "f").write_bytes(bytes(9000))
    with Talk(server, wire.DIALECT, msize=8192) as client:
        fid = client.open("f")
        first, second = client.run_chain(*[("Tread", fid, 0, 5000)] * 2)
    assert (len(first.data), second.ecode) == (5000, errno.EMSGSIZE)


def test_entries_carry_attributes(client, export):
    for size in range(300):
        (export / str(size)).write_bytes(bytes(size))
    entries = client.entries(client.open(""), plus=True, count=4000)
    assert {e.name: e.size for e in entries if e.valid} == {str(n): n for n in range(300)}
    assert sorted(e.name for e in entries if not e.valid) == [".", ".."]


def test_a_file_settles_only_after_its_change(client, export):
    fid = client.create("f")
    changed = os.stat(export / "f").st_ctime_ns
    seen = wait_for(lambda: client.getattr(fid).valid & SETTLED, "the file to settle")
    (export / "clock").touch()
    assert seen and os.stat(export / "clock").st_ctime_ns - changed >= 10**9


def test_changes_are_reported(client, export):
    (export / "d").mkdir()
    hand_over(export)
    fid = client.find("d")
    assert client.watch(fid, 77).vouched == 1
    client.send("Tchanges", 1, 4072)
    assert errno_of(client.changes, 4072) == errno.EBUSY
    os.mknod(export / "d/f")
    (change,) = wire.records(wire.CHANGE, client.receive().data)
    assert (change.cookie, change.what, change.name, change.qid[2]) == (
        77, NAME, "f", os.stat(export / "d/f").st_ino)

    (export / "d/f").write_text("abc")
    assert [(c.what, c.name, c.size) for c in changes(client)] == [(DATA | ATTRIBUTES, "f", 3)]
    os.rename(export / "d/f", export / "d/g")
    os.chmod(export / "d", 0o700)
    assert [(c.what, c.name, c.mode & 0o40000) for c in changes(client)] == [
        (NAME | ABSENT, "f", 0), (NAME, "g", 0), (ATTRIBUTES, "", 0o40000)]


def test_a_watch_goes_with_its_fid(root, client, server):
    old, new = client.find(), client.find()
    client.watch(old, 1)
    client.watch(new, 2)
    client.clunk(old)
    client.mkdir(ROOT, "d", 0o755)
    assert ([c.cookie for c in changes(client)], watches(server)) == ([2], 1)
    client.clunk(new)
    assert watches(server) == 0


def test_lost_changes_are_reported(client, export):
    client.watch(ROOT, 1)
    for name in "ab":
        (export / name).touch()
    queue = int(pathlib.Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for number in range(queue + 1):
        os.utime(export / "ab"[number % 2])
    wait_for(lambda: changes(client)[-1].what == OVERFLOW, "the overflow")


def test_a_file_system_without_events_is_not_vouched_for(serve):
    with Talk(serve(exports=["/proc/sys/kernel/random"]), wire.DIALECT) as client:
        assert client.watch(ROOT, 1).vouched == 0


def test_a_new_session_ends_the_old_one(client, server):
    old = client.session(0)
    assert old.boot_id.hex() == pathlib.Path(
        "/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
    client.lock(client.create("f"), 1, 0, 0, 0, 1)
    with Talk(server, wire.DIALECT) as successor:
        fid = successor.open("f", BOTH)
        successor.session(old.id + 99)
        assert successor.lock(fid, 1, 0, 0, 0, 1).status == 1
        assert successor.session(old.id).id != old.id
        assert successor.lock(fid, 1, 0, 0, 0, 1).status == 0
    assert client.receive() is None


def test_append_holes_and_copies(client, export):
    fid = client.create("f")
    client.write(fid, 0, b"x" * 65536)
    assert client.append(fid, b"end").count == 3
    client.fallocate(fid, 3, 0, 32768)
    assert (export / "f").read_bytes() == bytes(32768) + b"x" * 32768 + b"end"
    assert (client.seek(fid, 0, 3).offset, client.seek(fid, 32768, 4).offset) == (32768, 65539)
    assert errno_of(client.seek, fid, 65539, 3) == errno.ENXIO
    assert client.copy(fid, 65534, client.create("g"), 1, 100).size == 5
    assert (export / "g").read_bytes() == b"\0xxend"


def test_rename_flags(client, export):
    for name in "ab":
        (export / name).write_text(name)
    hand_over(export)
    fid = client.find("a")
    assert errno_of(client.renameat2, ROOT, "a", ROOT, "b", 1) == errno.EEXIST
    client.renameat2(ROOT, "a", ROOT, "b", 2)
    client.remove(fid)
    assert {p.name: p.read_text() for p in export.iterdir()} == {"a": "b"}


def test_replacing_with_an_empty_value(client, export):
    fid = client.create("f")
    client.set_xattr(fid, "user.a", b"1")
    client.set_xattr(fid, "user.a", b"", 0x102)
    assert os.getxattr(export / "f", "user.a") == b""


def test_status_counts(client):
    fid = client.create("f")
    client.write(fid, 0, b"12345")
    client.read(fid, 2, 100)
    errno_of(client.clunk, 99)
    status = json.loads(client.status(65536).data)
    (me,) = status["clients"]
    totals = status["totals"]
    assert (me["fids"], me["open_files"], me["stuck"], me["counters"]) == (2, 1, [], totals)
    assert (totals["requests"], totals["errors"], totals["bytes_read"], totals["bytes_written"],
            sum(totals["latency"]), status["operations"]["Twrite"]) == (7, 1, 3, 5, 7, 1)
