"""A file system that hangs under the export, and requests that are given up while in flight."""
import errno
import os
import random

import pytest

import processes
import wire
from processes import hand_over, wait_for
from talk import BOTH, READ, ROOT, Talk, errno_of
from trouble import (ONE_CPU, WRITE_LOCK, Faulty, await_nothing_left, chain_of, clients,
                     descriptors, figure, is_unlocked, receive_all, send_all, stopped)


@pytest.fixture
def disk(scratch, export, cleanup):
    """export/sick, with the files 0 to 199, beside export/well."""
    (export / "well").write_text("well")
    hand_over(export)
    faulty = cleanup.enter_context(Faulty(scratch, export / "sick"))
    for number in range(200):
        (faulty.store / str(number)).write_text(f"file {number}")
    return faulty


def stick(client, requests):
    """Sends requests, and returns once the server has taken them all."""
    send_all(client, requests)
    client.flush(wire.NOTAG)


def use_healthy_files(client):
    file = client.create(f"new-{id(client)}")
    client.write(file, 0, b"data")
    client.fsync(file)
    client.clunk(file)
    assert client.read(client.open("well"), 0, 9).data == b"well"
    assert {"well", "sick"} <= {entry.name for entry in client.entries(client.open(""), plus=True)}


@pytest.mark.parametrize("prefix", [ONE_CPU, []], ids=["one loop", "all loops"])
def test_other_files_are_served_beside_200_stuck_requests(disk, serve, prefix):
    server = serve(prefix=prefix)
    with Talk(server, wire.DIALECT) as client:
        kinds = [lambda n: ("Tread", client.open(f"sick/{n}"), 0, 1 << 20),
                 lambda n: ("Twrite", client.open(f"sick/{n}", BOTH), 0, b"F"),
                 lambda n: ("Tgetattr", client.find(f"sick/{n}")),
                 lambda n: ("Tlopen", client.find(f"sick/{n}"), READ),
                 lambda n: ("Twalk", ROOT, 1000 + n, ["sick", str(n)]),
                 lambda n: ("Tfsync", client.open(f"sick/{n}")),
                 lambda n: ("Tclunk", client.open(f"sick/{n}")),
                 lambda n: ("Tmkdir", client.find("sick"), f"d{n}", 0o755)]
        requests = [kinds[number % len(kinds)](number) for number in range(200)]
        with stopped(disk):
            stick(client, requests)
            use_healthy_files(client)
            with Talk(server, wire.DIALECT) as other:
                use_healthy_files(other)
            wait_for(lambda: clients(server)[0]["stuck_count"] == 200, "Tstatus to show them")
            assert figure(server, "Threads") < 100 + os.cpu_count()
        replies = receive_all(client, 200)
        assert [reply.kind for reply in replies] == ["R" + kind[1:] for kind, *_ in requests]
        assert [reply.data for reply in replies[::8]] == [b"file %d" % n for n in range(0, 200, 8)]
        assert client.read(client.open("sick/1"), 0, 99).data == b"File 1"


def test_sigterm_closes_everything_while_requests_hang(disk, serve):
    server = serve()
    with Talk(server) as client, Talk(server) as idle:
        requests = [("Tgetattr", client.find(f"sick/{number}")) for number in range(200)]
        with stopped(disk):
            stick(client, requests)
            client.stat("well")
            server.process.terminate()
            assert client.receive() is None and idle.receive() is None
            with pytest.raises((ConnectionRefusedError, FileNotFoundError)):
                processes.connect(server.address)
    assert server.process.wait(60) == 0


def test_flush_drops_what_waits_and_follows_what_has_started(disk, serve):
    with Talk(serve()) as client:
        sick = client.find("sick")
        with stopped(disk):
            stick(client, [("Tmkdir", sick, f"d{tag}", 0o755) for tag in range(1, 101)])
            client.stat("well")
            send_all(client, [("Tflush", tag) for tag in range(1, 101)], first_tag=101)
            # A second flush of the first request, a flush of that flush, and one of nothing.
            send_all(client, [("Tflush", 1), ("Tflush", 201), ("Tflush", 999)], first_tag=201)
            early = []
            while (reply := client.receive()).tag != 203:
                assert reply.kind == "Rflush"
                early.append(reply.tag - 100)
        started = sorted(set(range(1, 101)) - set(early))
        assert started[0] == 1 and len(started) < 50
        late = [client.receive().tag for _ in range(2 * len(started) + 2)]
        assert all(late.index(tag) < late.index(tag + 100) for tag in started)
        assert late.index(101) < late.index(201) < late.index(202)
        client.stat("well")
    assert {path.name for path in disk.store.glob("d*")} == {f"d{tag}" for tag in started}


def test_a_flushed_chain_ends_whole_once_it_has_begun(disk, serve):
    with Talk(serve(), wire.DIALECT) as client:
        sick = client.find("sick")
        with stopped(disk):
            stick(client, [chain_of(("Twalk", ROOT, 50, []), ("Twalk", sick, 51, ["0"]),
                                    ("Tlopen", 51, READ))])
            client.send("Tflush", 2, 1)
            client.stat("well")
        assert [step.kind for step in wire.steps(client.receive().data)] == [
            "Rwalk", "Rwalk", "Rlopen"]
        assert client.receive().kind == "Rflush"


def test_a_clunk_does_not_pull_the_file_from_under_a_request(disk, serve):
    with Talk(serve()) as client:
        file = client.open("sick/7")
        with stopped(disk):
            stick(client, [("Tread", file, 0, 99)])
            client.clunk(file)
            client.walk(ROOT, file, ["well"])
            client.lopen(file, READ)
        assert client.receive().data == b"file 7"
        assert client.read(file, 0, 99).data == b"well"


def test_version_waits_for_what_has_started(disk, serve):
    server = serve()
    with Talk(server) as client:
        sick = client.find("sick")
        with stopped(disk):
            stick(client, [("Tmkdir", sick, f"d{number}", 0o755) for number in range(100)])
            client.stat("well")
            client.send("Tversion", wire.NOTAG, 8192, wire.PLAIN)
            wait_for(lambda: clients(server)[0]["in_flight"] < 50, "the rest to be dropped")
        answered = 0
        while client.receive().kind != "Rversion":
            answered += 1
        assert answered == len(list(disk.store.glob("d*"))) > 0
        assert errno_of(client.getattr, ROOT) == errno.EBADF


@pytest.mark.parametrize("flags", [[], ["--max-requests", "100"]], ids=["reading", "not reading"])
def test_a_client_that_leaves_stuck_requests_loses_its_locks_at_once(disk, serve, export, flags):
    server = serve(*flags)
    before = descriptors(server)
    with Talk(server) as client:
        client.lock(client.open("well", BOTH), WRITE_LOCK)
        requests = [("Tread", client.open(f"sick/{number}"), 0, 99) for number in range(100)]
        with stopped(disk):
            send_all(client, requests)
            wait_for(lambda: clients(server)[0]["in_flight"] == 100, "the requests")
            assert not is_unlocked(export / "well")
            client.close()
            wait_for(lambda: is_unlocked(export / "well"), "the lock to go")
    await_nothing_left(server, before)


def test_retrying_a_dead_mount_point_costs_no_descriptors(disk, serve):
    server = serve()
    with Talk(server) as client:
        sick = client.find("sick")
        with stopped(disk):
            stick(client, [("Tgetattr", sick)] * 50)
            before = descriptors(server)
            for _ in range(100):
                client.clunk(client.find("sick"))
            assert descriptors(server) <= before


def random_request(chance, serial):
    fid, other = chance.randrange(1, 7), chance.randrange(1, 7)
    path = chance.choice([["well"], ["sick", "0"], ["sick"], []])
    return chance.choice([
        ("Twalk", ROOT, fid, path), ("Twalk", fid, fid, path), ("Tclunk", fid),
        ("Tlcreate", fid, f"f{serial}", BOTH, 0o644), ("Tlopen", fid, BOTH),
        ("Tread", fid, 0, 1 << 16), ("Tfsync", fid),
        ("Twrite", fid, 0, bytes(20000)), ("Tlock", fid, WRITE_LOCK, 0, 0, 0, other),
        ("Txattrwalk", fid, other, ""), ("Twatch", fid, 1), ("Tstatus", 8192),
        ("Tattach", fid, wire.NOFID, "", "", 0), ("Tmkdir", ROOT, f"made-{serial}", 0o755),
        chain_of(("Twalk", ROOT, fid, path), ("Tlopen", fid, BOTH), ("Tlock", fid, WRITE_LOCK))])


def flush_some(client, chance, requests):
    """Sends requests with flushes among them. Returns the tags of the flushes, by target."""
    flushes, data = {}, b""
    for tag, (kind, *values) in enumerate(requests, 1):
        data += wire.encode(kind, tag, *values)
        if (target := tag - chance.randrange(40)) > 0 and target not in flushes:
            flushes[target] = 1000 + tag
            data += wire.encode("Tflush", 1000 + tag, target)
    client.socket.sendall(data)
    return flushes


@pytest.mark.parametrize("seed", range(3))
def test_flushes_clunks_and_disconnects_in_any_order_leave_nothing(disk, serve, export, seed):
    chance = random.Random(seed)
    server = serve()
    before = descriptors(server)
    for connection in range(12):
        with Talk(server, wire.DIALECT) as client:
            for batch in range(3):
                requests = [random_request(chance, f"{connection}-{batch}-{n}") for n in range(100)]
                with stopped(disk):
                    flushes = flush_some(client, chance, requests)
                    if connection % 3 == batch == 2:
                        client.close()
                        break
                    clients(server)
                awaited = {flushes.get(tag, tag) for tag in range(1, 101)}
                answered = set()
                while not awaited <= answered:
                    tag = client.receive().tag
                    assert tag not in answered and flushes.get(tag) not in answered
                    answered.add(tag)
                for tag, (kind, *values) in enumerate(requests, 1):
                    assert kind != "Tmkdir" or (export / values[1]).exists() == (tag in answered)
            else:
                send_all(client, [("Tclunk", fid) for fid in range(1, 7)])
                receive_all(client, 6)
                left, = wait_for(lambda: len(found := clients(server)) == 1 and found, "the others")
                assert (left["fids"], left["open_files"], left["in_flight"]) == (1, 0, 0)
    await_nothing_left(server, before)
    assert is_unlocked(export / "well")
