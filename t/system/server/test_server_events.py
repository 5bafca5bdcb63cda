"""With the feature for it, Tchanges keeps inotify's events, in order, and marks a session's own."""
import os
import pathlib

import pytest

import wire
from processes import run
from talk import MODE, ROOT, Talk

CREATE, MODIFY, ATTRIB, CLOSE_WRITE, DELETE, MOVED_FROM, MOVED_TO = (1 << bit for bit in range(7))
DIRECTORY, OWN = 0x100, 0x200
WRITTEN = CREATE | MODIFY | CLOSE_WRITE
KERNELS_QUEUE = int(pathlib.Path("/proc/sys/fs/inotify/max_queued_events").read_text())


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def watch(server, cleanup):
    def start():
        client = cleanup.enter_context(Talk(server, wire.DIALECT_2))
        assert client.resume(ROOT, wire.FEATURES | wire.EVENTS).features & wire.EVENTS
        assert client.watch(client.find(), 1).vouched
        return client
    return start


def batch(client, count=1 << 20):
    return wire.records(wire.EVENT, client.changes(count).data)


def events(client):
    return [(change.events, change.name) for change in batch(client)]


def test_order_is_kept_and_only_repeats_merge_backwards(watch, export):
    client = watch()
    run("sh", "-ec", "echo >a; mkdir d; echo >>a; chmod 600 a; rm a; echo >a; rmdir d", cwd=export)
    assert events(client) == [(WRITTEN, "a"), (CREATE | DIRECTORY, "d"), (ATTRIB, "a"),
                              (DELETE, "a"), (WRITTEN, "a"), (DELETE | DIRECTORY, "d")]


def test_a_rename_is_never_split_between_replies(watch, export):
    names = [f"{number:0200}" for number in range(41)]
    os.mknod(export / names[0])
    client = watch()
    for old, new in zip(names, names[1:]):
        (export / old).rename(export / new)
    pairs = []
    while len(pairs) < 40:
        changes = batch(client, 4072)  # room for 11
        pairs += zip(changes[::2], changes[1::2], strict=True)
    assert [(old.events, old.name, new.events, new.name) for old, new in pairs] == \
        [(MOVED_FROM, old, MOVED_TO, new) for old, new in zip(names, names[1:])]
    assert len({(old.move, new.move) for old, new in pairs if old.move == new.move != 0}) == 40


def test_half_a_rename_is_reported_in_the_end(watch, scratch, export):
    os.mknod(export / "f")
    client = watch()
    (export / "f").rename(scratch / "f")
    assert events(client) == [(MOVED_FROM, "f")]


def test_own_changes_are_marked_for_that_session_alone(watch, export):
    client, other = watch(), watch()
    fid = client.create("f")
    client.write(fid, 0, b"ours")
    client.setattr(fid, MODE, 0o666)
    client.clunk(fid)
    with open(export / "f", "a") as file:
        file.write("theirs")
    client.renameat(ROOT, "f", ROOT, "g")
    client.unlinkat(ROOT, "g")
    names = [(MOVED_FROM, "f"), (MOVED_TO, "g"), (DELETE, "g")]
    assert events(client) == [(WRITTEN | ATTRIB | OWN, "f"), (MODIFY | CLOSE_WRITE, "f"),
                              *((kind | OWN, name) for kind, name in names)]
    assert events(other) == [(WRITTEN | ATTRIB, "f"), *names]


def test_a_request_that_fails_claims_nothing(watch, export):
    client = watch()
    for number in range(200):
        os.mkdir(export / f"d{number}")
        with pytest.raises(FileExistsError):
            client.mkdir(ROOT, f"d{number}", 0o755)
    assert events(client) == [(CREATE | DIRECTORY, f"d{number}") for number in range(200)]


@pytest.mark.unsanitized
def test_more_than_the_kernel_queues_is_kept_but_not_without_limit(watch, server, export):
    client = watch()
    for _ in range(KERNELS_QUEUE // 2 + 40000):
        os.mknod(export / "f")
        os.unlink(export / "f")
    kept = []
    while not kept or kept[-1].name:
        kept += batch(client)
    assert kept.pop().what == 0x20
    assert KERNELS_QUEUE < len(kept) < KERNELS_QUEUE + 52000
    assert [change.events for change in kept] == ([CREATE, DELETE] * len(kept))[:len(kept)]
