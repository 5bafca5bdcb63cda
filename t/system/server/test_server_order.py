"""Tordered: changes that are sent without waiting run in the order of their arrival."""
import errno
import os

import pytest

import wire
from processes import hand_over, wait_for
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


def test_it_needs_the_feature(serve):
    with Talk(serve(), wire.DIALECT_2) as client:
        client.resume(ROOT, wire.FEATURES)
        assert errno_of(client.ordered, *ordered(("Tgetattr", ROOT))[1:]) == errno.EOPNOTSUPP
