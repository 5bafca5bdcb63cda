"""FUSE_SYNCFS: what it waits for, makes durable and reports, with and without Tsyncfs."""
import errno
import os
import struct

import pytest

import wire
from guestless import ROOT, File
from host_files import add_disk_image
from processes import hand_over, wait_for
from relay import Relay, kinds_in
from trouble import Faulty


@pytest.fixture(params=[None, wire.DIALECT], ids=["Tsyncfs", "Tfsync"])
def join(request, serve, scratch, cleanup, guestless):
    """join() gives a guest, and the relay between its device and the server."""
    def start():
        relay = cleanup.enter_context(Relay(scratch, serve(), offer=request.param))
        return guestless(server=relay), relay
    return start


def make_files(directory, *names):
    for name in names:
        (directory / name).touch()
    hand_over(directory)


def write(guest, file):
    data = os.urandom(4096)
    assert guest.writing(file, 0, data).post().wait().error is None
    return data


def reboot(relay):
    boot_id = os.urandom(16)
    relay.alter = lambda frame: frame[:-16] + boot_id if frame[4] in (
        wire.NUMBERS["Rresume"], wire.NUMBERS["Rsession"]) else frame


def test_open_and_closed_files_reach_the_disk(root, join, scratch, export, cleanup):
    add_disk_image(cleanup, scratch / "image", export)
    names = [f"f{number}" for number in range(20)]
    make_files(export, *names)
    (export / "f1").chmod(0o200)
    guest, _ = join()
    files = [guest.open(name, os.O_WRONLY) for name in names]
    written = [write(guest, file) for file in files]
    for file in files[1:]:
        guest.release(file)
    guest.call("SYNCFS", ROOT)
    image = (scratch / "image").read_bytes()
    assert [name for name, data in zip(names, written) if data not in image] == []


def test_a_forgotten_file_on_a_submount_does_too(root, guestless, serve, scratch, export, cleanup):
    make_files(add_disk_image(cleanup, scratch / "image", export / "disk"), "f")
    guest = guestless(server=serve())
    disk = guest.lookup("disk").node
    node = guest.lookup("f", disk).node
    file = File(node, *struct.unpack_from("<QI", guest.call("OPEN", node, os.O_RDWR)))
    data = write(guest, file)
    guest.release(file)
    guest.forget(node, 1)
    guest.forget(disk, 1)
    guest.call("SYNCFS", ROOT)
    assert data in (scratch / "image").read_bytes()


def test_diod_gets_an_fsync_for_each_change_once(diod, guestless, scratch, export, cleanup):
    (export / "d").mkdir()
    make_files(export, "written", "read", "removed")
    relay = cleanup.enter_context(Relay(scratch, diod))
    guest = guestless(server=relay)
    guest.open("read", os.O_RDONLY)
    for name in "written", "removed":
        file = guest.open(name)
        write(guest, file)
        guest.release(file)
    guest.call("MKDIR", guest.lookup("d").node, 0o755, "new")
    guest.call("UNLINK", ROOT, "removed")
    for expected in ["the root", "d", "written"], ["the root"]:
        guest.call("SYNCFS", ROOT)
        assert relay.round_trips().count(["Tfsync"]) == len(expected)


def test_it_waits_for_deferred_writes(join, export):
    make_files(export, "f")
    guest, relay = join()
    file = guest.open("f")
    relay.hold(lambda frame: "Twrite" in kinds_in(frame))
    write(guest, file)
    syncing = guest.send("SYNCFS", ROOT)
    wait_for(lambda: relay.held, "the write's reply")
    assert guest.error("LOOKUP", ROOT, "missing") == "ENOENT"
    assert not {"Tsyncfs", "Tfsync"} & set(sum(relay.requests, [])) and not syncing.is_done()
    relay.release()
    assert syncing.wait().error is None


@pytest.mark.parametrize("order", [("SYNCFS", "FSYNC"), ("FSYNC", "SYNCFS")], ids="-".join)
def test_syncfs_and_fsync_each_report_a_late_error_once(order, join, scratch, export, cleanup):
    faulty = cleanup.enter_context(Faulty(scratch, export))
    make_files(faulty.store, "f")
    guest, _ = join()
    file = guest.open("f")
    faulty.fail("write", errno.EDQUOT)
    write(guest, file)
    requests = {"SYNCFS": (ROOT,), "FSYNC": (file.node, file.handle)}
    for expected in "EDQUOT", None:
        assert [guest.error(kind, *requests[kind]) for kind in order] == [expected] * 2


def test_an_error_of_the_server_is_never_enosys(join):
    guest, relay = join()
    relay.alter = lambda frame: wire.encode(
        "Rlerror", int.from_bytes(frame[5:7], "little"), errno.ENOSYS)
    assert guest.error("SYNCFS", ROOT) == "ENOTSUP"


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_a_reboot_is_reported_unless_a_syncfs_came_first(when, join, export):
    make_files(export, "f")
    guest, relay = join()
    file = guest.open("f")
    write(guest, file)
    guest.call("FLUSH", file.node, file.handle)
    if when == "after":
        guest.call("SYNCFS", ROOT)
    reboot(relay)
    if when == "during":
        relay.cut_at("Tfsync" if relay.offer else "Tsyncfs", done=False)
    else:
        relay.cut()
    for expected in None if when == "after" else "EIO", None:
        assert guest.error("SYNCFS", ROOT) == expected
        assert guest.error("FSYNC", file.node, file.handle) == expected


def test_a_lost_connection_alone_is_no_error(join, export):
    make_files(export, "f")
    guest, relay = join()
    write(guest, guest.open("f"))
    relay.cut_at("Tfsync" if relay.offer else "Tsyncfs", done=True)
    guest.call("SYNCFS", ROOT)
    assert relay.cuts == 1
