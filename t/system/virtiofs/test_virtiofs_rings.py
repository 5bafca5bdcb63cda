"""Whatever a guest writes into its rings, the device stops that queue or serves the request."""
import os
import random
import re
import struct
import time

import pytest

from guestless import (HIGH_PRIORITY, INDIRECT, MEMORY_START, NEXT, PAGE, REQUESTS, ROOT, WRITABLE,
                       Descriptor, await_sleep)
from processes import hand_over
from trouble import MIB, await_log, stopped

BROKEN = "queue {} is broken, and stops until the device is reset: {}\n"
LOOPS = "a chain of descriptors loops, or is too long"
BEYOND = "a descriptor's index is beyond its table"
NESTED = "an indirect descriptor is nested or chained"
TABLE_SIZE = "an indirect table has an impossible size"
TABLE_OUTSIDE = "an indirect table is outside the guest's memory"
OUTSIDE = "a buffer is outside the guest's memory"
DATA = random.Random(1).randbytes(MIB)


@pytest.fixture
def guest(guestless, export):
    (export / "file").write_bytes(DATA)
    hand_over(export)
    return guestless()


def assert_broken(guest, reason, queue=REQUESTS):
    """The queue takes no more, the daemon sleeps, and a reset mends it."""
    await_log(guest.daemon, "is broken")
    assert re.findall("queue .*\n", guest.daemon.log())[-1] == BROKEN.format(queue, reason)
    ignored = guest.send("OPENDIR", ROOT, queue=queue)
    os.eventfd_write(guest.queues[queue].kick, 1)
    await_sleep(guest.daemon, 0.05)
    assert not ignored.is_done() and guest.daemon.log().count("is broken") == 1
    guest.share()
    guest.reset()
    guest.mount()
    guest.assert_serves()


def change(part, **fields):
    for name, value in fields.items():
        setattr(part, name, value)


def end_of(guest):
    return MEMORY_START + guest.vmm.memory_size


# A GETATTR's table has two readable entries and two writable ones. None is the ring's descriptor.
DAMAGE = {
    "loop of one": (0, dict(next=0, size=0), LOOPS),
    "loop of empty buffers": (3, dict(flags=WRITABLE | NEXT, next=3, size=0), LOOPS),
    "loop of two": (1, dict(next=0), LOOPS),
    "loop in the ring": (None, dict(flags=NEXT, next=1), LOOPS),
    "next beyond the table": (0, dict(next=4), BEYOND),
    "next beyond the ring": (None, dict(flags=NEXT, next=128), BEYOND),
    "table cut short": (None, dict(size=48), BEYOND),
    "nested table": (1, dict(flags=INDIRECT), NESTED),
    "chained table": (None, dict(flags=INDIRECT | NEXT), NESTED),
    "empty table": (None, dict(size=0), TABLE_SIZE),
    "table of a part of an entry": (None, dict(size=63), TABLE_SIZE),
    "huge table": (None, dict(size=2**32 - 16), TABLE_OUTSIDE),
    "table at 0": (None, dict(address=0), TABLE_OUTSIDE),
    "table that wraps": (None, dict(address=2**64 - 16), TABLE_OUTSIDE),
    "buffer at 0": (0, dict(address=0), OUTSIDE),
    "buffer that starts too low": (3, dict(address=MEMORY_START - 1), OUTSIDE),
    "buffer that wraps": (3, dict(address=2**64 - 8), OUTSIDE),
    "huge buffer": (3, dict(size=2**32 - 1), OUTSIDE),
    "readable after writable": (3, dict(flags=0), "a readable buffer follows a writable one"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_bad_chain_stops_the_queue_and_gets_nothing_written(guest, name):
    index, fields, reason = DAMAGE[name]
    request = guest.lay_out("GETATTR", ROOT)
    assert request.head == 1
    change(request.descriptor if index is None else request.table[index], **fields)
    request.post()
    await_log(guest.daemon, "is broken")
    assert not request.is_done() and not any(request.written())
    assert_broken(guest, reason)


def test_a_buffer_may_end_with_the_memory_and_no_later(guest):
    request = guest.lay_out("GETATTR", ROOT)
    request.table[3].address = end_of(guest) - 104
    request.room[1] = end_of(guest) - 104, 104
    assert request.post().wait().body[16:] == guest.call("GETATTR", ROOT)[16:]
    request = guest.lay_out("GETATTR", ROOT)
    request.table[3].address = end_of(guest) - 103
    request.post()
    assert_broken(guest, OUTSIDE)


@pytest.mark.parametrize("head", [128, 65535])
def test_a_head_beyond_the_ring(guest, head):
    guest.post(head)
    assert_broken(guest, BEYOND)


@pytest.mark.parametrize("jump", [129, 32768, -1])
def test_an_avail_index_that_jumps(guest, jump):
    queue = guest.queues[REQUESTS]
    queue.avail[1] = queue.posted = queue.posted + jump
    os.eventfd_write(queue.kick, 1)
    assert_broken(guest, "the available index has jumped")


def test_a_head_that_is_posted_twice(guest):
    file = guest.open("file")
    assert guest.locking(file, owner=1).post().wait().error is None
    guest.locking(file, 2, "SETLKW").post().post()
    await_log(guest.daemon, "is broken")
    guest.reset()
    assert BROKEN.format(REQUESTS, "a descriptor that is in use was made available again") in \
        guest.daemon.log()
    guest.mount()
    assert guest.locking(guest.open("file"), 3, "SETLKW").post().wait().error is None


def test_a_broken_high_priority_queue_leaves_the_other_running(guest):
    guest.post(128, queue=HIGH_PRIORITY)
    await_log(guest.daemon, "is broken")
    guest.assert_serves()
    assert_broken(guest, BEYOND, HIGH_PRIORITY)


def test_a_guest_cannot_fill_the_log_with_broken_rings(guest):
    start = time.monotonic()
    for _ in range(200):
        guest.post(128)
        guest.settle()
        guest.reset()
    windows = (time.monotonic() - start) // 5 + 1
    assert 10 <= guest.daemon.log().count("is broken") <= 10 * windows
    guest.mount()


def chain_of(guest, request, parts):
    """Gives the request a table of its own with those (address, size, flags)."""
    address = end_of(guest) - MIB
    table = guest.at(address, Descriptor * len(parts))
    for index, (start, size, flags) in enumerate(parts):
        table[index] = Descriptor(start, size, flags | NEXT * (index + 1 < len(parts)), index + 1)
    change(request.descriptor, address=address, size=16 * len(parts))
    return request


def byte_by_byte(request):
    return [(part.address + at, 1, part.flags & WRITABLE)
            for part in request.table for at in range(part.size)]


def test_a_chain_may_be_cut_anywhere_up_to_a_limit(guest):
    file = guest.open("file")
    request = guest.reading(file, 5, 1900)
    assert chain_of(guest, request, byte_by_byte(request)).post().wait().body == DATA[5:1905]
    request = guest.reading(file, 5, 2000)
    chain_of(guest, request, byte_by_byte(request)).post()
    assert_broken(guest, LOOPS)


def test_a_chain_needs_no_indirect_table(guest):
    request = guest.reading(guest.open("file"), 0, 3 * PAGE)
    ring = guest.queues[REQUESTS].descriptors
    for index, part in enumerate(request.table):
        ring[request.head + index] = part
        ring[request.head + index].next += request.head
    assert request.post().wait().body == DATA[:3 * PAGE]


def test_a_misaligned_indirect_table_is_served(guest):
    request = guest.lay_out("LOOKUP", ROOT, "file")
    guest.poke(end_of(guest) - 1001, bytes(request.table))
    request.descriptor.address = end_of(guest) - 1001
    assert request.post().wait().error is None


def test_lengths_that_add_up_to_more_than_32_bits(guest):
    request = guest.reading(guest.open("file"), 0, PAGE)
    parts = [(part.address, part.size, part.flags & WRITABLE) for part in request.table]
    chain_of(guest, request, parts + [(MEMORY_START + 128 * MIB, 64 * MIB, WRITABLE)] * 64)
    assert request.post().wait().body == DATA[:PAGE]


def straddling(guest, request, index):
    """Moves a page of the request so that its middle is at the address that this returns."""
    edge = end_of(guest) - 16 * PAGE
    guest.poke(edge - PAGE // 2, guest.peek(request.table[index].address, PAGE))
    request.table[index].address = edge - PAGE // 2
    return edge


def test_a_buffer_may_cross_regions(guest, export):
    file = guest.open("file")
    writing = guest.writing(file, 0, DATA[-PAGE:], os.O_DIRECT)
    guest.share(edge := straddling(guest, writing, 2))
    assert writing.post().wait().error is None
    assert (export / "file").read_bytes()[:PAGE] == DATA[-PAGE:]
    reading = guest.reading(file, PAGE, PAGE)
    straddling(guest, reading, 3)
    assert reading.post().wait().error is None
    assert guest.peek(edge - PAGE // 2, PAGE) == DATA[PAGE:2 * PAGE]


def test_a_buffer_may_not_cross_a_hole(guest):
    request = guest.reading(guest.open("file"), 0, PAGE)
    edge = straddling(guest, request, 3)
    request.table[3].size = 3 * PAGE
    guest.share(edge, edge + PAGE, holes=[edge])
    request.post()
    assert_broken(guest, OUTSIDE)


def test_a_full_ring_is_served_past_the_wrap_of_its_indices(guestless):
    guest = guestless(queue_size=16)
    guest.stop()
    for queue in guest.queues:
        queue.avail[1] = queue.used[1] = queue.posted = queue.taken = 65500
    guest.resume([65500, 65500])
    guest.settle()
    guest.mount()
    for _ in range(5):
        with stopped(guest.daemon):
            requests = [guest.send("GETATTR", ROOT) for _ in range(16)]
        assert [request.wait().error for request in requests] == [None] * 16
    assert guest.queues[REQUESTS].used[1] == 45


def test_the_guest_is_interrupted_only_when_it_asks(guest):
    queue = guest.queues[REQUESTS]
    guest.settle()
    os.eventfd_write(queue.call, 1)
    os.eventfd_read(queue.call)
    queue.avail[2 + queue.size] = queue.taken + 2  # used_event: after the third reply
    for expected in 0, 0, 1, 0:
        request = guest.send("OPENDIR", ROOT)  # which needs no server
        guest.settle()
        os.eventfd_write(queue.call, 1)
        assert request.is_done() and os.eventfd_read(queue.call) - 1 == expected


def test_kicks_with_nothing_posted_and_a_full_call_descriptor_do_no_harm(guest):
    queue = guest.queues[REQUESTS]
    guest.settle()
    for fd in queue.kick, queue.call:
        os.eventfd_write(fd, 1)
        os.eventfd_read(fd)
        os.eventfd_write(fd, 2**64 - 2)
    await_sleep(guest.daemon, 0.05)
    os.eventfd_read(queue.kick)
    queue.avail[2 + queue.size] = queue.taken
    request = guest.send("OPENDIR", ROOT)
    guest.settle()
    assert request.is_done() and request.wait().error is None


def test_a_reply_that_overwrites_the_rings_harms_only_the_guest(guest):
    request = guest.reading(guest.open("file"), 0, PAGE)
    request.table[3].address = MEMORY_START + MIB  # the request queue's descriptors and rings
    request.post()
    guest.settle()
    await_sleep(guest.daemon, 0.05)
    assert struct.unpack_from("<Ii", request.written()) == (16 + PAGE, 0)
    guest.reset()
    guest.mount()
    guest.assert_serves()
