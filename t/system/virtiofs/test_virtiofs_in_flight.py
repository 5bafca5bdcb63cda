"""What becomes of requests that are under way when the guest stops, resets, or changes things."""
import fcntl
import os
import random
import struct
import termios

import pytest

from guestless import END, MEMORY_START, PAGE, REQUESTS, ROOT, await_sleep
from processes import hand_over, wait_for
from relay import Relay, kinds_in
from trouble import MIB, UNLOCK, is_unlocked, stopped

DATA = random.Random(2).randbytes(8 * MIB)
WRITTEN = struct.pack("<I4x", MIB)


@pytest.fixture
def path(export):
    (export / "file").write_bytes(DATA)
    hand_over(export)
    return export / "file"


@pytest.fixture
def server(path, serve):
    return serve()


@pytest.fixture
def relay(server, scratch, cleanup):
    return cleanup.enter_context(Relay(scratch, server))


@pytest.fixture
def host_lock(path):
    """Closing it unlocks."""
    with open(path, "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield file


def wipe(guest, request):
    """The guest uses all of the request's memory for something else."""
    for part in list(request.table):
        guest.poke(part.address, b"\xff" * part.size)
    guest.poke(request.descriptor.address, b"\xff" * request.descriptor.size)


def test_a_wait_for_a_lock_outlasts_a_pause(guestless, path, host_lock):
    guest = guestless()
    waiter = guest.locking(guest.open("file"), 1, "SETLKW").post()
    guest.settle()
    bases, before = guest.stop(), guest.snapshot()
    assert bases[REQUESTS] == guest.queues[REQUESTS].posted
    host_lock.close()
    wait_for(lambda: not is_unlocked(path), "the server to take the lock")
    await_sleep(guest.daemon)
    assert guest.snapshot() == before
    guest.resume(bases)
    assert waiter.wait().error is None


def test_requests_that_were_posted_in_a_pause_need_no_kick(guestless):
    guest = guestless()
    bases = guest.stop()
    request = guest.send("GETATTR", ROOT)
    os.eventfd_read(guest.queues[REQUESTS].kick)
    guest.resume(bases)
    assert request.wait().error is None


ENDINGS = {
    "reset": lambda guest: guest.reset(),
    "FUSE_INIT": lambda guest: guest.mount(),
    "FUSE_DESTROY": lambda guest: guest.call("DESTROY", 0),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_end_of_a_mount_drops_its_locks_waits_nodes_and_handles(guestless, path, ending):
    guest = guestless()
    file = guest.open("file")
    assert guest.locking(file, 1).post().wait().error is None and not is_unlocked(path)
    waiter = guest.locking(file, 2, "SETLKW").post()
    guest.settle()
    ENDINGS[ending](guest)
    await_sleep(guest.daemon)
    assert is_unlocked(path)
    if ending == "reset":
        assert not any(waiter.written()) and guest.queues[REQUESTS].used[1] == 0
    else:
        assert waiter.wait().error == "EIO"
    guest.mount()
    assert guest.error("GETATTR", file.node) == "ESTALE"
    assert guest.error("FSYNC", guest.open("file").node, file.handle) == "EBADF"


def test_a_lock_that_is_granted_after_its_mount_has_ended_is_dropped(guestless, relay, path):
    guest = guestless(server=relay)
    file = guest.open("file")
    relay.hold(lambda frame: "Tlock" in kinds_in(frame))
    guest.locking(file, 1).post()
    wait_for(lambda: relay.held, "the grant")
    guest.reset()
    relay.hold(None)
    assert not is_unlocked(path)
    relay.release()
    wait_for(lambda: is_unlocked(path), "the lock to be dropped")


def test_waiters_leave_half_of_the_queue_for_the_unlock(guestless, path):
    guest = guestless(queue_size=16)
    file = guest.open("file")
    assert guest.locking(file, 1).post().wait().error is None
    waiters = [guest.send("SETLKW", file.node, file.handle, owner, 0, END, 0)
               for owner in range(2, 10)]
    assert guest.locking(file, 10, "SETLKW").post().wait().error == "ENOLCK"
    assert not any(waiter.is_done() for waiter in waiters)
    guest.call("SETLKW", file.node, file.handle, 1, 0, END, UNLOCK)
    assert [waiter.wait().error for waiter in waiters] == [None] * 8


class HalfRead:
    """A read of which the first half has reached the guest's pages, straight from the socket."""
    SIZE = MIB // 2

    def __init__(self, guest, relay):
        self.guest, self.socket = guest, relay.sockets[0]
        self.file = guest.open("file", os.O_RDONLY | os.O_DIRECT)
        relay.hold(lambda frame: kinds_in(frame) == ["Tread"])
        self.request = guest.reading(self.file, 0, self.SIZE, os.O_DIRECT).post()
        [self.frame] = wait_for(lambda: relay.held, "the server's reply")
        relay.hold(None)
        self.deliver(self.frame[:self.SIZE // 2])
        assert self.request.written()[16:].startswith(DATA[:self.SIZE // 4])

    def deliver(self, part):
        self.socket.sendall(part)
        wait_for(lambda: not any(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4))),
                 "the daemon to read it")
        self.guest.settle()

    def finish(self):
        self.deliver(self.frame[self.SIZE // 2:])

    def assert_complete(self):
        assert self.request.wait() == (None, DATA[:self.SIZE])


@pytest.fixture
def half_read(guestless, relay):
    return HalfRead(guestless(server=relay), relay)


@pytest.mark.parametrize("ends", ["in the pause", "after it"])
def test_a_read_writes_nothing_in_a_pause_and_is_whole_afterwards(half_read, ends):
    guest = half_read.guest
    bases, before = guest.stop(), guest.snapshot()
    if ends == "in the pause":
        half_read.finish()
    assert guest.snapshot() == before
    guest.resume(bases)
    if ends == "after it":
        half_read.finish()
    half_read.assert_complete()


def test_a_read_writes_nothing_after_a_reset(half_read):
    guest = half_read.guest
    guest.reset()
    guest.settle()
    before = guest.snapshot()
    half_read.finish()
    assert guest.snapshot() == before
    guest.mount()
    assert guest.read(guest.open("file"), 0, PAGE) == DATA[:PAGE]


def test_a_read_starts_again_when_the_connection_is_cut_in_a_pause(half_read, relay):
    guest = half_read.guest
    bases, before = guest.stop(), guest.snapshot()
    relay.round_trips()
    relay.cut()
    wait_for(lambda: ["Tread"] in relay.round_trips(), "the read to be sent again")
    await_sleep(guest.daemon)
    assert guest.snapshot() == before
    guest.resume(bases)
    half_read.assert_complete()


def test_a_read_follows_its_pages_into_a_new_memory_table(half_read):
    half_read.guest.share(*(address for address, _ in half_read.request.room[10:17]))
    half_read.finish()
    half_read.assert_complete()


def test_a_read_whose_pages_are_unplugged_is_dropped(half_read):
    guest, last_page = half_read.guest, half_read.request.room[-1][0]
    guest.share(last_page, last_page + PAGE, holes=[last_page])
    guest.settle()
    before = guest.snapshot()
    half_read.finish()
    assert guest.snapshot() == before
    guest.assert_serves()


def test_a_read_is_not_redirected_by_changing_its_descriptors(half_read):
    guest, request = half_read.guest, half_read.request
    guest.poke(request.descriptor.address, struct.pack("<QIHH", MEMORY_START, MIB, 2, 0) * 100)
    request.descriptor.address = request.header.unique = 0
    half_read.finish()
    half_read.assert_complete()
    assert not any(guest.peek(MEMORY_START, 1024))


def test_a_read_outlasts_the_release_of_its_handle_and_its_node(half_read):
    guest, file = half_read.guest, half_read.file
    guest.release(file)
    guest.forget(file.node, 1)
    half_read.finish()
    half_read.assert_complete()
    assert guest.error("RELEASE", file.node, file.handle) == "EBADF"


def post_writes(guest, file, flags):
    """They reverse the order of the file's mebibytes. That is more than the socket holds."""
    requests = [guest.writing(file, at, DATA[7 * MIB - at:][:MIB], flags).post()
                for at in range(0, len(DATA), MIB)]
    guest.settle()
    return requests


REVERSED = b"".join(DATA[7 * MIB - at:][:MIB] for at in range(0, len(DATA), MIB))


@pytest.mark.parametrize("event", ["pause", "new memory table", "release"])
@pytest.mark.parametrize("flags", [0, os.O_DIRECT], ids=["buffered", "direct"])
def test_writes_to_a_stalled_server_outlast_a(guestless, server, path, flags, event):
    guest = guestless(server=server)
    file = guest.open("file")
    with stopped(server):
        requests = post_writes(guest, file, flags)
        assert not requests[-1].is_done()
        if event == "pause":
            bases, before = guest.stop(), guest.snapshot()
        elif event == "release":
            guest.release(file)
        else:
            guest.share(MEMORY_START + 4 * MIB)
    wait_for(lambda: path.read_bytes() == REVERSED, "the writes")
    if event == "pause":
        await_sleep(guest.daemon)
        assert guest.snapshot() == before
        guest.resume(bases)
    assert [request.wait() for request in requests] == [(None, WRITTEN)] * 8


def test_writes_under_a_lock_outlast_a_killed_server(guestless, server, path):
    guest = guestless(server=server)
    file = guest.open("file")
    assert guest.locking(file, 1).post().wait().error is None
    assert guest.writing(file, 0, b"before", os.O_DIRECT).post().wait().error is None
    server.freeze()
    requests = post_writes(guest, file, os.O_DIRECT)
    server.kill()
    server.start()
    assert [request.wait() for request in requests] == [(None, WRITTEN)] * 8
    assert path.read_bytes() == REVERSED and not is_unlocked(path)


def test_what_a_rebooted_guest_puts_in_its_memory_never_reaches_a_file(guestless, server, path):
    guest = guestless(server=server)
    file = guest.open("file")
    with stopped(server):
        requests = post_writes(guest, file, os.O_DIRECT)
        guest.stop()
        for request in requests:
            wipe(guest, request)
        guest.reset()
        guest.settle()
        before = guest.snapshot()
    wait_for(lambda: path.read_bytes() == REVERSED, "the writes")
    await_sleep(guest.daemon)
    assert guest.snapshot() == before


def test_the_pages_of_an_acknowledged_write_are_the_guests_again(guestless, server, path):
    guest = guestless(server=server)
    file = guest.open("file")
    with stopped(server):
        for at in range(0, 4 * MIB, MIB):
            request = guest.writing(file, at, REVERSED[at:at + MIB]).post()
            assert request.wait() == (None, WRITTEN)
            wipe(guest, request)
        guest.socket.close()
    assert guest.daemon.process.wait(30) == 0
    assert path.read_bytes() == REVERSED[:4 * MIB] + DATA[4 * MIB:]


def test_a_deferred_write_is_charged_for_all_that_is_copied(guestless, server):
    guest = guestless(server=server)
    file = guest.open("file")
    with stopped(server):
        requests = [guest.lay_out("WRITE", file.node, file.handle, offset, 1, data=bytes(MIB))
                    for offset in range(10)]
        for request in requests:
            request.header.size -= MIB - 1
            request.post()
        guest.settle()
        assert sum(request.is_done() for request in requests) == 5
    assert all(request.wait() == (None, struct.pack("<I4x", 1)) for request in requests)


def test_a_name_is_copied_when_it_is_checked(guestless, server, export):
    guest = guestless(server=server)
    with stopped(server):
        request = guest.send("MKDIR", ROOT, 0o755, "harmless")
        guest.settle()
        guest.poke(request.table[1].address + 8, b"../evil\0")
    assert request.wait().error is None
    assert (export / "harmless").is_dir() and not (export.parent / "evil").exists()


@pytest.mark.parametrize("size, posted, taken", [(PAGE, 1100, 1024), (MIB, 80, 64)])
def test_requests_beyond_the_limits_wait_in_the_ring(guestless, server, size, posted, taken):
    guest = guestless(server=server, queue_size=2048)
    file = guest.open("file")
    first = guest.queues[REQUESTS].posted
    with stopped(server):
        requests = [guest.reading(file, 0, size, os.O_DIRECT).post() for _ in range(posted)]
        await_sleep(guest.daemon, 0.05)
        bases = guest.stop()
        assert bases[REQUESTS] - first == taken
        guest.resume(bases)
    assert all(request.wait() == (None, DATA[:size]) for request in requests)
