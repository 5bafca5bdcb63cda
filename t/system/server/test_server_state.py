"""Version 1 of the saved state, which every later release must take. The test is the monitor and
the old server, and gives a successor the two samples in t/data.

They are from `ninepind --listen 127.0.0.1:0 a=.`, whose one client had every feature, the fids
below, a lock, an unreported change, a chain that waited at a barrier, and half a Tread."""
import contextlib
import ctypes
import fcntl
import json
import os
import random
import socket
import struct
import subprocess

import pytest

import wire
from processes import SANDBOX_FLAGS, SOURCE, hand_over, program
from talk import ROOT, Talk
from trouble import MIB, UNLOCK, WRITE_LOCK, is_unlocked

FILE, ATTRIBUTE = 1, 3  # and fid 2 watches the directory
CHAIN_TAG, READ_TAG, SENT_OF_READ = 5, 6, 9
IN_CREATE = 0x100
INHERITANCE = (SOURCE / "t/data/inheritance-v1.dat").read_bytes()
SESSIONS = (SOURCE / "t/data/sessions-v1.dat").read_bytes()
HEADER = struct.Struct("<IIQ")


def send_state(peer, sample, fds):
    peer.sendall(sample[:HEADER.size])
    socket.send_fds(peer, [b"\0"], fds)
    peer.sendall(sample[HEADER.size:])


def skip_state(peer):
    _, count, size = HEADER.unpack(peer.recv(HEADER.size, socket.MSG_WAITALL))
    assert count <= 253 and peer.recv(1) and len(peer.recv(size, socket.MSG_WAITALL)) == size


def with_record(sample, change):
    version, count, _ = HEADER.unpack_from(sample)
    record = change(sample[HEADER.size:])
    return HEADER.pack(version, count, len(record)) + record


def open_descriptors(export, stack, connection):
    """As the old server had them, in the order of the sample's table."""
    def opened(name, flags):
        fd = os.open(export / name, flags)
        stack.callback(os.close, fd)
        return fd

    libc = ctypes.CDLL(None)
    inotify = libc.inotify_init1(os.O_NONBLOCK)
    stack.callback(os.close, inotify)
    assert libc.inotify_add_watch(inotify, bytes(export / "d"), IN_CREATE) == 1
    owner = opened("f", os.O_RDWR)
    fcntl.fcntl(owner, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 1, 2, 0))
    return [connection.fileno(), opened(".", os.O_RDONLY), opened("f", os.O_PATH),
            opened("d", os.O_PATH), opened("f", os.O_RDWR), owner, inotify]


class Successor(contextlib.ExitStack):
    """It has been offered the sessions, and `answer` is what it has said of them."""

    def __init__(self, export, sessions):
        super().__init__()
        self.channel, theirs = socket.socketpair()
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.address = "%s:%d" % listener.getsockname()
        self.client, connection = socket.socketpair()
        link, their_link = socket.socketpair()
        with theirs, connection, link, their_link, contextlib.ExitStack() as stack:
            self.process = self.enter_context(subprocess.Popen(
                [program("ninepind"), *SANDBOX_FLAGS, "--listen", "127.0.0.1:0", "a=."], cwd=export,
                env={**os.environ, "NINEPIND_MONITOR": str(theirs.fileno())},
                pass_fds=[theirs.fileno()], stderr=subprocess.PIPE, text=True))
            theirs.close()
            self.enter_context(self.channel).settimeout(30)
            self.enter_context(self.client)
            root = os.open(export, os.O_PATH)
            stack.callback(os.close, root)
            assert self.channel.recv(1) == b"h"
            self.channel.send(b"U")
            send_state(self.channel, INHERITANCE, [root, listener.fileno(), root])
            assert self.channel.recv(1) == b"d"
            self.channel.setblocking(True)
            skip_state(self.channel)
            assert self.channel.recv(1) == b"r"
            socket.send_fds(self.channel, [b"R"], [their_link.fileno()])
            send_state(link, sessions, open_descriptors(export, stack, connection))
            self.answer = self.channel.recv(1)

    def abort(self):
        self.channel.send(b"A")
        log = self.process.communicate(timeout=30)[1]
        assert self.process.returncode == 1, log
        return log


@pytest.fixture(autouse=True)
def files(export):
    (export / "f").write_text("data1")
    (export / "d").mkdir()
    hand_over(export)


# A number under field 30 and bytes under field 100, neither of which any release has.
@pytest.mark.parametrize("extra", [b"", bytes([60, 0x81, 1, 201, 2, 0, 0, 0, 1, 2])],
                         ids=["as it is", "with unknown fields"])
def test_the_sample_is_served(export, extra):
    with Successor(export, with_record(SESSIONS, lambda record: extra + record)) as successor:
        assert successor.answer == b"t"
        successor.channel.send(b"C")
        assert successor.channel.recv(1) == b"s"
        client = successor.enter_context(wire.Client(successor.client, None))
        client.socket.sendall(wire.encode("Tread", READ_TAG, FILE, 0, 4)[SENT_OF_READ:])
        reply = client.receive()
        assert (reply.tag, reply.data) == (READ_TAG, b"data")
        changes = wire.records(wire.EVENT, client.changes(8192).data)
        assert [(change.cookie, change.name) for change in changes if change.name] == [(42, "new")]
        reply = client.receive()
        assert (reply.tag, [step.kind for step in wire.steps(reply.data)]) == (
            CHAIN_TAG, ["Rappend", "Rbarrier", "Rappend"])
        assert client.read(FILE, 0, 9).data == b"data12"
        assert client.read(ATTRIBUTE, 0, 9).data == b"blue"
        assert client.walk(ROOT, 9, ["d", ".."]).qids[1][2] == export.stat().st_ino
        with Talk(successor, wire.DIALECT) as other:
            held = other.getlock(other.open("f"), WRITE_LOCK, 0, 0, 1)
            assert (held.start, held.length) == (1, 2)
            found = json.loads(other.status(MIB).data)["clients"]
            assert sorted((each["id"], each["fids"]) for each in found) == [(1, 5), (2, 2)]
        assert not is_unlocked(export / "f")
        client.lock(FILE, UNLOCK, 0, 0, 0, 7, "guest")
        assert is_unlocked(export / "f")


def test_a_later_version_is_refused(export):
    with Successor(export, b"\2" + SESSIONS[1:]) as successor:
        assert successor.answer == b"f" and "from a newer release" in successor.abort()


def test_a_damaged_state_is_refused_or_let_go_without_a_crash(export):
    def damage(record):
        at = chance.randrange(len(record))
        wrong = chance.choice([0, 1, 2, 255, record[at] ^ 1])
        return record[:at] + bytes([wrong]) + record[at + 1:]

    chance, answers = random.Random(1), []
    for _ in range(60):
        with Successor(export, with_record(SESSIONS, damage)) as successor:
            answers.append(successor.answer)
            successor.abort()
        assert (export / "f").read_text() == "data1"
    assert set(answers) == {b"t", b"f"}
