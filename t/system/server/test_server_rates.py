"""--max-rate and --max-iops. A rate is a promise that no more gets done in the time that has
passed, however slow the machine is; nothing here requires that anything be quick."""
import contextlib
import os
import time

import pytest

import wire
from processes import Server, hand_over, program, run, wait_for
from succession import move_on
from talk import BOTH, EXCLUSIVE, ROOT, Talk, connect_as
from trouble import (MIB, ONE_CPU, await_nothing_left, chain_of, clients, descriptors, pipeline,
                     receive_all, send_all)

ALICE, BOB = 4001, 4002
KIB = 1024


@contextlib.contextmanager
def no_faster_than(rate, amount, largest):
    """A tenth of a second's worth is there at the start, and the last request is paid for later."""
    start = time.monotonic()
    yield
    assert amount <= (time.monotonic() - start + 0.1) * rate + largest


@pytest.fixture
def data(export):
    (export / "data").write_bytes(os.urandom(MIB))
    (export / "small").write_text("small")
    hand_over(export)
    return (export / "data").read_bytes()


def in_debt(client):
    """At --max-rate 1, no more data moves for days after this. Returns the open file."""
    file = client.open("data")
    assert len(client.read(file, 0, MIB).data) == MIB
    return file


@pytest.mark.parametrize("flag", ["--max-rate", "--max-total-rate"])
def test_reads_writes_and_copies_are_delayed_and_exact(serve, export, data, flag):
    pieces = range(0, MIB, 64 * KIB)
    with Talk(serve(flag, "6M"), wire.DIALECT) as client:
        source, written, copied = client.open("data"), client.create("w"), client.create("c")
        with no_faster_than(6 * MIB, 3 * MIB, MIB * 0.6):
            replies = pipeline(client, [("Tread", source, at, 64 * KIB) for at in pieces])
            pipeline(client, [("Twrite", written, at, data[at:at + 64 * KIB]) for at in pieces])
            first = client.copy(source, 0, copied, 0, MIB).size
            assert first + client.copy(source, first, copied, first, MIB).size == MIB
    assert first == 6 * MIB // 10
    assert b"".join(reply.data for reply in replies) == data
    assert (export / "w").read_bytes() == (export / "c").read_bytes() == data


@pytest.mark.parametrize("flag", ["--max-iops", "--max-total-iops"])
def test_each_step_of_a_chain_is_an_operation(serve, flag):
    with Talk(serve(flag, "1000"), wire.DIALECT) as client, no_faster_than(1000, 400, 1):
        replies = pipeline(client, [chain_of(*[("Tgetattr", ROOT)] * 10)] * 40)
    assert {step.kind for reply in replies for step in wire.steps(reply.data)} == {"Rgetattr"}


def test_a_short_read_costs_only_what_it_found(serve, data):
    """At their count, these would take hours."""
    with Talk(serve("--max-rate", "10K")) as client:
        replies = pipeline(client, [("Tread", client.open("small"), 0, MIB)] * 100)
    assert {reply.data for reply in replies} == {b"small"}


def test_other_requests_and_flushes_pass_those_that_wait(serve, export, data):
    server = serve("--max-rate", "1")
    before = descriptors(server)
    with Talk(server) as client:
        file, new = in_debt(client), client.create("new")
        send_all(client, [("Twrite", new, 0, b"never"), *[("Tread", file, 0, 1)] * 3])
        client.getattr(file)
        assert [clients(server)[0][key] for key in ("delayed", "stuck_count")] == [4, 0]
        for tag in 1, 3:
            client.flush(tag)
        assert clients(server)[0]["delayed"] == 2
    await_nothing_left(server, before)
    assert (export / "new").read_bytes() == b""


@pytest.mark.parametrize("flag, is_shared", [("--max-rate", False), ("--max-total-rate", True)])
def test_whom_a_rate_holds_for(root, serve, scratch, export, data, flag, is_shared):
    (scratch / "other").mkdir()
    (scratch / "other/data").write_bytes(data)
    server = serve(flag, "1", exports=[f"one={export}", f"other={scratch}/other"])

    def must_wait(uid, aname):
        with Talk(connect_as(uid, server), uid=uid, aname=aname) as client:
            client.send("Tread", 1, client.open("data"), 0, MIB)
            client.send("Tflush", 2, wire.NOTAG)
            if client.receive().kind == "Rflush" and clients(server)[-1]["delayed"]:
                return True
            client.receive()
            return False

    assert not must_wait(ALICE, "one")
    wait_for(lambda: not clients(server), "the connection to end")
    assert must_wait(ALICE, "one")
    assert not must_wait(ALICE, "other")
    assert must_wait(BOB, "one") == is_shared


def test_connections_take_turns_at_a_rate(serve):
    server = serve("--max-iops", "100", prefix=ONE_CPU)
    with Talk(server) as flooder, Talk(server) as other:
        send_all(flooder, [("Tgetattr", ROOT)] * 2000)
        pipeline(other, [("Tgetattr", ROOT)] * 20)
        assert clients(server)[0]["delayed"] > 1000


def test_a_reload_sets_raises_and_lifts_a_rate(serve, scratch, export, data):
    config = scratch / "conf"
    config.write_text(f"[export a]\npath = {export}\n")
    server = serve("--config", config, exports=[])

    def reload(line):
        config.write_text(f"[export a]\npath = {export}\n{line}\n")
        server.replace("--reload")

    with Talk(server) as client:
        for relief in "max-rate = 1G", "":
            reload("max-rate = 1")
            send_all(client, [("Tread", in_debt(client), 0, 9)] * 3)
            client.flush(wire.NOTAG)
            assert clients(server)[0]["delayed"] == 3
            reload(relief)
            assert [reply.data for reply in receive_all(client, 3)] == [data[:9]] * 3
            client.read(in_debt(client), 0, 9)


class Rated(Server):
    """Its rate can be lifted."""

    def __init__(self, scratch, export, rate):
        self.config, self.unlimited = scratch / "conf", f"[export a]\npath = {export}\n"
        self.config.write_text(f"{self.unlimited}{rate}\n")
        super().__init__(scratch, [], ["--config", self.config])

    def lift(self):
        self.config.write_text(self.unlimited)
        self.replace("--reload")


def test_requests_go_on_waiting_through_hand_overs(scratch, export, cleanup, data):
    """Each of them has reserved or claimed a fid, or is in the middle of a chain."""
    server = cleanup.enter_context(Rated(scratch, export, "max-iops = 1"))
    with Talk(server, wire.DIALECT) as client:
        requests = [request for fid in range(100, 400, 3) for request in (
            ("Twalk", ROOT, fid, ["small"]),
            chain_of(("Twalk", ROOT, fid + 1, []),
                     ("Tlcreate", fid + 1, str(fid), BOTH | EXCLUSIVE, 0o644, wire.NONUNAME),
                     ("Tappend", fid + 1, data[:1000])),
            chain_of(("Twalk", ROOT, fid + 2, ["small"]), ("Tlopen", fid + 2, 0),
                     ("Tread", fid + 2, 0, 9)))]
        send_all(client, requests)
        wait_for(lambda: clients(server)[0]["delayed"] > 200, "the requests to wait")
        for _ in range(5):
            move_on(server)
            assert clients(server)[0]["delayed"] > 200
        server.lift()
        replies = receive_all(client, len(requests))
        assert {reply.kind for reply in replies[::3]} == {"Rwalk"}
        assert {wire.steps(reply.data)[-1].count for reply in replies[1::3]} == {1000}
        assert {wire.steps(reply.data)[-1].data for reply in replies[2::3]} == {b"small"}
        assert {client.getattr(fid).size for fid in range(100, 400, 3)} == {5}
    assert {path.read_bytes() for path in export.glob("[0-9]*")} == {data[:1000]}


def test_connections_with_much_data_waiting_follow_one_by_one(scratch, export, cleanup, data):
    server = cleanup.enter_context(Rated(scratch, export, "max-rate = 1"))
    writers = [cleanup.enter_context(Talk(server)) for _ in range(3)]
    in_debt(writers[0])
    for number, writer in enumerate(writers):
        file = writer.create(str(number))
        send_all(writer, [("Twrite", file, at * MIB, data) for at in range(20)])
    wait_for(lambda: sum(each["delayed"] for each in clients(server)) == 60, "the writes to wait")
    move_on(server)
    assert sum(each["delayed"] for each in clients(server)) == 59
    server.lift()
    for number, writer in enumerate(writers):
        assert [reply.count for reply in receive_all(writer, 20)] == [MIB] * 20
        assert (export / str(number)).read_bytes() == data * 20


@pytest.mark.parametrize("clunked", [0, 1], ids=["source", "target"])
def test_a_waiting_request_whose_fid_has_gone_ends_in_the_old_server(scratch, export, cleanup, data,
                                                                     clunked):
    server = cleanup.enter_context(Rated(scratch, export, "max-rate = 1"))
    with Talk(server, wire.DIALECT) as client:
        files = in_debt(client), client.create("copy")
        client.send("Tcopy", 1, files[0], 0, files[1], 0, 9)
        client.clunk(files[clunked])
        server.replace()
        assert len(server.servers()) == 2
        server.lift()
        assert client.receive().size == 9
        wait_for(lambda: len(server.servers()) == 1, "the connection to follow")
        assert client.stat("copy").size == 9


def test_a_mount_waits_without_taking_the_server_for_dead(serve, mount, export, data):
    """The second write waits for twice the mount's patience."""
    server = serve("--max-rate", "30K")
    mounted = mount(server, "reconnect_timeout=2")
    with no_faster_than(30 * KIB, 128 * KIB, 0), open(mounted.path / "new", "wb", 0) as file:
        for piece in data[:128 * KIB], b"end":
            file.write(piece)
            os.fsync(file.fileno())
    assert (export / "new").read_bytes() == data[:128 * KIB] + b"end"
    assert mounted.log() == "" and server.log().count("attached") == 1


def test_a_mount_whose_ping_is_not_read_still_gets_replies(serve, data):
    with Talk(serve("--max-rate", "1", "--max-requests", "2"), wire.DIALECT_2) as client:
        client.resume(ROOT, wire.FEATURES)
        send_all(client, [*[("Tread", in_debt(client), 0, 9)] * 2, ("Tflush", wire.NOTAG)])
        assert [client.receive().tag for _ in range(2)] == [1, 3]


@pytest.mark.parametrize("flag, value, hint", [
    ("--max-rate", "10M/s", "without /s"), ("--max-rate", "-1", "bytes a second"),
    ("--max-iops", "1.5", "whole number"), ("--max-peer-memory", "0", "above 0")])
def test_a_bad_value_is_explained(export, flag, value, hint):
    assert hint in run(program("ninepind"), "--check", flag, value, export, status=2).stderr
