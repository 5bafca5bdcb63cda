"""Tresume: a session's successor ends it, and nothing else, or says that it could not."""
import errno
import fcntl
import os
import pathlib
import re
import select
import signal
import socket
import struct
import time

import pytest

import processes
import wire
from mounted import background
from processes import NOBODY, hand_over, wait_for
from talk import BOTH, READ, ROOT, Talk, as_user, errno_of
from trouble import (READ_LOCK, UNLOCK, WRITE_LOCK, Faulty, await_log, await_nothing_left, clients,
                     descriptors, is_unlocked, mount_tmpfs, stopped)

UNKNOWN, GONE, ENDED = range(3)
BOOT = bytes.fromhex(pathlib.Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", ""))
FIRST_SIGN = 1 << 62
DOUBT = "cannot tell whether its last connection has ended"


class Dialed(processes.Server):
    """A server that is started for one connection, as by ssh. `peer` is the client's end."""

    def start(self):
        self.peer, theirs = socket.socketpair()
        with theirs:
            self.launch([*self.command, "--listen", "stdio"], lambda: True, stdin=theirs,
                        stdout=theirs)

    def stop(self):
        self.peer.close()
        if self.process:
            self.process.send_signal(signal.SIGCONT)
            self.process.wait(30)
        super().stop()


@pytest.fixture(autouse=True)
def file(export):
    (export / "f").write_text("...")
    hand_over(export)
    return export / "f"


@pytest.fixture
def dial(scratch, export, cleanup):
    return lambda **options: cleanup.enter_context(Dialed(scratch, [export], **options))


@pytest.fixture
def join(cleanup):
    return lambda server: cleanup.enter_context(
        Talk(getattr(server, "peer", server), wire.DIALECT_2))


def begin(client):
    """Starts a session that holds a lock on the file. Returns the Rresume and the file's fid."""
    session = client.resume(ROOT, wire.FEATURES)
    fid = client.open("f", BOTH)
    assert client.lock(fid, WRITE_LOCK, 0, 0, 0, 1).status == 0
    return session, fid


def succeed(client, session):
    return client.resume(ROOT, wire.FEATURES, session.secret, session.boot_id).predecessor


def is_answered(client, seconds):
    return bool(select.select([client.socket], [], [], seconds)[0])


def test_a_first_session(serve, join):
    server = serve("--trace")
    before = time.time_ns()
    one, other = (join(server).resume(ROOT, wire.ACCESS | 1 << 40) for _ in range(2))
    assert (one.predecessor, one.features, one.boot_id) == (UNKNOWN, wire.ACCESS, BOOT)
    assert before <= one.time <= other.time <= time.time_ns()
    assert one.secret != other.secret
    assert DOUBT not in server.log() and one.secret.hex() not in server.log()


def test_a_connection_resumes_once_and_only_under_dialect_2(serve, join):
    server = serve()
    for version in wire.PLAIN, wire.DIALECT:
        with Talk(server, version) as client:
            assert errno_of(client.resume, ROOT, wire.FEATURES) == errno.EOPNOTSUPP
    client = join(server)
    assert client.run_chain(("Tresume", ROOT))[0].ecode == errno.EOPNOTSUPP
    assert errno_of(client.resume, 99) == errno.EBADF
    assert errno_of(client.resume, client.find("f")) == errno.ENOTDIR
    session = client.resume(ROOT)
    assert errno_of(succeed, client, session) == errno.EBUSY
    assert client.stat("f").size == 3


def test_a_predecessor_in_the_same_server_is_ended_from_another_address(serve, join, scratch, file):
    server = serve("--listen", f"unix:{scratch}/other", listen="tcp")
    before = descriptors(server)
    old, new = join(server), join(processes.connect(f"unix:{scratch}/other"))
    session, _ = begin(old)
    assert succeed(new, session) == ENDED
    assert is_unlocked(file) and old.receive() is None
    new.close()
    await_nothing_left(server, before)


def test_the_reply_waits_for_a_write_that_has_started(serve, join, scratch, export, cleanup):
    disk = cleanup.enter_context(Faulty(scratch, export / "disk"))
    server = serve()
    old, new = join(server), join(server)
    session, fid = old.resume(ROOT), old.create("disk/f")
    with stopped(disk):
        old.send("Twrite", 1, fid, 0, b"old")
        wait_for(lambda: clients(server)[0]["in_flight"], "the write to start")
        new.send("Tresume", 1, ROOT, 0, session.secret, session.boot_id)
        assert old.receive() is None and not is_answered(new, 0.3)
    assert new.receive().predecessor == ENDED
    assert (disk.store / "f").read_text() == "old"


@pytest.mark.parametrize("prefix", [(), as_user(NOBODY)], ids=["privileged", "unprivileged"])
def test_a_stopped_server_of_one_client_is_killed_with_its_queued_write(root, dial, join, file,
                                                                        prefix):
    first = dial(prefix=prefix)
    old, new = join(first), join(dial(prefix=prefix))
    session, fid = begin(old)
    with stopped(first):
        old.send("Twrite", 1, fid, 0, b"old")
        assert succeed(new, session) == ENDED
        assert first.process.poll() == -signal.SIGKILL and is_unlocked(file)
        new.write(new.open("f", BOTH), 0, b"new")
    first.kill()
    assert old.receive() is None and file.read_text() == "new"


def test_a_predecessor_that_has_left_is_gone(serve, join):
    server = serve()
    before, old = descriptors(server), join(server)
    session, _ = begin(old)
    old.close()
    await_nothing_left(server, before)
    assert succeed(join(server), session) == GONE


def test_a_predecessor_whose_server_was_killed_is_gone(serve, join):
    server = serve()
    session, _ = begin(join(server))
    server.kill()
    server.start()
    assert succeed(join(server), session) == GONE


def test_a_server_with_other_clients_is_waited_for(serve, dial, join, file):
    old, new = join(serve()), join(dial())
    session, _ = begin(old)
    new.send("Tresume", 1, ROOT, 0, session.secret, session.boot_id)
    assert not is_answered(new, 0.3) and not is_unlocked(file)
    old.close()
    assert new.receive().predecessor == GONE and is_unlocked(file)


def test_a_predecessor_that_may_not_be_killed_is_unknown(serve, dial, join, file):
    """Only a server that was itself started for one connection kills another."""
    old, second = join(dial()), serve()
    session, fid = begin(old)
    assert succeed(join(second), session) == UNKNOWN
    await_log(second, DOUBT)
    assert not is_unlocked(file) and old.read(fid, 0, 9).data == b"..."


def test_a_successor_that_stops_waiting_leaves_nothing(serve, join):
    session, _ = begin(join(serve()))
    second = serve()
    before, new = descriptors(second), join(second)
    new.send("Tresume", 1, ROOT, 0, session.secret, session.boot_id)
    assert not is_answered(new, 0.1)
    new.send("Tflush", 2, 1)
    while new.receive().kind != "Rflush":
        pass
    new.close()
    await_nothing_left(second, before)


def test_a_directory_that_the_server_may_not_read_leaves_it_unknown(root, serve, join, export):
    export.chmod(0o311)
    first = serve(prefix=as_user(NOBODY))
    session, _ = begin(join(first))
    export.chmod(0o755)
    assert succeed(join(serve(prefix=as_user(NOBODY))), session) == UNKNOWN


@pytest.mark.parametrize("shared, verdict", [(False, GONE), (True, UNKNOWN)])
def test_a_session_under_another_kernel(root, serve, join, scratch, export, cleanup, shared,
                                        verdict):
    if shared:
        cleanup.enter_context(Faulty(scratch, export))
    else:
        mount_tmpfs(cleanup, export, "1m")
    assert join(serve()).resume(ROOT, 0, b"\1" * 16, b"\1" * 16).predecessor == verdict


@pytest.mark.parametrize("wrong_byte", [0, 8, 15])
@pytest.mark.parametrize("place", ["same server", "another process"])
def test_a_wrong_secret_ends_nothing(serve, dial, join, file, place, wrong_byte):
    first = serve() if place == "same server" else dial()
    old, new = join(first), join(first if place == "same server" else dial())
    session, fid = begin(old)
    secret = bytearray(session.secret)
    secret[wrong_byte] ^= 0x10
    assert new.resume(ROOT, 0, bytes(secret), BOOT).predecessor == GONE
    assert not is_unlocked(file) and old.read(fid, 0, 9).data == b"..."


def test_zeros_do_not_name_the_connections_that_have_no_secret(serve, join):
    server = serve()
    bystander = join(server)
    assert join(server).resume(ROOT, 0, bytes(16), BOOT).predecessor == UNKNOWN
    assert bystander.stat("f").size == 3


def test_the_lock_that_every_user_can_see_does_not_give_the_secret_away(dial, join, export, file):
    first = dial()
    old = join(first)
    _, fid = begin(old)
    (sign,) = re.findall(rf"READ .*:{export.stat().st_ino} (\d{{19}}) ", "".join(
        path.read_text() for path in pathlib.Path(f"/proc/{first.pid}/fdinfo").iterdir()))
    guess = struct.pack("<Q", int(sign) - FIRST_SIGN) + b"\1" * 8
    assert join(dial()).resume(ROOT, 0, guess, BOOT).predecessor == GONE
    assert not is_unlocked(file) and old.read(fid, 0, 9).data == b"..."


def test_a_process_that_a_lock_only_names_is_not_killed(dial, join, export, cleanup):
    """The key and hash are SipHash's first test vector. Other releases look at the same byte."""
    secret, byte = bytes(range(16)), FIRST_SIGN + 0x726fdb47dd0e0e31 % (1 << 61)
    bystander = cleanup.enter_context(background("sleep", "600"))
    directory = os.open(export, os.O_RDONLY)
    cleanup.callback(os.close, directory)
    fcntl.fcntl(directory, fcntl.F_OFD_SETLK,
                struct.pack("hhqqi4x", fcntl.F_RDLCK, 0, byte, bystander.pid + 1, 0))
    assert join(dial()).resume(ROOT, 0, secret, BOOT).predecessor == UNKNOWN
    assert bystander.poll() is None


def test_clients_can_neither_see_nor_take_the_locks_of_sessions(serve, join):
    client = join(serve())
    client.resume(ROOT)
    directory = client.open("", READ)
    assert client.getlock(directory, WRITE_LOCK, 0, 0, 1).type == UNLOCK
    assert errno_of(client.getlock, directory, WRITE_LOCK, FIRST_SIGN, 0, 1) == errno.EINVAL
    assert errno_of(client.lock, directory, READ_LOCK, 0, FIRST_SIGN, 1, 1) == errno.EINVAL
    assert client.lock(directory, READ_LOCK, 0, 0, 0, 1).status == 0
    assert client.getlock(directory, WRITE_LOCK, 0, 0, 2).length == FIRST_SIGN
