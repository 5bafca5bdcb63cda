"""Connections take turns, on the event loop and at the worker threads."""
import re

import wire
from talk import ROOT, Talk
from trouble import ONE_CPU, Faulty, receive_all, send_all, stopped


def order_of(server, kind):
    """The connection of each traced reply of that kind."""
    return [int(number) for number in re.findall(rf"#(\d+) -> {kind}", server.log())]


def test_a_request_does_not_wait_for_the_rest_of_anothers_turn(serve):
    server = serve("--trace", prefix=ONE_CPU)
    with Talk(server) as first, Talk(server) as second:
        with stopped(server):
            for client in first, second:
                send_all(client, [("Tgetattr", ROOT)] * 60)
        receive_all(first, 60)
        receive_all(second, 60)
    order = order_of(server, "Rgetattr")
    assert order[:60].count(1) in range(15, 46), order


def test_backlogs_share_the_worker_threads(serve, export, scratch, cleanup):
    disk = cleanup.enter_context(Faulty(scratch, export / "sick"))
    (disk.store / "f").touch()
    server = serve("--trace", prefix=ONE_CPU)
    with Talk(server) as first, Talk(server) as second:
        files = [client.open("sick/f") for client in (first, second)]
        with stopped(disk):
            for client, file in zip((first, second), files):
                send_all(client, [("Tfsync", file)] * 400)
                client.flush(wire.NOTAG)
        receive_all(first, 400)
        receive_all(second, 400)
    order = order_of(server, "Rfsync")
    assert order[:400].count(2) in range(100, 301), order


def has_started(client, tag):
    """Flushes a request. One that has no thread yet is dropped, and its Rflush comes at once."""
    client.send("Tflush", 1000 + tag, tag)
    client.send("Tflush", 0, wire.NOTAG)
    if client.receive().tag == 0:
        return True
    client.receive()
    return False


def test_each_connection_gets_a_thread_beside_a_flood_up_to_a_limit(serve, export, scratch,
                                                                    cleanup):
    disk = cleanup.enter_context(Faulty(scratch, export / "sick"))
    (disk.store / "f").touch()
    server = serve(prefix=ONE_CPU)
    flooder, *others = [cleanup.enter_context(Talk(server)) for _ in range(21)]
    files = {client: client.open("sick/f") for client in (flooder, *others)}

    def sync(client, count):
        send_all(client, [("Tfsync", files[client])] * count)
        client.stat("")

    with stopped(disk):
        sync(flooder, 100)
        for client in others:
            sync(client, 2)
        assert [has_started(flooder, tag) for tag in (16, 17)] == [True, False]
        assert not any(has_started(client, 2) for client in others)
        assert [has_started(client, 1) for client in others] == [True] * 16 + [False] * 4
