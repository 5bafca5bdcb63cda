"""What the guest is told that it may keep, what the daemon keeps for it, and syncfs."""
import os
import stat
import struct
import time

import pytest

import wire
from guestless import DIRECT_IO, END, KEEP_CACHE, NOFLUSH, PAGE, ROOT, File, await_sleep, entry_of
from machine import OWN_MOUNTS
from processes import hand_over, wait_for
from relay import Relay
from trouble import MIB, await_log, mount_tmpfs, stopped


@pytest.fixture
def path(export):
    (export / "file").write_text("old")
    hand_over(export)
    return export / "file"


def create(guest, name, parent=ROOT):
    body = guest.call("CREATE", parent, os.O_RDWR | os.O_CREAT, stat.S_IFREG | 0o644, name)
    return File(entry_of(body).node, *struct.unpack_from("<QI", body, 128))


def reopened(guest):
    """The flags of an open that follows one that has read the file."""
    file = guest.open("file", os.O_RDONLY)
    assert guest.read(file, 0, PAGE) == b"old"
    guest.release(file)
    return guest.open("file", os.O_RDONLY).flags


def test_cache_auto_lends_for_a_second_and_gives_no_negative_entry(guestless, path):
    guest = guestless()
    entry = guest.lookup("file")
    assert entry.name_seconds == entry.seconds == guest.getattr(entry.node).seconds == 1
    assert guest.error("LOOKUP", ROOT, "absent") == "ENOENT"
    assert guest.call("OPENDIR", ROOT) == bytes(16)
    time.sleep(1.1)  # until the server says P9_GETATTR_SETTLED, an equal ctime proves nothing
    assert reopened(guest) == KEEP_CACHE


def test_cache_never_lends_nothing(guestless, path):
    guest = guestless("--cache", "never")
    entry = guest.lookup("file")
    assert entry.name_seconds == entry.seconds == guest.getattr(entry.node).seconds == 0
    assert reopened(guest) == DIRECT_IO
    path.write_text("longer")
    assert guest.getattr(entry.node).size == 6


def test_cache_always_lends_for_long(guestless, path):
    guest = guestless("--cache", "always")
    entry, absent = guest.lookup("file"), guest.lookup("absent")
    assert min(entry.name_seconds, entry.seconds, absent.name_seconds) > 50 and absent.node == 0
    assert reopened(guest) == KEEP_CACHE
    path.write_text("longer")
    assert guest.open("file", os.O_RDONLY).flags == KEEP_CACHE


def test_cache_always_closes_only_when_the_host_has_the_data(guestless, serve, path):
    server = serve()
    guest = guestless("--cache", "always", server=server)
    file = guest.open("file")
    with stopped(server):
        assert guest.writing(file, 0, b"new").post().wait().error is None
        closing = guest.send("FLUSH", *file[:2])
        guest.settle()
        assert not closing.is_done()
    assert closing.wait().error is None and path.read_text() == "new"


def test_cache_fast_opens_and_makes_files_without_the_server(guestless, serve, export, path):
    def put(name, text):
        file = create(guest, name, directory)
        assert guest.writing(file, 0, text).post().wait().error is None
        guest.call("FLUSH", *file[:2])
        guest.release(file)

    server = serve()
    guest = guestless("--cache", "fast", server=server)
    time.sleep(1.1)  # until the server says P9_GETATTR_SETTLED
    reopened(guest)
    directory = entry_of(guest.call("MKDIR", ROOT, 0o755, "new")).node
    put("first", b"waited for")
    guest.call("SYNCFS", ROOT)
    with stopped(server):
        assert guest.open("file", os.O_RDONLY).flags == KEEP_CACHE | NOFLUSH
        assert guest.error("LOOKUP", directory, "second") == "ENOENT"
        put("second", b"deferred")
        syncing = guest.send("SYNCFS", ROOT)
        guest.settle()
        assert not syncing.is_done()
    assert syncing.wait().error is None and (export / "new/second").read_text() == "deferred"


@pytest.mark.parametrize("text", ["", "longer"])
def test_an_open_with_an_old_size_gets_estale_once(guestless, path, text):
    guest = guestless()
    node = guest.lookup("file").node
    path.write_text(text)
    assert guest.error("OPEN", node) == "ESTALE"
    assert guest.lookup("file").size == len(text)
    path.write_text("changed again")
    file = File(node, *struct.unpack_from("<QI", guest.call("OPEN", node)))
    assert not file.flags & KEEP_CACHE and guest.read(file, 0, PAGE) == b"changed again"


def test_one_process_does_not_use_up_the_estale_of_another(guestless, path):
    guest = guestless()
    node = guest.lookup("file").node
    path.write_text("longer")
    assert guest.error("OPEN", node, pid=1) == guest.error("OPEN", node, pid=2) == "ESTALE"


def test_an_open_finds_the_file_that_has_replaced_another(guestless, path):
    guest = guestless()
    old = guest.lookup("file").node
    path.with_name("new").write_text("new")
    path.with_name("new").rename(path)
    assert guest.error("OPEN", old) == "ESTALE"
    file = guest.open("file", os.O_RDONLY)
    assert file.node != old and guest.read(file, 0, PAGE) == b"new"


def test_the_daemon_answers_from_its_cache_after_the_guests_second(guestless, serve, path):
    server = serve()
    guest = guestless(server=server)
    first = guest.lookup("file")
    time.sleep(first.name_seconds)
    with stopped(server):
        assert guest.lookup("file") == first
        assert guest.getattr(first.node).size == 3
    path.write_text("longer")
    wait_for(lambda: guest.getattr(first.node).size == 6, "the report of the change")


def test_a_walk_fetches_each_listing_once(guestless, serve, scratch, export, cleanup):
    def visit(*path):
        node = ROOT
        for name in path:
            node = guest.lookup(name, node).node
        offset = 0
        while body := guest.call("READDIRPLUS", node, 0, offset, PAGE, room=PAGE):
            at = 0
            while at < len(body):
                offset, length = struct.unpack_from("<136xQI", body, at)
                at += 152 + -(-length // 8) * 8
        guest.lookup("top")  # goes to the server, after all that was prefetched

    for name in "abcdef":
        (export / "top" / name).mkdir(parents=True)
    hand_over(export)
    relay = cleanup.enter_context(Relay(scratch, serve()))
    guest = guestless(server=relay)
    visit("top")
    for _ in range(2):
        relay.round_trips()
        for name in "abcdef":
            visit("top", name)
        assert sum(kinds.count("Treaddirplus") for kinds in relay.round_trips()) == 6
        visit("top")


def test_directories_that_the_host_turns_inside_out(guestless, export):
    (export / "outer/inner").mkdir(parents=True)
    hand_over(export)
    guest = guestless("--cache", "always")
    outer = guest.lookup("outer").node
    inner = guest.lookup("inner", outer).node
    (export / "outer/inner").rename(export / "inner")
    (export / "outer").rename(export / "inner/outer")
    assert guest.error("LOOKUP", inner, "outer") == "ELOOP"
    assert guest.lookup("inner").node == inner
    assert guest.lookup("outer", inner).node == outer
    guest.call("MKDIR", outer, 0o755, "new")
    assert (export / "inner/outer/new").is_dir()


@pytest.mark.parametrize("offer, sync", [(None, "Tsyncfs"), (wire.DIALECT, "Tfsync")],
                         ids=["with Tsyncfs", "without"])
def test_syncfs_follows_the_deferred_writes(guestless, serve, scratch, export, cleanup, offer,
                                            sync):
    server = serve()
    relay = cleanup.enter_context(Relay(scratch, server, offer=offer))
    guest = guestless(server=relay)
    file = create(guest, "new")
    relay.round_trips()
    with stopped(server):
        assert guest.writing(file, 0, b"deferred").post().wait().error is None
        syncing = guest.send("SYNCFS", ROOT)
        guest.settle()
        assert not syncing.is_done()
    assert syncing.wait().error is None and (export / "new").read_text() == "deferred"
    kinds = [kind for kinds in relay.round_trips() for kind in kinds if kind in ("Twrite", sync)]
    assert kinds[:2] == ["Twrite", sync]


@pytest.mark.parametrize("offer", [None, wire.DIALECT], ids=["with Tsyncfs", "without"])
def test_syncfs_reports_a_late_error_once(root, guestless, serve, scratch, export, cleanup, offer):
    mount_tmpfs(cleanup, export, "20m")
    guest = guestless(server=cleanup.enter_context(Relay(scratch, serve(), offer=offer)))
    file = create(guest, "new")
    (export / "filler").write_bytes(bytes(os.statvfs(export).f_bavail * PAGE))
    assert guest.writing(file, 0, bytes(MIB)).post().wait().error is None
    guest.release(file)
    guest.forget(file.node, 1)
    assert [guest.error("SYNCFS", ROOT) for _ in range(2)] == ["ENOSPC", None]
    await_log(guest.daemon, "failed after it was acknowledged: No space left on device")


def test_late_errors_hold_only_so_many_inodes(guestless, path):
    def fail_late(name):
        file, from_mapping = create(guest, name), 1
        too_far = struct.pack("<QQII16x", file.handle, END - 1, 1, from_mapping)
        assert guest.error("WRITE", file.node, arguments=too_far, data=b"x") == "EFBIG"
        guest.release(file)
        guest.forget(file.node, 1)

    def fsync(name):
        return guest.error("FSYNC", *guest.open(name)[:2])

    guest = guestless(prefix=["prlimit", f"--fsize={MIB}"])
    for number in range(1025):
        fail_late(str(number))
    assert [fsync("0"), fsync("1"), guest.error("SYNCFS", ROOT)] == [None, "EFBIG", "EFBIG"]


def test_only_so_many_positions_in_directories_are_kept(guestless, export):
    def positions(name):
        """Reads one entry at a time, so that each position is also used."""
        node, found = guest.lookup(name).node, [0]
        while entry := guest.call("READDIR", node, 0, found[-1], 32, room=32):
            found.append(struct.unpack_from("<8xQ", entry)[0])
        guest.forget(node, 1)
        return found[1:]

    for name in "ab":
        for number in range(20):
            (export / name / str(number)).mkdir(parents=True)
    hand_over(export)
    guest = guestless("--max-inodes", 4)
    for name in "ab":
        found = positions(name)
        if max(found) < 1 << 30:
            pytest.skip("needs a file system with 64-bit positions, such as ext4")
        assert len(found) == 22 and sum(position < 1 << 31 for position in found) == 8


@pytest.mark.parametrize("flags, mark", [(["--announce-submounts"], 1), ([], 0)])
def test_a_mount_point_is_announced_if_that_was_asked_for(root, guestless, export, cleanup, flags,
                                                          mark):
    def flags_of(name, parent=ROOT):
        return struct.unpack_from("<124xI", guest.call("LOOKUP", parent, name))[0]

    (export / "plain").mkdir()
    (export / "mounted").mkdir()
    mount_tmpfs(cleanup, export / "mounted", "1m")
    (export / "mounted/inner").mkdir()
    guest = guestless(*flags)
    assert flags_of("mounted") == mark
    assert flags_of("plain") == flags_of("inner", guest.lookup("mounted").node) == 0


def test_another_server(root, guestless, diod, path):
    guest, data = guestless(server=diod), os.urandom(MIB)
    directory = entry_of(guest.call("MKDIR", ROOT, 0o755, "directory")).node
    file = create(guest, "new")
    assert guest.writing(file, 0, data).post().wait() == (None, struct.pack("<I4x", MIB))
    guest.call("SYNCFS", ROOT)
    guest.call("RENAME", ROOT, directory, "new", "moved")
    assert guest.read(file, 0, MIB) == data == path.with_name("directory").joinpath(
        "moved").read_bytes()
    assert b"moved" in guest.call("READDIR", directory, 0, 0, PAGE, room=PAGE)
    path.write_text("changed")
    assert guest.read(guest.open("file"), 0, PAGE) == b"changed"


def test_only_so_many_users_stay_attached_to_another_server(root, guestless, diod, scratch,
                                                            cleanup):
    def attaches_for(*uids):
        for uid in uids:
            request = guest.lay_out("LOOKUP", ROOT, "absent")
            guest.poke(request.table[0].address + 24, struct.pack("<I", uid))
            assert request.post().wait().error == "ENOENT"
        return sum(kinds.count("Tattach") for kinds in relay.round_trips())

    relay = cleanup.enter_context(Relay(scratch, diod))
    guest = guestless(server=relay)
    relay.round_trips()
    assert attaches_for(*range(70000, 70257)) == 257
    assert [attaches_for(70001), attaches_for(70000)] == [0, 1]


@pytest.mark.unsanitized
def test_an_idle_daemon_and_its_server_never_wake(root, guestless, path):
    guest = guestless(prefix=OWN_MOUNTS)  # any mount on the host wakes ninepind
    file = guest.open("file")
    assert guest.writing(file, 0, b"new").post().wait().error is None
    assert guest.read(file, 0, PAGE) == b"new"
    await_sleep(guest.daemon, 6)
    guest.assert_serves()
