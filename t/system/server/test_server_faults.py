"""Disks that are full or fail, and memory that runs out: the program gets the right errno."""
import errno
import itertools
import mmap
import os
import random
import struct

import pytest

import processes
import wire
from mounted import opened
from processes import program, run
from talk import BOTH, ROOT, Talk, errno_of
from trouble import (MIB, WRITE_LOCK, Faulty, await_nothing_left, descriptors, is_unlocked,
                     mount_tmpfs)

DATA = random.Random(0).randbytes(3 * MIB)
ROOM = MIB + 8192
IO_ERROR = 3  # of ninepin-verify


def name_of(error):
    return errno.errorcode[error]


@pytest.fixture
def disk(scratch, export, cleanup):
    return cleanup.enter_context(Faulty(scratch, export))


@pytest.fixture(params=[errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ENOMEM], ids=name_of)
def write_error(request, root, export, cleanup):
    """Writes past ROOM fail with this."""
    if request.param == errno.ENOSPC:
        mount_tmpfs(cleanup, export, ROOM)
    else:
        request.getfixturevalue("disk").fail("write", request.param, past=ROOM)
    return request.param


@pytest.fixture
def source(scratch):
    (scratch / "f").write_bytes(DATA)
    return scratch / "f"


def test_a_failed_write_on_the_wire(write_error, serve, export):
    with Talk(serve()) as client:
        file, written = client.create("f"), 0
        with pytest.raises(OSError) as caught:
            for _ in range(100):
                written += client.write(file, written, DATA[written:written + 300_000]).count
        assert caught.value.errno == write_error
        assert written >= 900_000 and (export / "f").read_bytes()[:written] == DATA[:written]


def test_a_failed_write_through_put(write_error, serve, export, source):
    server = serve()
    result = run(program("ninepin"), "put", server.address, source, status=1)
    assert os.strerror(write_error) in result.stderr and not (export / "f").exists()


def test_a_failed_write_through_verify(write_error, serve):
    result = run(program("ninepin-verify"), "--server", serve().address, "--size=3m", "--bs=64k",
                 "--iodepth=8", "f", status=IO_ERROR)
    assert os.strerror(write_error) in result.stdout + result.stderr


def test_a_failed_write_through_the_mount(write_error, serve, mount):
    path = mount(serve()).path
    with pytest.raises(OSError) as caught:
        (path / "f").write_bytes(DATA)
    assert caught.value.errno == write_error
    (path / "f").unlink()
    result = run(program("ninepin-verify"), "--size=3m", "--bs=64k", path / "g", status=IO_ERROR)
    assert os.strerror(write_error) in result.stdout + result.stderr


@pytest.mark.parametrize("error", [errno.EIO, errno.ENOSPC, errno.EDQUOT], ids=name_of)
def test_a_failed_fsync_is_never_followed_by_a_success(disk, serve, error):
    with Talk(serve()) as client:
        file = client.create("f")
        client.write(file, 0, b"data")
        client.fsync(file)
        disk.fail("fsync", error)
        assert errno_of(client.fsync, file) == error
        disk.mend("fsync")
        assert [errno_of(client.fsync, file, data_only) for data_only in (0, 1)] == [error] * 2
        client.fsync(client.create("g"))


def test_a_failed_close_is_reported_and_frees_the_fid(disk, serve):
    with Talk(serve()) as client:
        file = client.create("f")
        disk.fail("flush", errno.EDQUOT)
        assert errno_of(client.clunk, file) == errno.EDQUOT
        client.walk(ROOT, file, [])


@pytest.mark.parametrize("operation", ["fsync", "flush"])
def test_a_late_failure_through_put(disk, serve, source, operation):
    disk.fail(operation, errno.EDQUOT)
    result = run(program("ninepin"), "put", "--sync", serve().address, source, status=1)
    assert os.strerror(errno.EDQUOT) in result.stderr and not (disk.store / "f").exists()


def test_a_failed_fsync_through_verify(disk, serve):
    disk.fail("fsync", errno.EIO)
    result = run(program("ninepin-verify"), "--server", serve().address, "--size=64k",
                 "--end_fsync", "f", status=IO_ERROR)
    assert os.strerror(errno.EIO) in result.stdout + result.stderr


def test_a_failed_fsync_through_the_mount(disk, serve, mount):
    disk.fail("fsync", errno.EDQUOT)
    with opened(mount(serve()).path / "f", os.O_CREAT | os.O_WRONLY) as fd:
        os.write(fd, b"data")
        assert errno_of(os.fsync, fd) == errno.EDQUOT
        disk.mend("fsync")
        assert errno_of(os.fsync, fd) == errno.EDQUOT


@pytest.fixture
def bad_block(disk):
    (disk.store / "f").write_bytes(DATA)
    disk.fail("read", errno.EIO, past=ROOM)


def test_a_failed_read_does_not_pass_for_the_end_of_the_file(bad_block, serve):
    with Talk(serve()) as client:
        file = client.open("f")
        assert client.read(file, 0, MIB).data == DATA[:MIB]
        assert errno_of(client.read, file, MIB, MIB) == errno.EIO
        assert errno_of(client.read, file, 2 * MIB, 1) == errno.EIO


def test_a_failed_read_through_get(bad_block, serve, scratch):
    result = run(program("ninepin"), "get", serve().address, "f", scratch / "copy", status=1)
    assert os.strerror(errno.EIO) in result.stderr and not (scratch / "copy").exists()


def test_a_failed_read_through_the_mount(bad_block, serve, mount):
    assert errno_of((mount(serve()).path / "f").read_bytes) == errno.EIO


class Doomed(Talk):
    """Tells a closed connection from a wrong reply."""

    def receive(self):
        if not (reply := super().receive()):
            raise ConnectionResetError
        return reply


def converse(server, name, acknowledged):
    """Most kinds of request that allocate."""
    with Doomed(server, wire.DIALECT) as client:
        client.mkdir(ROOT, name, 0o755, wire.NONUNAME)
        directory = client.open(name)
        client.watch(directory, 1)
        file = client.create(f"{name}/f")
        acknowledged += DATA[:client.write(file, 0, DATA[:600_000]).count]
        assert client.read(file, 0, MIB).data == acknowledged
        assert client.lock(file, WRITE_LOCK, 0, 0, 9).status == 0
        client.set_xattr(file, "user.a", b"value")
        assert client.get_xattr(file, "user.a") == b"value"
        client.link(directory, file, "g")
        client.renameat(directory, "g", directory, "h")
        for step in client.run_chain(("Twalk", directory, 99, ["h"]), ("Tlopen", 99, BOTH),
                                     ("Tread", 99, 0, 99_000), uid=os.geteuid()):
            assert getattr(step, "ecode", errno.ENOMEM) == errno.ENOMEM
        assert len(client.entries(directory)) == 4
        client.status(MIB)


@pytest.mark.unsanitized
@pytest.mark.parametrize("failures", [1, 5])
def test_any_allocation_may_fail(serve, scratch, export, cleanup, failures):
    """Each round fails the next allocation of a conversation, until there is none left."""
    (scratch / "plan").write_bytes(bytes(16))
    plan = mmap.mmap(cleanup.enter_context(open(scratch / "plan", "r+b")).fileno(), 16)
    environment = {**processes.preloading(scratch, "t/support/scarcity.so"),
                   "SCARCITY": str(scratch / "plan")}
    refusals = 0
    for successes in itertools.count():
        with processes.Server(scratch, [export], env=environment) as server:
            before, acknowledged = descriptors(server), bytearray()
            plan[:] = struct.pack("qq", successes, failures)
            try:
                converse(server, str(successes), acknowledged)
            except ConnectionError:
                pass
            except OSError as error:
                assert error.errno == errno.ENOMEM
                refusals += 1
            unused = struct.unpack("qq", plan)[1]
            plan[:] = bytes(16)
            await_nothing_left(server, before)
            if acknowledged:
                assert (export / f"{successes}/f").read_bytes() == acknowledged
                assert is_unlocked(export / f"{successes}/f")
        if unused == failures:
            break
    assert refusals > 20
