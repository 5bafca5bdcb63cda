"""Tordered: changes that are sent without waiting run in the order of their arrival."""
import errno
import os

import pytest

import wire
from processes import hand_over, wait_for
from succession import move_on
from talk import BOTH, EXCLUSIVE, ROOT, WRITE, Talk, errno_of
from trouble import Faulty, chain_of, clients, send_all, stopped


def ordered(*steps):
    return "Tordered", *chain_of(*steps)[1:]


def join(server):
    client = Talk(server, wire.DIALECT_2)
    assert client.resume(ROOT, wire.FEATURES | wire.ORDER).features & wire.ORDER
    return client


def errors_in(reply):
    return [step.ecode for step in wire.steps(reply.data) if step.kind == "Rlerror"]


def test_each_may_use_the_fids_of_those_before(serve, export):
    requests, directory = [], ROOT
    for depth in range(50):
        inner, file = 100 + 2 * depth, 101 + 2 * depth
        requests += [ordered(("Tmkdir", directory, "d", 0o755, wire.NONUNAME),
                             ("Twalk", directory, inner, ["d"])),
                     ordered(("Twalk", inner, file, []),
                             ("Tlcreate", file, "f", BOTH, 0o644, wire.NONUNAME)),
                     ("Twrite", file, 0, b"first "), ordered(("Tappend", file, b"%d" % depth))]
        directory = inner
    with join(serve()) as client:
        send_all(client, requests)
        replies = [client.receive() for _ in requests]
    assert [reply.tag for reply in replies] == list(range(1, len(requests) + 1))
    for depth in range(50):
        assert export.joinpath(*["d"] * (depth + 1), "f").read_bytes() == b"first %d" % depth


def test_what_rests_on_a_failure_fails_too(serve, export):
    (export / "f").write_text("the host's")
    hand_over(export)
    with join(serve()) as client:
        send_all(client, [ordered(("Twalk", ROOT, 1, []),
                                  ("Tlcreate", 1, "f", WRITE | EXCLUSIVE, 0o644, wire.NONUNAME)),
                          ordered(("Twrite", 1, 0, b"ours")),
                          ordered(("Tmkdir", ROOT, "other", 0o755, wire.NONUNAME))])
        assert [errors_in(client.receive()) for _ in range(3)] == [
            [errno.EEXIST], [errno.EBADF], []]
    assert (export / "f").read_text() == "the host's"


@pytest.mark.parametrize("end", ["answers", "flush", "hang-up"])
def test_a_write_that_hangs_holds_up_only_changes(end, serve, scratch, export, cleanup):
    faulty = cleanup.enter_context(Faulty(scratch, export / "slow"))
    (faulty.store / "f").touch()
    hand_over(faulty.store)
    server = serve()
    with join(server) as client:
        file = client.open("slow/f", WRITE)
        with stopped(faulty):
            send_all(client, [("Twrite", file, 0, b"x"),
                              *(ordered(("Tmkdir", ROOT, name, 0o755, wire.NONUNAME))
                                for name in "ab")])
            assert client.getattr(ROOT).kind == "Rgetattr"
            assert os.listdir(export) == ["slow"]
            if end == "flush":
                client.flush(2)
            if end == "hang-up":
                client.close()
                wait_for(lambda: all(c["in_flight"] <= 1 for c in clients(server)), "the end")
        if end == "hang-up":
            wait_for(lambda: not clients(server), "the session to end")
        else:
            tags = [1, 2, 3] if end == "answers" else [1, 3]
            assert [client.receive().tag for _ in tags] == tags
    made = {"answers": ["a", "b"], "flush": ["b"], "hang-up": []}[end]
    assert sorted(os.listdir(export)) == made + ["slow"]


def appends(file, pieces):
    """Only every other one is a Tordered, which is enough to fix the order of all."""
    return [ordered(("Tappend", file, piece)) if number % 2 else ("Tappend", file, piece)
            for number, piece in enumerate(pieces)]


def test_the_line_moves_to_a_successor_with_the_request_that_it_waits_for(serve, export):
    pieces = [b"%d," % number * (50_000 if number % 7 == 0 else 1) for number in range(20)]
    server = serve()
    with join(server) as client:
        file = client.create("f")
        client.watch(ROOT, 1)
        (export / "unreported").mkdir()
        send_all(client, [ordered(("Tappend", file, b"a"), ("Tbarrier",), ("Tappend", file, b"b")),
                          *appends(file, pieces), ("Tappend", file, b"flushed")])
        client.getattr(ROOT)
        wait_for(lambda: (export / "f").read_bytes() == b"a", "the first step")
        for _ in range(2):
            move_on(server)
        client.flush(len(pieces) + 2)
        assert (export / "f").read_bytes() == b"a"
        client.send("Tchanges", 99, 8192)
        replies = [client.receive() for _ in range(len(pieces) + 2)]
        assert [reply.tag for reply in replies] == [99, *range(1, len(pieces) + 2)]
        assert replies[1].kind == "Rordered" and not errors_in(replies[1])
    assert (export / "f").read_bytes() == b"ab" + b"".join(pieces)


@pytest.mark.parametrize("flags", [[], ["--max-iops", "2000"]], ids=["free", "paced"])
def test_the_order_holds_through_hand_overs(serve, export, flags):
    server, sent = serve(*flags), []
    with join(server) as client:
        file = client.create("f")
        for _ in range(10):
            pieces = [b"%d," % number for number in range(len(sent), len(sent) + 500)]
            sent += pieces
            send_all(client, appends(file, pieces))
            server.replace()
            assert [client.receive().tag for _ in pieces] == list(range(1, len(pieces) + 1))
    assert (export / "f").read_bytes() == b"".join(sent)


def test_it_needs_the_feature(serve):
    with Talk(serve(), wire.DIALECT_2) as client:
        client.resume(ROOT, wire.FEATURES)
        assert errno_of(client.ordered, *ordered(("Tgetattr", ROOT))[1:]) == errno.EOPNOTSUPP
