"""The vhost-user protocol: what the back end answers, and how it ends when it cannot follow."""
import os
import socket
import struct

import pytest

from guestless import GET_FEATURES, MEMORY_START, PAGE, REQUESTS, ROOT, await_sleep
from trouble import MIB, await_log, descriptors

SET_FEATURES, SET_OWNER, SET_MEM_TABLE, SET_VRING_NUM, SET_VRING_ADDR = 2, 3, 5, 8, 9
GET_VRING_BASE, SET_VRING_KICK, SET_VRING_CALL, GET_PROTOCOL_FEATURES = 11, 12, 13, 15
SET_PROTOCOL_FEATURES, GET_QUEUE_NUM, SET_VRING_ENABLE, GET_CONFIG = 16, 17, 18, 24
NEED_REPLY, REPLY_ACK = 8, 1 << 3
ONE_QUEUE = "there is only one request queue; set num-request-queues=1"
MISMATCH = "its regions and descriptors do not match"
IMPOSSIBLE = "a region is impossible, or larger than its file"


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def state(queue, value):
    return struct.pack("<II", queue, value)


def table(start=MEMORY_START, size=MIB, own_address=1 << 40, offset=0, count=1):
    return numbers(count, start, size, own_address, offset)


def assert_fails(guest, line):
    assert guest.daemon.process.wait(30) == 1
    assert line + "\n" in guest.daemon.log()
    guest.daemon.kill()


def test_without_a_tag_it_offers_no_configuration_space(guestless):
    assert guestless(boot=False).ask(GET_PROTOCOL_FEATURES) == numbers(1 << 0 | 1 << 3 | 1 << 5)


def test_what_it_offers(guestless):
    guest = guestless("--tag", "x" * 36, boot=False)
    assert guest.ask(GET_FEATURES) == numbers(1 << 28 | 1 << 29 | 1 << 30 | 1 << 32)
    assert guest.ask(GET_PROTOCOL_FEATURES) == numbers(1 << 0 | 1 << 3 | 1 << 5 | 1 << 9)
    assert guest.ask(GET_QUEUE_NUM) == numbers(2)
    config = b"x" * 36 + struct.pack("<I", 1)
    for offset, size in (0, 40), (36, 4), (30, 256), (2**32 - 1, 8):
        head = struct.pack("<III", offset, size, 0)
        assert guest.ask(GET_CONFIG, head + b"?" * size) == \
            head + config[offset:offset + size].ljust(size, b"\0")
    guest.message(SET_PROTOCOL_FEATURES, numbers(REPLY_ACK))
    assert guest.ask(SET_OWNER, flags=1 | NEED_REPLY) == numbers(0)


# The request, its body, how many descriptors of the memory go with it, and the fault.
BAD_MESSAGES = {
    "type 0": (0, b"", 0, "it is not supported"),
    "huge type": (2**32 - 1, b"", 0, "it is not supported"),
    "no body": (SET_FEATURES, b"", 0, "it is too short"),
    "short addresses": (SET_VRING_ADDR, bytes(39), 0, "it is too short"),
    "packed rings": (SET_FEATURES, numbers(1 << 34), 0, "packed rings are not supported"),
    "third queue": (SET_VRING_NUM, state(2, 128), 0, ONE_QUEUE),
    "huge queue": (GET_VRING_BASE, state(2**32 - 1, 0), 0, ONE_QUEUE),
    "third queue's call": (SET_VRING_CALL, numbers(2), 1, ONE_QUEUE),
    "no kick": (SET_VRING_KICK, numbers(1 | 256), 0,
                "it has no descriptor, and rings are not polled"),
    "no call": (SET_VRING_CALL, numbers(1), 0, "it has no descriptor"),
    "config's size lies": (GET_CONFIG, struct.pack("<III", 0, 4096, 0), 0, "its sizes disagree"),
    "region without a file": (SET_MEM_TABLE, table(), 0, MISMATCH),
    "too few regions": (SET_MEM_TABLE, table(count=2), 2, MISMATCH),
    "huge count": (SET_MEM_TABLE, table(count=2**32 - 1), 1, MISMATCH),
    "empty region": (SET_MEM_TABLE, table(size=0), 1, IMPOSSIBLE),
    "region beyond its file": (SET_MEM_TABLE, table(offset=1 << 36), 1, IMPOSSIBLE),
    "offset that wraps": (SET_MEM_TABLE, table(offset=2**64 - PAGE), 1, IMPOSSIBLE),
    "region that wraps": (SET_MEM_TABLE, table(start=2**64 - PAGE), 1, IMPOSSIBLE),
}


@pytest.mark.parametrize("name", BAD_MESSAGES)
def test_a_bad_message_ends_the_daemon_with_its_fault(guestless, name):
    request, body, files, fault = BAD_MESSAGES[name]
    guest = guestless()
    guest.message(request, body, [guest.vmm.memory_fd] * files)
    assert_fails(guest, f"cannot follow the front end's message of type {request}: {fault}")


def test_an_unknown_version(guestless):
    guest = guestless(boot=False)
    guest.message(GET_FEATURES, flags=2)
    assert_fails(guest, "message of type 1: it is of an unknown version")


@pytest.mark.parametrize("size, files", [(2**32 - 1, 0), (0, 9)], ids=["bytes", "descriptors"])
def test_a_message_with_too_many(guestless, size, files):
    guest = guestless(boot=False)
    guest.message(SET_OWNER, size=size, fds=[guest.vmm.memory_fd] * files)
    assert_fails(guest, "cannot talk to the front end: Message too long")


def test_a_front_end_that_reads_no_reply(guestless):
    guest = guestless(boot=False)
    with pytest.raises((BrokenPipeError, ConnectionResetError)):
        while True:
            guest.message(GET_FEATURES)
    assert_fails(guest, "cannot talk to the front end: No buffer space available")


def test_half_a_message_holds_nothing_up(guestless):
    guest = guestless()
    for byte in struct.pack("<III", GET_QUEUE_NUM, 1, 0):
        guest.assert_serves()
        guest.socket.send(bytes([byte]))
    assert guest.socket.recv(20, socket.MSG_WAITALL)[12:] == numbers(2)
    guest.message(SET_FEATURES, b"half", size=8)
    await_sleep(guest.daemon, 0.05)
    guest.socket.shutdown(socket.SHUT_WR)
    assert guest.daemon.process.wait(30) == 0


def test_descriptors_and_mappings_are_not_hoarded(guestless):
    def holdings():
        guest.settle()
        with open(f"/proc/{guest.daemon.pid}/maps") as maps:
            return descriptors(guest.daemon), maps.read().count("memfd:guest")

    guest = guestless()
    before = holdings()
    for _ in range(20):
        guest.message(SET_OWNER, fds=[guest.vmm.memory_fd] * 8)
        guest.share(*(MEMORY_START + step * 8 * MIB for step in range(1, 8)))
        guest.resume(guest.stop())
    guest.share()
    assert holdings() == before
    guest.assert_serves()


def addresses(guest, shift):
    """SET_VRING_ADDR for the request queue, with its used ring that much further on."""
    start = guest.vmm.memory + MIB
    return state(REQUESTS, 0) + numbers(start, (start + PAGE + shift) % 2**64, start + 2048, 0)


BAD_SIZE = "its size is not a power of two up to 32768"
BAD_PLACE = "its rings are misaligned, or outside the guest's memory"


@pytest.mark.parametrize("size, shift, fault", [
    (0, 0, BAD_SIZE), (100, 0, BAD_SIZE), (65536, 0, BAD_SIZE),
    (128, 2, BAD_PLACE), (128, -2 * MIB, BAD_PLACE), (128, "to the end", BAD_PLACE)])
def test_a_ring_that_cannot_be_is_not_started(guestless, size, shift, fault):
    guest = guestless()
    if shift == "to the end":  # where all fits but avail_event
        shift = guest.vmm.memory_size - MIB - PAGE - (4 + 8 * size)
    guest.message(SET_VRING_NUM, state(REQUESTS, size))
    guest.message(SET_VRING_ADDR, addresses(guest, shift))
    guest.message(SET_VRING_KICK, numbers(REQUESTS), [guest.queues[REQUESTS].kick])
    await_log(guest.daemon, f"queue 1 is broken, and stops until the device is reset: {fault}\n")
    guest.reset()
    guest.mount()
    guest.assert_serves()


def test_memory_that_is_not_shared_is_explained(guestless):
    guest = guestless(boot=False)
    guest.control("negotiate")
    guest.resume([0, 0])
    assert "the guest's memory is not shared; give QEMU a memory backend with share=on\n" in \
        guest.daemon.log()
    guest.boot().mount()


def test_a_kick_that_is_no_eventfd_does_not_make_it_spin(guestless):
    guest = guestless()
    guest.message(SET_VRING_KICK, numbers(REQUESTS), [guest.vmm.memory_fd])
    await_log(guest.daemon, "its kick descriptor cannot be polled\n")
    reader, writer = os.pipe()
    os.close(writer)
    guest.message(SET_VRING_KICK, numbers(REQUESTS), [reader])
    os.close(reader)
    guest.settle()
    await_sleep(guest.daemon, 0.05)
    guest.resume(guest.stop())
    guest.assert_serves()


def test_a_disabled_ring_waits(guestless):
    guest = guestless()
    guest.message(SET_VRING_ENABLE, state(REQUESTS, 0))
    guest.settle()
    request = guest.send("OPENDIR", ROOT)
    guest.settle()
    assert not request.is_done()
    guest.message(SET_VRING_ENABLE, state(REQUESTS, 1))
    assert request.wait().error is None
