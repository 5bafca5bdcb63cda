"""Clients that want too much, or take their time, and the limits that stop them."""
import contextlib
import errno
import os
import pathlib
import threading
import time

import pytest

import processes
import wire
from processes import hand_over, wait_for
from talk import BOTH, ROOT, Talk, errno_of
from trouble import (MIB, ONE_CPU, READ_LOCK, UNLOCK, WRITE_LOCK, await_log, await_nothing_left,
                     chain_of, clients, descriptors, figure, mount_tmpfs, pipeline, receive_all,
                     send_all, stopped)

NEW = 999
BLOCK = 1


def test_max_connections(serve):
    server = serve("--max-connections", "2")
    with Talk(server) as first, Talk(server) as second:
        with processes.connect(server.address) as third:
            assert third.recv(1) == b""
        await_log(server, "--max-connections")
        first.close()
        second.getattr(ROOT)

        def admitted():
            with contextlib.suppress(ConnectionError):
                with wire.Client(processes.connect(server.address)) as client:
                    return client.agreed
        wait_for(admitted, "the vacancy to be given away")


def test_max_fids(serve):
    server = serve("--max-fids", "3")
    with Talk(server) as client, Talk(server) as other:
        fids = [client.find(), client.find()]
        assert errno_of(client.find) == errno.EMFILE
        assert errno_of(client.xattrwalk, ROOT, NEW, "") == errno.EMFILE
        assert errno_of(client.attach, NEW, wire.NOFID, "", "", os.geteuid()) == errno.EMFILE
        assert "--max-fids" in server.log()
        other.find()
        client.clunk(fids[0])
        client.find()


def test_max_open_files(serve, export):
    server = serve("--max-open-files", "3")
    with Talk(server) as client, Talk(server) as other:
        fids = [client.find() for _ in range(9)]
        replies = pipeline(client, [("Tlcreate", fid, str(fid), BOTH, 0o644) for fid in fids])
        assert [getattr(reply, "ecode", 0) for reply in replies] == [0] * 3 + [errno.EMFILE] * 6
        assert len(os.listdir(export)) == 3 and "--max-open-files" in server.log()
        other.open("")
        client.clunk(fids[0])
        client.open("")


def test_max_locks(serve):
    server = serve("--max-locks", "3")
    with Talk(server) as client:
        file = client.create("f")
        for start in 0, 10, 20:
            assert client.lock(file, WRITE_LOCK, 0, start, 5).status == 0
        assert errno_of(client.lock, file, WRITE_LOCK, 0, 30, 5) == errno.ENOLCK
        assert errno_of(client.lock, file, UNLOCK, 0, 11, 1) == errno.ENOLCK
        assert "--max-locks" in server.log()
        assert client.lock(file, UNLOCK, 0, 10, 5).status == 0
        assert client.lock(file, WRITE_LOCK, 0, 30, 5).status == 0


def test_lock_owners_are_bounded_too(serve):
    with Talk(serve("--max-open-files", "8")) as client:
        file = client.create("f")
        requests = [("Tlock", file, READ_LOCK, 0, 0, 0, pid) for pid in range(20)]
        replies = pipeline(client, requests, depth=1)
        assert [getattr(reply, "ecode", 0) for reply in replies] == [0] * 5 + [errno.ENOLCK] * 15


def test_max_xattr_and_max_memory(serve, export):
    (export / "f").touch()
    os.setxattr(export / "f", "user.big", bytes(1025))
    hand_over(export)
    server = serve("--max-xattr", "1K", "--max-memory", "2K")
    with Talk(server) as client:
        assert errno_of(client.xattrcreate, client.find("f"), "user.a", 1025) == errno.E2BIG
        assert errno_of(client.get_xattr, client.find("f"), "user.big") == errno.E2BIG
        fids = [client.find("f") for _ in range(3)]
        client.xattrcreate(fids[0], "user.a", 1024)
        client.xattrcreate(fids[1], "user.b", 1024)
        assert errno_of(client.xattrcreate, fids[2], "user.c", 1) == errno.ENOMEM
        assert "--max-xattr" in server.log() and "--max-memory" in server.log()
        client.write(fids[0], 0, bytes(1024))
        client.clunk(fids[0])
        client.xattrcreate(fids[2], "user.c", 1)
        assert client.write(client.create("g"), 0, bytes(MIB)).count == MIB


def test_requests_past_max_requests_wait_their_turn(serve):
    server = serve("--max-requests", "4")
    with Talk(server) as client, Talk(server) as holder:
        held = holder.create("f")
        holder.lock(held, WRITE_LOCK)
        send_all(client, [("Tlock", client.open("f", BOTH), WRITE_LOCK, BLOCK)] * 40)
        await_log(server, "--max-requests")
        assert clients(server)[0]["in_flight"] <= 4
        holder.clunk(held)
        assert {reply.kind for reply in receive_all(client, 40)} == {"Rlock"}


def test_a_flood_does_not_keep_another_client_from_its_turn(serve):
    server = serve("--trace", prefix=ONE_CPU)
    with Talk(server) as flooder, Talk(server) as other:
        with stopped(server):
            send_all(flooder, [("Tgetattr", ROOT)] * 4000)
            other.send("Tstatfs", 1, ROOT)
        assert other.receive().kind == "Rstatfs"
        receive_all(flooder, 4000)
    earlier, later = server.log().split("Tstatfs")
    assert earlier.count("Tgetattr") < 400 and later.count("Tgetattr") > 3600


def test_a_message_may_come_a_byte_at_a_time(serve, export):
    server = serve("--payload", "separate", prefix=ONE_CPU)
    with Talk(server) as dripper, Talk(server) as other:
        for byte in wire.encode("Twrite", 1, dripper.create("f"), 0, b"drop by drop"):
            assert other.stat("f").size == 0
            dripper.socket.send(bytes([byte]))
        assert dripper.receive().count == 12
    assert (export / "f").read_text() == "drop by drop"


def test_the_handshake_has_a_deadline(serve):
    server = serve("--handshake-timeout", "3")
    with Talk(server) as attached, processes.connect(server.address) as silent, \
            processes.connect(server.address) as dripper, \
            wire.Client(processes.connect(server.address)) as idler:
        with pytest.raises(ConnectionError):
            for byte in wire.encode("Tversion", wire.NOTAG, 8192, "x" * 600):
                dripper.send(bytes([byte]))
                time.sleep(0.1)
        assert silent.recv(1) == b"" and idler.receive() is None
        assert server.log().count("--handshake-timeout") == 3
        attached.getattr(ROOT)


def cpu_seconds(server):
    fields = pathlib.Path(f"/proc/{server.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def test_out_of_descriptors_it_neither_spins_nor_exits(serve, export, cleanup):
    (export / "f").write_text("data")
    # The server is told of more than there are, so that it is the kernel that refuses.
    server = serve("--max-total-descriptors", "1000", prefix=[*ONE_CPU, "prlimit", "--nofile=64"])
    before = descriptors(server)
    with Talk(server) as client:
        file = client.open("f")
        crowd = [cleanup.enter_context(processes.connect(server.address)) for _ in range(64)]
        await_log(server, "cannot accept for now")
        used = cpu_seconds(server)
        time.sleep(1)
        assert cpu_seconds(server) - used < 0.2
        assert errno_of(client.open, "f") == errno.EMFILE
        assert client.read(file, 0, 9).data == b"data"
        for peer in crowd[:-1]:
            peer.close()
        with Talk(crowd[-1]) as last:
            assert last.read(last.open("f"), 0, 9).data == b"data"
    await_nothing_left(server, before)


def await_standstill(server):
    """Until the server has done, for a while, nothing more for its first client."""
    def progress():
        first = clients(server)[0]
        return first["in_flight"], first["counters"]["requests"], first["counters"]["bytes_read"]

    seen = []
    wait_for(lambda: seen.append(progress()) or seen[-20:] == seen[-1:] * 20, "a standstill", 120)


def growth_under(server, client, requests, together):
    """Leaves the replies unread while another client works, and then reads them."""
    def send():
        for tag in range(0, len(requests), together):
            send_all(client, requests[tag:tag + together], tag)

    before = figure(server, "VmRSS")
    sender = threading.Thread(target=send)
    sender.start()
    try:
        await_standstill(server)
        with Talk(server) as other:
            assert len(other.read(other.open("big"), 0, MIB).data) == MIB
        assert sum(len(wire.read_frame(client.reader)) for _ in requests) > 200 * MIB
    finally:
        sender.join()
    return figure(server, "VmHWM") - before


@pytest.mark.unsanitized
@pytest.mark.parametrize("where", ["cache", "disk", "tmpfs"])
def test_unread_replies_cost_little(request, serve, export, cleanup, where):
    if where == "tmpfs":
        request.getfixturevalue("root")
        mount_tmpfs(cleanup, export, "200m")
    with open(export / "big", "wb") as file:
        file.write(bytes(128 * MIB))
        if where == "disk":
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    server = serve()
    with Talk(server) as client:
        file = client.open("big")
        requests = [("Tread", file, number * 37 % 128 * MIB, MIB) for number in range(256)]
        assert growth_under(server, client, requests, together=256) < 64 * MIB


@pytest.mark.unsanitized
@pytest.mark.parametrize("way", ["chains", "padding"])
def test_waiting_requests_count_against_max_memory(serve, export, way):
    """Small requests that would each hold a large buffer: of replies so far, or of input."""
    (export / "big").write_bytes(bytes(MIB))
    server = serve("--max-memory", "8M", "--payload", "inline")
    with Talk(server, wire.DIALECT) as client:
        file = client.open("big")
        read = ("Tread", file, 0, MIB - 4096)
        if way == "chains":
            requests = [chain_of(read, ("Tgetattr", file), ("Tfsync", file))] * 256
        else:
            requests = [("Twrite", NEW, 0, bytes(MIB - 4096)), read] * 256
        assert growth_under(server, client, requests, 256 if way == "chains" else 2) < 48 * MIB
