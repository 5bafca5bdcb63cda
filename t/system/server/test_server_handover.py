"""A session goes on in a successor, with all that it has."""
import contextlib
import errno
import fcntl
import json
import os
import random
import signal
import socket
import subprocess
import termios
import threading

import pytest

import wire
from processes import NOBODY, SANDBOX_FLAGS, connect, hand_over, has_ended, program, wait_for
from succession import SAYING_RESTORED, STAGES, Fragile, move_on
from talk import BOTH, READ, ROOT, Talk, errno_of
from trouble import (MIB, READ_LOCK, UNLOCK, WRITE_LOCK, Faulty, await_log, chain_of, clients,
                     descriptors, is_unlocked, pipeline, receive_all, send_all, stopped)

BLOCK, FLOCK = 1, 0x100
NAME = 1
CREATE, MOVED_FROM, MOVED_TO, OWN = 0x01, 0x20, 0x40, 0x200


def full(server, features=wire.FEATURES):
    client = Talk(server, wire.DIALECT_2)
    client.agreement = client.resume(ROOT, features)
    return client


def unread(peer):
    return int.from_bytes(fcntl.ioctl(peer, termios.TIOCOUTQ, bytes(4)), "little")


@pytest.fixture(autouse=True)
def file(export):
    (export / "f").write_text("data")
    hand_over(export)
    return export / "f"


@pytest.mark.parametrize("listen", ["unix", "tcp"])
def test_sigusr2_keeps_the_pid_the_address_and_the_connection(serve, listen):
    server = serve(listen=listen)
    first = server.pid
    with Talk(server) as client:
        fid = client.open("f")
        server.process.send_signal(signal.SIGUSR2)
        await_log(server, "handed over to process")
        wait_for(lambda: has_ended(first), "the old server to end")
        assert f"handed over to process {server.pid}\n" in server.log()
        assert client.read(fid, 0, 9).data == b"data"
    with Talk(server) as newcomer:
        assert newcomer.stat("f").size == 4
    assert server.log().count("listening on") == 1 and "disconnected" not in server.log().partition(
        "handed over")[0]


def test_files_without_a_name_stay(serve, export, file):
    server = serve()
    with full(server) as client:
        opened, unopened = client.open("f", BOTH), client.find("f")
        unnamed = client.find()
        client.tmpfile(unnamed, BOTH, 0o600, wire.NONUNAME)
        client.write(unnamed, 0, b"nameless")
        file.unlink()
        move_on(server)
        assert client.write(opened, 4, b"!").count == 1
        assert client.read(opened, 0, 9).data == b"data!"
        assert (client.getattr(unopened).size, client.getattr(unopened).nlink) == (5, 0)
        client.link(ROOT, unnamed, "named")
    assert (export / "named").read_text() == "nameless"


def test_evicted_fids_stay_and_follow_renames(serve, export):
    (export / "a/b").mkdir(parents=True)
    for number in range(300):
        (export / f"a/b/{number}").write_text("x" * number)
    hand_over(export)
    server = serve(prefix=["prlimit", "--nofile=128"])
    with Talk(server) as client:
        fids = [client.find(f"a/b/{number}") for number in range(300)]
        below = next(client.fids)
        client.attach(below, wire.NOFID, "", f"{export}/a/b", os.geteuid())
        move_on(server)
        client.renameat(ROOT, "a", ROOT, "moved")
        assert [client.getattr(fid).size for fid in fids] == list(range(300))
        assert client.walk(below, 9999, [".."]).qids[0][2] == (export / "moved/b").stat().st_ino
        assert errno_of(client.walk, ROOT, fids[0], []) == errno.EBADF


def test_a_listing_and_attributes_go_on_where_they_were(serve, export, file):
    for number in range(100):
        (export / f"n{number}").touch()
    os.setxattr(file, "user.old", b"before")
    server = serve()
    with Talk(server) as client:
        directory, writer, reader = client.open(""), client.find("f"), next(client.fids)
        start = wire.records(wire.ENTRY, client.readdir(directory, 0, 500).data)
        client.xattrwalk(client.find("f"), reader, "user.old")
        client.xattrcreate(writer, "user.new", 6, 0)
        client.write(writer, 0, b"abc")
        os.setxattr(file, "user.old", b"after")
        move_on(server)
        names = [entry.name for entry in start + client.entries(directory, start[-1].offset)]
        assert sorted(names) == sorted([".", "..", *os.listdir(export)])
        assert client.read(reader, 0, 99).data == b"before"
        client.write(writer, 3, b"def")
        client.clunk(writer)
    assert os.getxattr(file, "user.new") == b"abcdef"


def test_each_fid_keeps_its_user(root, serve, export):
    export.chmod(0o777)
    (export / "club").write_text("secret")
    os.chown(export / "club", 0, 4321)
    (export / "club").chmod(0o060)
    server = serve()
    with Talk(server, wire.DIALECT, uid=1234) as client:
        opened = client.run_chain(("Twalk", ROOT, 50, ["club"]), ("Tlopen", 50, BOTH),
                                  uid=77, gid=77, groups=[4321])
        assert opened[-1].kind == "Rlopen"
        move_on(server)
        client.create("mine")
        assert errno_of(client.open, "club") == errno.EACCES
        assert client.get_xattr(50, "") == b"" and errno_of(
            client.xattrwalk, 50, 51, "user.none") == errno.ENODATA
    assert ((export / "mine").stat().st_uid, (export / "mine").stat().st_gid) == (1234, NOBODY)


def test_locks_stay_with_their_owners_and_end_with_them(serve, file):
    server = serve()
    with Talk(server) as holder, Talk(server) as rival:
        first, second, other = holder.open("f", BOTH), holder.open("f", BOTH), rival.open("f", BOTH)
        holder.lock(first, WRITE_LOCK, 0, 0, 10, 7, "one")
        holder.lock(second, READ_LOCK, 0, 20, 0, 7, "one")
        move_on(server)
        move_on(server)
        assert not is_unlocked(file)
        for start, expected in [(0, (WRITE_LOCK, 0, 10)), (99, (READ_LOCK, 20, 0))]:
            found = rival.getlock(other, WRITE_LOCK, start, 1, 8, "two")
            assert (found.type, found.start, found.length) == expected
            assert (found.proc_id, found.client_id) == (7, "one")
        assert holder.lock(first, WRITE_LOCK, 0, 5, 10, 7, "one").status == 0
        holder.clunk(first)
        assert rival.lock(other, WRITE_LOCK, 0, 0, 20, 8, "two").status == 0
        assert rival.lock(other, WRITE_LOCK, 0, 20, 1, 8, "two").status == 1
        holder.lock(second, UNLOCK, 0, 0, 0, 7, "one")
        rival.clunk(other)
        assert is_unlocked(file)


@pytest.mark.parametrize("version, flags", [(wire.PLAIN, 0), (wire.DIALECT, FLOCK)])
def test_a_flock_stays(serve, file, version, flags):
    server = serve()
    with Talk(server, version) as client, open(file) as host:
        fid = client.open("f", BOTH)
        assert client.lock(fid, WRITE_LOCK, flags, 0, 0, 1).status == 0
        move_on(server)
        assert errno_of(fcntl.flock, host, fcntl.LOCK_SH | fcntl.LOCK_NB) == errno.EAGAIN
        client.clunk(fid)
        fcntl.flock(host, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_changes_keep_their_order_and_their_marks(serve, export):
    server = serve()
    with full(server, wire.FEATURES | wire.EVENTS) as client:
        assert client.watch(ROOT, 42).vouched
        (export / "before").mkdir()
        client.mkdir(ROOT, "own", 0o755, wire.NONUNAME)
        (export / "before").rename(export / "renamed")
        move_on(server)
        (export / "after").mkdir()
        found = []
        while len(found) < 5:
            found += wire.records(wire.EVENT, client.changes(8192).data)
        kinds = CREATE | MOVED_FROM | MOVED_TO | OWN
        assert [(change.cookie, change.name, change.events & kinds) for change in found] == [
            (42, "before", CREATE), (42, "own", CREATE | OWN), (42, "before", MOVED_FROM),
            (42, "renamed", MOVED_TO), (42, "after", CREATE)]
        assert found[2].move == found[3].move != 0
        client.barrier()


def test_a_waiting_tchanges_is_answered_or_flushed(serve, export):
    server = serve()
    with full(server) as client:
        client.watch(ROOT, 42)
        client.send("Tchanges", 1, 8192)
        client.getattr(ROOT)
        move_on(server)
        (export / "new").mkdir()
        reply = client.receive()
        assert reply.tag == 1
        assert [(c.what, c.name) for c in wire.records(wire.CHANGE, reply.data)] == [(NAME, "new")]
        client.send("Tchanges", 2, 8192)
        client.getattr(ROOT)
        move_on(server)
        client.flush(2)
        (export / "newer").mkdir()
        assert wire.records(wire.CHANGE, client.changes(8192).data)[0].name == "newer"


def test_a_chain_that_waits_at_a_barrier_runs_each_step_once(serve, export, file):
    server = serve()
    with full(server) as client:
        fid = client.open("f", BOTH)
        client.watch(ROOT, 1)
        (export / "unreported").mkdir()
        send_all(client, [chain_of(("Tappend", fid, b"1"), ("Tbarrier",), ("Tappend", fid, b"2"))])
        wait_for(lambda: file.read_text() == "data1", "the first step")
        move_on(server)
        assert file.read_text() == "data1"
        client.send("Tchanges", 2, 8192)
        chain, changes = receive_all(client, 2)
        assert [step.kind for step in wire.steps(chain.data)] == ["Rappend", "Rbarrier", "Rappend"]
        assert wire.records(wire.CHANGE, changes.data)[0].name == "unreported"
    assert file.read_text() == "data12"


def test_a_waiting_lock_gets_its_one_answer(serve, file):
    """The server answers "blocked" after a second, so a slow hand-over can have either."""
    server = serve()
    with Talk(server) as client, open(file, "r+") as host:
        fid = client.open("f", BOTH)
        fcntl.lockf(host, fcntl.LOCK_EX)
        client.send("Tlock", 1, fid, WRITE_LOCK, BLOCK, 0, 4, 1)
        client.getattr(ROOT)
        server.replace()
        fcntl.lockf(host, fcntl.LOCK_UN)
        reply = client.receive()
        assert (reply.kind, reply.tag) == ("Rlock", 1)
        assert is_unlocked(file) == (reply.status == 1)
        assert client.getattr(fid).size == 4


@pytest.mark.parametrize("cut", [3, 15, 23, 100, 600_000])
def test_half_a_message_is_kept(serve, file, cut):
    data = random.Random(cut).randbytes(MIB)
    server = serve()
    with Talk(server) as client:
        message = wire.encode("Twrite", 1, client.open("f", BOTH), 0, data)
        client.socket.sendall(message[:cut])
        wait_for(lambda: unread(client.socket) == 0, "the server to read it")
        move_on(server)
        client.socket.sendall(message[cut:])
        assert client.receive().count == MIB
    assert file.read_bytes() == data


def test_a_client_that_takes_no_replies_gets_them_all_later(serve, file):
    data = random.Random(1).randbytes(8 * MIB)
    file.write_bytes(data)
    server = serve()
    with Talk(server) as client:
        fid = client.open("f", READ)
        send_all(client, [("Tread", fid, at * MIB // 4, MIB // 4) for at in range(32)])
        client.socket.recv(1, socket.MSG_PEEK)
        move_on(server)
        assert b"".join(reply.data for reply in receive_all(client, 32)) == data


def test_ids_counters_and_the_secret_stay(serve, file):
    def status():
        return json.loads(client.status(MIB).data)

    server = serve()
    with Talk(server) as ended:
        ended.stat("f")
    with full(server) as client:
        wait_for(lambda: len(status()["clients"]) == 1, "the first client's end")
        client.lock(client.open("f", BOTH), WRITE_LOCK, 0, 0, 0, 1)
        session, before = client.session(0).id, status()
        move_on(server)
        after = status()
        assert after["uptime_ns"] > before["uptime_ns"]
        assert after["connections_total"] == before["connections_total"] == 2
        assert after["totals"]["requests"] == before["totals"]["requests"] + 1
        assert after["operations"] == {**before["operations"],
                                       "Tstatus": before["operations"]["Tstatus"] + 1}
        for key in "id", "peer", "fids", "open_files":
            assert after["clients"][0][key] == before["clients"][0][key]
        assert client.session(0).id == session
        with Talk(server, wire.DIALECT_2) as again:
            again.resume(ROOT, 0, client.agreement.secret, client.agreement.boot_id)
            assert client.receive() is None and is_unlocked(file)


def test_the_session_marker_stays(serve, export):
    def markers():
        with open("/proc/locks") as locks:
            return [line for line in locks if f":{export.stat().st_ino} " in line]

    server = serve()
    with full(server):
        move_on(server)
        assert len(markers()) == 1
    wait_for(lambda: not markers(), "the marker to go with the session")


def test_a_connection_that_has_not_attached_is_still_limited(serve):
    server = serve("--handshake-timeout", "1")
    with Talk(server) as attached, wire.Client(connect(server.address)) as idle:
        move_on(server)
        assert idle.receive() is None
        assert attached.stat("f").size == 4


def test_an_inherited_connection_moves_too_and_is_seen_to_close(serve):
    ours, theirs = socket.socketpair()
    with theirs:
        server = serve("--listen", f"fd:{theirs.fileno()}", pass_fds=[theirs.fileno()])
    with Talk(ours) as client:
        move_on(server)
        assert client.stat("f").size == 4
        client.socket.sendall(bytes(7))
        assert client.receive() is None


def test_nothing_piles_up(serve):
    server = serve()
    with full(server) as client:
        client.lock(client.open("f", BOTH), WRITE_LOCK, 0, 0, 4, 1)
        client.watch(ROOT, 1)
        monitor = type("Monitor", (), {"pid": server.process.pid})
        counts = set()
        for _ in range(5):
            move_on(server)
            wait_for(lambda: len(server.servers()) == 1, "the monitor to reap")
            client.getattr(ROOT)
            counts.add(descriptors(server))
        assert len(counts) == 1
        wait_for(lambda: descriptors(monitor) <= 9, "the monitor to close what it had")


@pytest.mark.parametrize("flags", [[], ["--max-iops", "2000"]], ids=["free", "paced"])
def test_a_stream_of_appends_loses_and_repeats_nothing(serve, file, flags):
    def append():
        while not done.is_set():
            batch = [b"%d," % number for number in range(len(sent), len(sent) + 200)]
            sent.extend(batch)
            replies.extend(pipeline(client, [("Tappend", fid, data) for data in batch]))

    sent, replies, done = [], [], threading.Event()
    server = serve(*flags)
    with full(server, wire.FEATURES | wire.ORDER) as client:
        fid = client.open("f", BOTH)
        writer = threading.Thread(target=append)
        writer.start()
        try:
            for _ in range(10):
                move_on(server)
        finally:
            done.set()
            writer.join()
    assert [reply.count for reply in replies] == [len(data) for data in sent]
    assert sorted(file.read_bytes()[4:].split(b",")[:-1], key=int) == [data[:-1] for data in sent]


@contextlib.contextmanager
def stuck_request(server, client, faulty):
    (faulty.store / "slow").write_text("late")
    hand_over(faulty.store)
    fid = client.open("dead/slow")
    with stopped(faulty):
        client.send("Tread", 77, fid, 0, 9)
        wait_for(lambda: any(found["stuck_count"] for found in clients(server)), "it to hang")
        yield
    reply = client.receive()
    assert (reply.tag, reply.data) == (77, b"late")


def test_a_stuck_connection_stays_behind_and_follows_later(serve, scratch, export, cleanup, file):
    faulty = cleanup.enter_context(Faulty(scratch, export / "dead"))
    server = serve()
    first = server.pid
    with Talk(server) as stuck, Talk(server) as other:
        mine, theirs = stuck.open("f", BOTH), other.open("f", BOTH)
        (faulty.store / "idle").write_text("idle")
        idle_there = other.open("dead/idle")
        stuck.lock(mine, WRITE_LOCK, 0, 0, 2, 1)
        other.lock(theirs, WRITE_LOCK, 0, 2, 2, 2)
        with stuck_request(server, stuck, faulty):
            for _ in range(3):
                server.replace()
            assert f"1 of the connections stay with process {first}" in server.log()
            assert len(clients(server)) == 1
            assert stuck.write(mine, 0, b"D").count == 1
            assert other.read(theirs, 0, 9).data == b"Data"
            assert other.lock(theirs, WRITE_LOCK, 0, 0, 1, 2).status == 1
            assert stuck.lock(mine, WRITE_LOCK, 0, 3, 1, 1).status == 1
        wait_for(lambda: len(server.servers()) == 1, "the old servers to end")
        assert other.getlock(theirs, WRITE_LOCK, 0, 1, 2).proc_id == 1
        assert stuck.read(mine, 0, 9).data == b"Data"
        assert other.read(idle_there, 0, 9).data == b"idle"


def test_a_backlog_moves_without_being_worked_off(serve, file):
    """It would take minutes, and is older than work that counts as hung."""
    file.write_bytes(bytes(16 * MIB))
    server = serve()
    with Talk(server, wire.DIALECT) as client:
        copy = ("Tcopy", client.open("f"), 0, client.create("copy"), 0, 16 * MIB)
        send_all(client, [chain_of(*[copy] * 32)] * 2000)
        wait_for(lambda: clients(server)[0]["stuck_count"], "the backlog to be a second old")
        for _ in range(3):
            move_on(server)
            assert clients(server)[0]["in_flight"] > 0


@pytest.mark.unsanitized
def test_a_backlog_goes_on_after_hand_overs_that_fail_or_succeed(scratch, export, cleanup, file):
    server = cleanup.enter_context(Fragile(scratch, export))
    sent = []
    with Talk(server, wire.DIALECT) as client:
        fid = client.open("f", BOTH)
        for stage, status in [(SAYING_RESTORED, 1), (STAGES + 1, 0)] * 3:
            batch = [b"%d," % number for number in range(len(sent), len(sent) + 1000)]
            sent += batch
            server.plan_crash(stage)
            send_all(client, [chain_of(("Tfsync", fid), ("Tappend", fid, data), ("Tfsync", fid))
                              for data in batch])
            server.replace(status=status)
            assert {wire.steps(reply.data)[-1].kind for reply in receive_all(client, 1000)} == {
                "Rfsync"}
    assert sorted(file.read_bytes()[4:].split(b",")[:-1], key=int) == [data[:-1] for data in sent]


def test_a_replaced_server_that_dies_takes_only_its_own_clients(serve, scratch, export, cleanup):
    faulty = cleanup.enter_context(Faulty(scratch, export / "dead"))
    (faulty.store / "slow").write_text("late")
    server = serve()
    first = server.pid
    with Talk(server) as stuck, Talk(server) as other:
        fid = stuck.open("dead/slow")
        with stopped(faulty):
            stuck.send("Tread", 1, fid, 0, 9)
            stuck.getattr(ROOT)
            server.replace()
            os.kill(first, signal.SIGKILL)
        await_log(server, f"the replaced process {first} has ended badly")
        assert stuck.receive() is None and other.stat("f").size == 4
    server.kill()


def test_a_stuck_connection_loses_a_removed_export_at_once(serve, scratch, export, cleanup):
    faulty = cleanup.enter_context(Faulty(scratch, export / "dead"))
    (scratch / "other").mkdir()
    kept, config = f"[export a]\npath = {export}\n", scratch / "conf"
    config.write_text(f"{kept}[export b]\npath = {scratch}/other\n")
    server = serve("--config", config, exports=[])
    with Talk(server, aname="a") as client:
        client.attach(500, wire.NOFID, "", "b", os.geteuid())
        with stuck_request(server, client, faulty):
            config.write_text(kept + "read-only\n")
            server.replace("--reload")
            assert errno_of(client.getattr, 500) == errno.ESTALE
            assert errno_of(client.attach, 501, wire.NOFID, "", "b", 0) == errno.ENOENT
            assert errno_of(client.create, "new") == errno.EROFS
        wait_for(lambda: len(server.servers()) == 1, "the old server to end")
        assert errno_of(client.getattr, 500) == errno.ESTALE


def test_a_server_for_one_connection_is_one_process_and_ignores_sigusr2(scratch, export, cleanup):
    ours, theirs = socket.socketpair()
    with theirs:
        server = cleanup.enter_context(subprocess.Popen(
            [program("ninepind"), *SANDBOX_FLAGS, "--listen", "stdio", export], stdin=theirs,
            stdout=theirs))
    with Talk(ours) as client:
        server.send_signal(signal.SIGUSR2)
        assert client.stat("f").size == 4
        server.send_signal(signal.SIGHUP)
        assert (client.receive(), server.wait(30)) == (None, 0)
