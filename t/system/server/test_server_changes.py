"""What Tchanges reports, and how bursts of changes are merged."""
import fcntl
import mmap
import os
import pathlib
import threading

import pytest

import wire
from processes import hand_over
from talk import BOTH, ROOT, Talk
from trouble import send_all

NAME, ATTRIBUTES, DATA, ABSENT, UNWATCHED, OVERFLOW, CLOSE_WRITE = (1 << bit for bit in range(7))
READ_LOCK, WRITE_LOCK, UNLOCK = range(3)
CHANGE_SIZE = 164
BURST = min(16000, int(pathlib.Path("/proc/sys/fs/inotify/max_queued_events").read_text()) - 16)


@pytest.fixture
def watch(serve, cleanup):
    def start(path="", features=wire.FEATURES):
        client = cleanup.enter_context(Talk(serve(), wire.DIALECT_2))
        assert client.resume(ROOT, features).features == features
        assert client.watch(client.find(path), 1).vouched
        return client
    return start


@pytest.fixture
def busy_files(export, cleanup):
    """Two, because inotify itself merges an event with the one before if they are equal."""
    files = [os.open(export / (letter * 200), os.O_WRONLY | os.O_CREAT) for letter in "ab"]
    for fd in files:
        cleanup.callback(os.close, fd)
    return files


def changes(client, count=1 << 16):
    return wire.records(wire.CHANGE, client.changes(count).data)


def burst(files):
    for number in range(BURST):
        os.pwrite(files[number % 2], b"x", 0)


def host_can_lock_for_reading(path):
    with open(path) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def write_through_a_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as pages:
        pages[:3] = b"new"


def test_a_write_that_inotify_misses_is_reported_at_close(watch, export):
    (export / "f").write_text("old")
    os.utime(export / "f", (1, 1))
    client = watch()
    write_through_a_mapping(export / "f")
    (change,) = changes(client)
    assert (change.what, change.name) == (CLOSE_WRITE, "f")
    assert change.mtime == int((export / "f").stat().st_mtime)


def test_a_close_is_no_second_change_of_data(watch):
    client = watch()
    fid = client.create("f")
    client.write(fid, 0, b"data")
    (written,) = changes(client)
    client.clunk(fid)
    (closed,) = changes(client)
    assert (written.what, closed.what) == (NAME | DATA | ATTRIBUTES, CLOSE_WRITE)
    for field in "size", "mtime", "mtime_ns", "ctime", "ctime_ns":
        assert getattr(closed, field) == getattr(written, field)


def test_closes_are_reported_only_to_clients_that_ask(watch, export):
    (export / "f").write_text("old")
    client = watch(features=wire.FEATURES & ~wire.CLOSE_WRITE)
    write_through_a_mapping(export / "f")
    os.mknod(export / "g")
    assert [(change.what, change.name) for change in changes(client)] == [(NAME, "g")]


def test_locking_and_unlocking_is_no_change(watch, export):
    (export / "f").write_text("old")
    hand_over(export)
    client = watch()
    fid = client.open("f", BOTH)
    for owner, kind in enumerate([READ_LOCK, WRITE_LOCK, READ_LOCK]):
        for step in kind, UNLOCK:
            assert client.lock(fid, step, 0, 0, 0, owner).status == 0
            assert host_can_lock_for_reading(export / "f") == (step != WRITE_LOCK)
    os.mknod(export / "g")
    assert [change.name for change in changes(client)] == ["g"]


def test_a_directory_hears_of_its_own_rename(watch, export):
    (export / "d").mkdir()
    hand_over(export)
    client = watch("d")
    os.rename(export / "d", export / "e")
    assert [(change.what, change.name) for change in changes(client)] == [(ATTRIBUTES, "")]


def test_hard_links_are_reported_under_their_own_name(watch, export):
    (export / "f").touch()
    client = watch()
    os.link(export / "f", export / "g")
    assert [(c.what, c.name, c.nlink) for c in changes(client)] == [(NAME, "g", 2)]
    os.unlink(export / "g")
    assert [(c.what, c.name) for c in changes(client)] == [(NAME | ABSENT, "g")]


def test_a_burst_on_two_files_is_one_batch(watch, export, busy_files):
    client = watch()
    burst(busy_files)
    os.mknod(export / "last")
    assert [(change.what, change.name) for change in changes(client)] == [
        (DATA | ATTRIBUTES, "a" * 200), (DATA | ATTRIBUTES, "b" * 200), (NAME, "last")]
    client.barrier()


def test_a_flush_during_a_burst_loses_nothing(watch, export, busy_files):
    client = watch()
    os.mknod(export / "first")
    burst(busy_files)
    send_all(client, [("Tchanges", 1 << 16), ("Tflush", 1)])
    reply = client.receive()
    if reply.kind == "Rchanges":
        assert client.receive().kind == "Rflush"
    heard = changes(client) if reply.kind == "Rflush" else wire.records(wire.CHANGE, reply.data)
    assert [change.name for change in heard] == ["first", "a" * 200, "b" * 200]


def test_a_writer_that_never_pauses_does_not_hold_reports_back(watch, busy_files):
    client, stop = watch(), threading.Event()

    def write():
        while not stop.is_set():
            burst(busy_files)

    burst(busy_files)
    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert {"a" * 200, "b" * 200} <= {change.name for change in changes(client)}
    finally:
        stop.set()
        writer.join()


def test_batches_are_full_and_in_order_while_more_is_queued(watch, export):
    client = watch()
    names = [f"{number:04}" for number in range(3000)]
    for name in names:
        os.mknod(export / name)
    heard, count = [], 8192
    while len(heard) < len(names):
        batch = changes(client, count)
        assert len(batch) == min(count // (CHANGE_SIZE + 4), len(names) - len(heard))
        heard += [change.name for change in batch]
    assert heard == names
