"""Byte-range locks between owners, between clients and with the host."""
import fcntl
import os
import random
import shutil
import struct

import pytest

import wire
from processes import hand_over, run, tool, wait_for
from talk import BOTH, READ, Talk

SHARED, EXCLUSIVE, UNLOCK = range(3)
GRANTED, BLOCKED = range(2)
WAIT, FLOCK = 1, 0x100


@pytest.fixture
def join(serve, export, cleanup):
    """join() gives a new client, and its fid for the one file."""
    server = serve()
    (export / "f").touch()
    hand_over(export)

    def start(flags=BOTH, version=wire.DIALECT):
        client = cleanup.enter_context(Talk(server, version))
        return client, client.open("f", flags)
    return start


@pytest.fixture
def host_file(join, export):
    with open(export / "f", "r+") as file:
        yield file


def host_lock(file, command, kind, start, length):
    """Through an open file description lock; returns the type that the kernel answers."""
    kind = (fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK)[kind]
    answer = fcntl.fcntl(file, command, struct.pack("hhqqi4x", kind, 0, start, length, 0))
    return struct.unpack_from("h", answer)[0]


def is_free(file, kind=EXCLUSIVE, start=0, length=0):
    return host_lock(file, fcntl.F_OFD_GETLK, kind, start, length) == fcntl.F_UNLCK


def test_the_holder_is_named(join):
    (one, fid), (other, other_fid) = join(), join()
    assert one.lock(fid, EXCLUSIVE, 0, 10, 5, 77, "vm1").status == GRANTED
    assert one.lock(fid, EXCLUSIVE, 0, 15, 5, 77, "vm1").status == GRANTED
    holder = other.getlock(other_fid, UNLOCK, 0, 0, 77, "vm1")
    assert (holder.type, holder.start, holder.length, holder.proc_id, holder.client_id) == (
        EXCLUSIVE, 10, 10, 77, "vm1")
    assert one.getlock(fid, UNLOCK, 0, 0, 77, "vm1").type == UNLOCK
    assert one.lock(fid, SHARED, 0, 19, 1, 78, "vm1").status == BLOCKED
    assert one.lock(fid, SHARED, 0, 20, 1, 78, "vm1").status == GRANTED


def test_the_hosts_locks_count(join, host_file):
    client, fid = join()
    fcntl.lockf(host_file, fcntl.LOCK_SH, 4, 8)
    assert client.lock(fid, EXCLUSIVE, 0, 11, 1, 1).status == BLOCKED
    holder = client.getlock(fid, EXCLUSIVE, 0, 0, 1)
    assert (holder.type, holder.start, holder.length, holder.proc_id) == (SHARED, 8, 4, os.getpid())
    assert client.lock(fid, EXCLUSIVE, 0, 12, 0, 1).status == GRANTED
    assert not is_free(host_file, SHARED, 1 << 40, 1)


def test_random_locking_agrees_with_the_kernel(join, host_file, export, cleanup):
    chance = random.Random(3)
    (export / "model").touch()
    one, other = join(), join()
    owners = [(*client, pid, cleanup.enter_context(open(export / "model", "r+")))
              for client, pid in ((one, 1), (one, 2), (other, 1))]
    observer = cleanup.enter_context(open(export / "model", "r+"))
    for _ in range(1500):
        client, fid, pid, model = chance.choice(owners)
        kind, start, length = chance.randrange(3), chance.randrange(24), chance.randrange(8)
        try:
            host_lock(model, fcntl.F_OFD_SETLK, kind, start, length)
            expected = GRANTED
        except BlockingIOError:
            expected = BLOCKED
        assert client.lock(fid, kind, 0, start, length, pid).status == expected
        probe = chance.randrange(2), chance.randrange(32), 1
        assert is_free(host_file, *probe) == is_free(observer, *probe)
        assert (client.getlock(fid, *probe, pid).type == UNLOCK) == is_free(model, *probe)


def test_locks_go_with_their_fid_and_their_connection(join, host_file):
    client, fid = join()
    second = client.open("f", BOTH)
    client.lock(fid, EXCLUSIVE, 0, 0, 1, 1)
    client.lock(second, EXCLUSIVE, 0, 1, 1, 1)
    client.clunk(fid)
    assert is_free(host_file, SHARED, 0, 1) and not is_free(host_file, SHARED, 1, 1)
    client.close()
    wait_for(lambda: is_free(host_file), "the lock to go")


def test_an_exclusive_lock_through_a_read_only_fid(join):
    (one, fid), (other, other_fid) = join(READ), join(READ)
    assert one.lock(fid, EXCLUSIVE, 0, 0, 0, 1).status == GRANTED
    assert other.lock(other_fid, SHARED, 0, 0, 0, 1).status == BLOCKED
    directories = one.open(""), other.open("")
    assert one.lock(directories[0], EXCLUSIVE, 0, 0, 0, 1).status == GRANTED
    assert other.lock(directories[1], EXCLUSIVE, 0, 0, 0, 1).status == BLOCKED


def test_a_waiting_request_is_granted_or_flushed(join):
    client, fid = join()
    client.lock(fid, EXCLUSIVE, 0, 0, 0, 1)
    client.socket.sendall(wire.encode("Tlock", 5, fid, EXCLUSIVE, WAIT, 0, 0, 2) +
                          wire.encode("Tflush", 6, 5))
    assert client.receive().kind == "Rflush"
    assert client.lock(fid, EXCLUSIVE, WAIT, 0, 0, 2).status == BLOCKED
    client.socket.sendall(wire.encode("Tlock", 5, fid, EXCLUSIVE, WAIT, 0, 0, 3) +
                          wire.encode("Tlock", 6, fid, UNLOCK, 0, 0, 0, 1))
    replies = client.receive(), client.receive()
    assert {r.tag: r.status for r in replies} == {5: GRANTED, 6: GRANTED}
    assert client.getlock(fid, UNLOCK, 0, 0, 9).proc_id == 3


def test_flock_is_the_hosts_flock(join, host_file):
    client, fid = join(READ)
    assert client.lock(fid, EXCLUSIVE, FLOCK).status == GRANTED
    assert is_free(host_file)
    with pytest.raises(BlockingIOError):
        fcntl.flock(host_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    client.lock(fid, UNLOCK, FLOCK)
    fcntl.flock(host_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    assert client.lock(fid, EXCLUSIVE, FLOCK).status == BLOCKED


@pytest.mark.parametrize("access", [READ, BOTH], ids=["read", "both"])
def test_flock_excludes_between_dialect_and_plain_clients(join, access):
    """A plain client sends flock(2) as a lock on the whole file."""
    (ours, fid), (plain, plain_fid) = join(access), join(access, wire.PLAIN)
    sides = [lambda kind: ours.lock(fid, kind, FLOCK).status,
             lambda kind: plain.lock(plain_fid, kind, 0, 0, 0, 1).status]
    for holder, rival in sides, reversed(sides):
        assert (holder(EXCLUSIVE), rival(SHARED), rival(EXCLUSIVE)) == (GRANTED, BLOCKED, BLOCKED)
        assert (holder(SHARED), rival(EXCLUSIVE), rival(SHARED)) == (GRANTED, BLOCKED, GRANTED)
        assert (holder(UNLOCK), rival(EXCLUSIVE), rival(UNLOCK)) == (GRANTED,) * 3


def can_flock(file, operation=fcntl.LOCK_EX):
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    fcntl.flock(file, fcntl.LOCK_UN)
    return True


def test_only_a_plain_lock_on_the_whole_file_is_a_flock(join, host_file):
    (ours, fid), (plain, plain_fid) = join(), join(BOTH, wire.PLAIN)
    assert ours.lock(fid, SHARED, 0, 0, 0, 1).status == GRANTED and can_flock(host_file)
    assert plain.lock(plain_fid, SHARED, 0, 0, 9, 1).status == GRANTED and can_flock(host_file)
    assert plain.lock(plain_fid, SHARED, 0, 0, 0, 1).status == GRANTED and not can_flock(host_file)
    assert plain.lock(plain_fid, UNLOCK, 0, 0, 9, 1).status == GRANTED and can_flock(host_file)


@pytest.mark.parametrize("obstacle", [fcntl.flock, fcntl.lockf])
def test_a_plain_lock_that_cannot_become_exclusive_stays_shared(join, host_file, obstacle):
    client, fid = join(BOTH, wire.PLAIN)
    assert client.lock(fid, SHARED, 0, 0, 0, 1).status == GRANTED
    obstacle(host_file, fcntl.LOCK_SH)
    assert client.lock(fid, EXCLUSIVE, 0, 0, 0, 1).status == BLOCKED
    obstacle(host_file, fcntl.LOCK_UN)
    assert can_flock(host_file, fcntl.LOCK_SH) and not can_flock(host_file)
    assert is_free(host_file, SHARED) and not is_free(host_file)
    client.clunk(fid)
    assert can_flock(host_file) and is_free(host_file)


@pytest.mark.parametrize("version", [wire.PLAIN, wire.DIALECT])
def test_a_read_lock_does_not_keep_the_host_from_running_the_file(join, export, version):
    shutil.copy(tool("sh"), export / "f")
    client, fid = join(READ, version)
    assert client.lock(fid, SHARED, 0, 0, 0, 1).status == GRANTED
    assert run(export / "f", "-c", "echo ran").stdout == "ran\n"


@pytest.mark.parametrize("mode", [0o644, 0], ids=["readable", "unreadable"])
def test_an_owner_of_read_locks_can_go_on_to_write_locks(join, host_file, export, mode):
    """A file that cannot be opened again has its first lock on the fid's own description."""
    client, reading = join(READ)
    (export / "f").chmod(mode)
    assert client.lock(reading, SHARED, 0, 0, 20, 1).status == GRANTED
    (export / "f").chmod(0o644)
    assert client.lock(client.open("f", BOTH), EXCLUSIVE, 0, 10, 20, 1).status == GRANTED
    assert is_free(host_file, SHARED, 0, 10) and not is_free(host_file, EXCLUSIVE, 0, 10)
    assert not is_free(host_file, SHARED, 10, 1)
    assert client.lock(reading, UNLOCK, 0, 0, 0, 1).status == GRANTED
    assert is_free(host_file)


def test_going_on_to_a_write_lock_keeps_the_fids_flock(join, host_file, export):
    client, reading = join(READ)
    writing = client.open("f", BOTH)
    assert client.lock(reading, SHARED, 0, 0, 20, 1).status == GRANTED
    assert client.lock(writing, EXCLUSIVE, FLOCK).status == GRANTED
    (export / "f").chmod(0)
    assert client.lock(writing, EXCLUSIVE, 0, 0, 20, 1).status == GRANTED
    assert not can_flock(host_file, fcntl.LOCK_SH) and not is_free(host_file, SHARED, 0, 20)


def test_a_fid_that_cannot_write_leaves_the_file_runnable_after_an_unlock(join, export):
    shutil.copy(tool("true"), export / "f")
    client, fid = join(flags=3)  # neither for reading nor for writing
    for kind in EXCLUSIVE, UNLOCK:
        assert client.lock(fid, kind).status == GRANTED
    run(export / "f")
