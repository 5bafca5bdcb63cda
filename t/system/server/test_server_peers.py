"""Limits for each peer and in total: a peer that takes all it can leaves room for the others."""
import contextlib
import errno
import os
import resource
import socket
import subprocess
import threading

import pytest

import processes
import wire
from processes import program, wait_for
from talk import BOTH, ROOT, Talk, connect_as, errno_of
from trouble import (MIB, READ_LOCK, UNLOCK, await_log, clients, descriptors, figure, pipeline,
                     send_all, status_of)

ALICE, BOB = 4001, 4002
NEW = 1 << 20


@pytest.fixture
def join(root, export, cleanup):
    """join(server, uid) attaches as that local user. Everybody may write the files 0 to 999."""
    export.chmod(0o777)
    for number in range(1000):
        os.mknod(export / str(number))
        (export / str(number)).chmod(0o666)
    return lambda server, uid: cleanup.enter_context(
        Talk(connect_as(uid, server), wire.DIALECT, uid=uid))


def how_many(attempt, error=ConnectionError):
    """Calls attempt(0), attempt(1), ... Returns how many succeeded, and the failure."""
    for count in range(10_000):
        try:
            attempt(count)
        except error as failure:
            return count, failure
    pytest.fail("there is no limit")


def connect_all(server, uid, cleanup):
    def connect(_):
        if not cleanup.enter_context(wire.Client(connect_as(uid, server))).agreed:
            raise ConnectionError
    return how_many(connect)[0]


def open_all(client, first=0):
    count, failure = how_many(lambda number: client.open(str(first + number)), OSError)
    assert failure.errno == errno.EMFILE
    return count


def await_only_the_asker(server):
    nothing = {"connections": 1, "descriptors": 1, "memory": 16384, "watches": 0, "instances": 0}
    wait_for(lambda: status_of(server)["holds"] == nothing, "everything to be given back")


def test_connections_of_a_peer_and_in_total(join, serve, cleanup):
    server = serve("--max-peer-connections", "3", "--max-connections", "5")
    assert connect_all(server, ALICE, cleanup) == 3
    await_log(server, "--max-peer-connections")
    assert connect_all(server, BOB, cleanup) == 2
    await_log(server, "exceed --max-connections")


def test_max_connections_alone_is_for_one_peer_to_use(join, serve, cleanup):
    assert connect_all(serve("--max-connections", "100"), ALICE, cleanup) == 100


def test_by_default_a_peer_gets_4096_connections_and_the_next_finds_room(join, serve, cleanup):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    server = serve(prefix=["prlimit", "--nofile=8192"])
    assert connect_all(server, ALICE, cleanup) == 4096
    join(server, BOB).open("0")


def test_connections_cannot_take_the_last_descriptors(join, serve, cleanup):
    server = serve(prefix=["prlimit", "--nofile=512"])
    assert connect_all(server, ALICE, cleanup) in range(400, 512)
    join(server, BOB).open("0")
    assert "cannot accept" not in server.log()


def test_a_peer_gets_nearly_all_descriptors_and_leaves_some(join, serve):
    server = serve("--max-open-files", "9999", prefix=["prlimit", "--nofile=1024"])
    idler, hog = join(server, ALICE), join(server, ALICE)
    # Unopened fids fill the cache of another event loop, which has to make way.
    pipeline(idler, [("Twalk", ROOT, NEW + number, [str(number)]) for number in range(1000)])
    total = status_of(server)["limits"]["descriptors"]
    assert 2 * open_all(hog) in range(total * 9 // 10, total * 16 // 17 + 3)
    assert "leaves room for other peers" in server.log()
    assert open_all(join(server, ALICE)) == 0
    assert open_all(join(server, BOB), 500) >= 10
    assert "out of descriptors" not in server.log()


def test_descriptors_are_counted_over_a_peers_connections(join, serve):
    server = serve("--max-peer-descriptors", "22")
    first, second = join(server, ALICE), join(server, ALICE)
    files = [first.open(str(number)) for number in range(4)]
    assert open_all(second) == 6 and "--max-peer-descriptors" in server.log()
    assert errno_of(first.lock, files[0], READ_LOCK) == errno.ENOLCK
    first.lock(files[0], UNLOCK)
    assert open_all(join(server, BOB)) == 10
    first.close()
    wait_for(lambda: len(clients(server)) == 2, "the connection to end")
    assert open_all(second, 100) == 4


def test_what_is_counted_is_what_the_kernel_sees(join, serve):
    server = serve()
    before = descriptors(server)
    client = join(server, ALICE)
    files = [client.open(name, BOTH) for name in ("0", "0", "1")]
    for owner in range(3):
        client.lock(files[0], READ_LOCK, 0, 0, 1, owner)
    assert client.watch(ROOT, 1).vouched
    held = clients(server)[0]["holds"]
    assert (held["descriptors"], held["watches"], held["instances"]) == (1 + 5 + 3 + 1, 1, 1)
    wait_for(lambda: descriptors(server) == before + 10, "the server to have as many")
    client.close()
    await_only_the_asker(server)


def test_the_only_peer_of_a_server_leaves_no_room(join, export):
    ours, theirs = socket.socketpair()
    command = [program("ninepind"), *processes.SANDBOX_FLAGS, "--listen", "stdio",
               "--max-total-descriptors", "201", export]
    with theirs:
        server = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=subprocess.PIPE)
    with server, Talk(ours) as client:
        assert open_all(client) == 100
        client.close()
        log = server.stderr.read().decode()
    assert log.count("\n") == 1 and "--max-total-descriptors" in log


def test_fids_count_as_memory(join, serve):
    server = serve("--max-peer-memory", "256K")
    client = join(server, ALICE)
    count, failure = how_many(lambda _: client.find(), OSError)
    assert failure.errno == errno.ENOMEM and count in range(500, 700)
    assert "--max-peer-memory" in server.log()
    assert errno_of(client.xattrcreate, 1, "user.a", 60_000) == errno.ENOMEM
    join(server, BOB).find()
    # Waiting would not free the fids, so data must still get through.
    client.walk(1, 1, ["0"])
    client.lopen(1, BOTH)
    assert client.write(1, 0, bytes(MIB)).count == len(client.read(1, 0, MIB).data) == MIB


@pytest.mark.unsanitized
@pytest.mark.parametrize("payload", ["inline", "separate"])
def test_unfinished_messages_wait_in_the_socket(join, serve, payload):
    server = serve("--max-peer-memory", "8M", "--payload", payload)
    crowd = [join(server, ALICE) for _ in range(60)]
    messages = [wire.encode("Twrite", 1, client.open("0", BOTH), 0, bytes(MIB)) for client in crowd]
    before, finish = figure(server, "VmRSS"), threading.Event()

    def send(client, message):
        client.socket.sendall(message[:-1])
        finish.wait()
        client.socket.sendall(message[-1:])

    senders = [threading.Thread(target=send, args=pair) for pair in zip(crowd, messages)]
    try:
        for sender in senders:
            sender.start()
        wait_for(lambda: status_of(server)["holds"]["memory"] > 6 * MIB, "the memory to be used")
        other = join(server, BOB)
        assert other.write(other.open("1", BOTH), 0, bytes(MIB)).count == MIB
    finally:
        finish.set()
        for sender in senders:
            sender.join()
    assert [client.receive().count for client in crowd] == [MIB] * 60
    assert figure(server, "VmHWM") - before < 40 * MIB


@pytest.mark.unsanitized
def test_unread_replies_of_many_connections_are_bounded(join, serve, export):
    (export / "0").write_bytes(bytes(MIB))
    server = serve("--max-peer-memory", "8M")
    crowd = [join(server, ALICE) for _ in range(60)]
    before = figure(server, "VmRSS")
    for client in crowd:
        send_all(client, [("Tread", client.open("0"), 0, MIB)] * 12)
    wait_for(lambda: status_of(server)["operations"].get("Tread") == 720, "the reads to arrive")
    wait_for(lambda: status_of(server)["holds"]["memory"] > 6 * MIB, "the sockets to be full")
    sizes = []
    readers = [threading.Thread(target=lambda client=client: sizes.extend(
        len(client.receive().data) for _ in range(12))) for client in crowd]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    assert sizes == [MIB] * 720
    assert figure(server, "VmHWM") - before < 48 * MIB


def watch_all(client, count):
    return [client.watch(client.find(f"d{number}"), number).vouched for number in range(count)]


def test_watches_and_instances(join, serve, export):
    for number in range(6):
        (export / f"d{number}").mkdir()
    server = serve("--max-peer-watches", "4", "--max-total-watches", "6",
                   "--max-peer-instances", "2")
    first, second, third = (join(server, ALICE) for _ in range(3))
    assert watch_all(first, 1) + watch_all(second, 1) + watch_all(third, 1) == [1, 1, 0]
    assert "--max-peer-instances" in server.log()
    second.clunk(1)
    assert watch_all(second, 5) == [1, 1, 1, 0, 0] and "--max-peer-watches" in server.log()
    assert watch_all(join(server, BOB), 3) == [1, 1, 0] and "--max-total-watches" in server.log()
    assert first.watch(1, 99).vouched  # the same one again


def test_a_quarter_of_inotify_is_left_to_the_users_programs(serve, export, cleanup):
    for number in range(14):
        (export / f"d{number}").mkdir()
    script = 'echo 16 | tee /proc/sys/user/max_inotify_{watches,instances} && exec "$@"'
    server = serve(prefix=["unshare", "--user", "--map-root-user", "bash", "-c", script, "-"],
                   squash_root=False)
    assert status_of(server)["limits"]["instances"] == 12
    client = cleanup.enter_context(Talk(server, wire.DIALECT))
    assert sum(watch_all(client, 14)) == 12
    processes.run("nsenter", "--user", "--preserve-credentials", f"--target={server.pid}", "tee",
                  "/proc/sys/user/max_inotify_watches", input="100")
    assert sum(watch_all(client, 14)) == 14


@pytest.mark.parametrize("how", ["--upgrade", "--reload"])
def test_counts_and_limits_outlive_a_hand_over(join, serve, scratch, export, cleanup, how):
    config = scratch / "conf"
    limits = "max-peer-connections = 3\nmax-peer-watches = 2\nmax-peer-descriptors = {}\n"
    config.write_text(limits.format(20) + f"[export a]\npath = {export}\n")
    for number in range(3):
        (export / f"d{number}").mkdir()
    server = serve("--config", config, exports=[])
    first, second = join(server, ALICE), join(server, ALICE)
    stranger = cleanup.enter_context(wire.Client(connect_as(ALICE, server)))
    files = [first.open(name, BOTH) for name in ("0", "0", "1")]
    first.lock(files[0], READ_LOCK)
    first.xattrcreate(first.find("2"), "user.a", 60_000)
    assert watch_all(first, 3) == [1, 1, 0] and open_all(second) == 5

    def seen():
        return [(each["id"], each["exports"], each["holds"]) for each in clients(server)]

    before, old = seen(), server.pid
    server.replace(how)
    assert server.pid != old and seen() == before and "disconnected" not in server.log()
    assert open_all(second, 100) == connect_all(server, ALICE, cleanup) == 0
    assert not first.watch(first.find("d2"), 9).vouched

    config.write_text(config.read_text().replace("= 20", "= 26"))
    server.replace(how)
    assert open_all(second, 200) == 3
    with contextlib.suppress(ConnectionError):
        stranger.send("Twrite", 0, 0, 0, bytes(9000))
    assert stranger.receive() is None
    processes.run(program("ninepin"), "disconnect", server.address, before[0][0])
    second.close()
    await_only_the_asker(server)
    assert f"client {before[1][0]} disconnected: it closed" in server.log()


def test_only_small_messages_before_an_attach(serve, export):
    server = serve()
    with wire.Client(processes.connect(server.address)) as client:
        assert errno_of(client.write, 0, 0, bytes(8192 - 23)) == errno.EBADF
        with contextlib.suppress(ConnectionError):
            client.send("Twrite", 0, 0, 0, bytes(8192 - 22))
        assert client.receive() is None
    await_log(server, "more than 8 KiB before it had attached")
    with Talk(server, aname=str(export) + "/." * 2000) as client:
        assert client.write(client.create("f"), 0, bytes(MIB)).count == MIB


def test_a_peer_that_has_not_attached_cannot_pile_up_replies(serve):
    server = serve()
    with wire.Client(processes.connect(server.address)) as client:
        client.socket.settimeout(0.5)
        with pytest.raises(TimeoutError):
            client.socket.sendall(wire.encode("Tflush", 1, 2) * MIB)
        assert clients(server)[0]["holds"]["memory"] < 64 * 1024
