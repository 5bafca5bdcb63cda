"""Messages that are not what they say, and what a client can do to the log."""
import errno
import json
import re
import struct
import time

import pytest

import processes
import wire
from talk import BOTH, ROOT, Talk, errno_of
from trouble import ONE_CPU, await_log, chain_of, pipeline, send_all

FILE, NEW = 1, 2
MSIZE = 8192


def frame(number, body=b"", size=None):
    return struct.pack("<IBH", 7 + len(body) if size is None else size, number, 1) + body


def request(kind, *values):
    return wire.encode(kind, 1, *values)


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def client(server, cleanup):
    client = cleanup.enter_context(Talk(server, wire.DIALECT, msize=MSIZE))
    client.write(client.create("f"), 0, b"data")
    return client


def test_a_bad_message_gets_an_error_and_changes_nothing(client, server, export):
    step = request("Tunlinkat", ROOT, "f")
    lies = {
        "unknown type": (frame(255), errno.EOPNOTSUPP),
        "Topen of 9P2000": (frame(112, bytes(5)), errno.EOPNOTSUPP),
        "a reply": (request("Rclunk"), errno.EOPNOTSUPP),
        "no body": (frame(116), errno.EPROTO),
        "a byte too many": (frame(76, step[7:] + b"\0"), errno.EPROTO),
        "a string past the end": (frame(76, struct.pack("<IH5s", ROOT, 0xFFFF, b"f")),
                                  errno.EPROTO),
        "more names than given": (frame(110, struct.pack("<IIH", ROOT, NEW, 9)), errno.EPROTO),
        "17 names": (request("Twalk", ROOT, NEW, ["."] * 17), errno.EPROTO),
        "more data than given": (frame(118, struct.pack("<IQI1s", FILE, 0, 0xFFFFFFFF, b"x")),
                                 errno.EPROTO),
        "less data than given": (frame(118, struct.pack("<IQI2s", FILE, 0, 1, b"xx")),
                                 errno.EPROTO),
        "a long name": (request("Tmkdir", ROOT, "n" * 256), errno.ENAMETOOLONG),
        "a long target": (request("Tsymlink", ROOT, "l", "t" * 4096), errno.ENAMETOOLONG),
        "a negative offset": (request("Twrite", FILE, 1 << 63, b"x"), errno.EINVAL),
        "an offset that overflows": (request("Twrite", FILE, (1 << 63) - 1, b"xx"), errno.EINVAL),
        "a negative size": (request("Tsetattr", FILE, 8, 0, 0, 0, 1 << 63), errno.EINVAL),
        "a vast attribute": (request("Txattrcreate", ROOT, "user.a", (1 << 64) - 1), errno.E2BIG),
        "an unknown fid": (request("Tread", 77, 0, 1), errno.EBADF),
        "an unopened fid": (request("Tread", ROOT, 0, 1), errno.EBADF),
        "a second open": (request("Tlopen", FILE, BOTH), errno.EBADF),
        "a walk to a fid in use": (request("Twalk", ROOT, FILE, []), errno.EBADF),
        "a walk to NOFID": (request("Twalk", ROOT, wire.NOFID, []), errno.EBADF),
        "an attach to a fid in use": (request("Tattach", FILE, wire.NOFID), errno.EBADF),
        "an xattrwalk to a fid in use": (request("Txattrwalk", ROOT, FILE), errno.EBADF),
        "an empty chain": (request(*chain_of()), errno.EPROTO),
        "33 steps": (request("Tchain", wire.NONUNAME, 0, [], step * 33), errno.EPROTO),
        "a step cut short": (request("Tchain", wire.NONUNAME, 0, [], step + step[:-1]),
                             errno.EPROTO),
    }
    outcomes = {}
    for name, (data, _) in lies.items():
        client.socket.sendall(data)
        outcomes[name] = getattr(client.receive(), "ecode", None)
    assert outcomes == {name: error for name, (_, error) in lies.items()}
    assert client.read(FILE, 0, 0xFFFFFFFF).data == b"data"
    assert [path.name for path in export.iterdir()] == ["f"]
    assert "type 255 that is unknown" in server.log()
    assert "type 116 that is malformed" in server.log()


def test_a_large_write_whose_count_lies(serve, export):
    with Talk(serve("--payload", "separate")) as client:
        file = client.create("f")
        for count in 1, 999_999, 1_000_001, 0xFFFFFFFF:
            head = struct.pack("<IQI", file, 0, count)
            client.socket.sendall(frame(118, head + bytes(1_000_000)))
            assert client.receive().ecode == errno.EPROTO
        assert client.getattr(file).size == 0


def test_a_write_that_is_cut_short_is_not_applied(client, server, export):
    client.socket.sendall(request("Twrite", FILE, 0, bytes(8000))[:-1])
    client.close()
    server.stop()
    assert (export / "f").read_bytes() == b"data"


@pytest.mark.parametrize("data, words", [
    (frame(116, size=0), "size is below 7"), (frame(116, size=6), "size is below 7"),
    (frame(118, size=MSIZE + 1), "above msize"), (frame(118, size=0xFFFFFFFF), "above msize"),
    (b"GET / HTTP/1.1\r\n\r\n", "is this 9P?"),
    (request("Tchanges", 4096) + request("Tgetattr", ROOT), "tag that was in use"),
], ids=["size 0", "size 6", "past msize", "4 GiB", "HTTP", "tag in use"])
def test_lost_framing_ends_that_connection_alone(client, server, data, words):
    with Talk(server, wire.DIALECT, msize=MSIZE) as liar:
        liar.socket.sendall(data)
        assert liar.receive() is None
    await_log(server, words)
    assert client.read(FILE, 0, 9).data == b"data"


def test_nothing_works_before_a_version_is_agreed(server):
    with wire.Client(processes.connect(server.address), version=None) as client:
        assert errno_of(client.attach, ROOT, wire.NOFID) == errno.EPROTO
        assert errno_of(client.version, 100, wire.PLAIN) == errno.EMSGSIZE
        assert client.version(MSIZE, "9P2000").version == "unknown"
        assert errno_of(client.attach, ROOT, wire.NOFID) == errno.EPROTO


def test_two_requests_cannot_both_take_one_fid(client):
    send_all(client, [("Twalk", ROOT, NEW, ["f"])] * 2)
    assert sorted(client.receive().kind for _ in range(2)) == ["Rlerror", "Rwalk"]
    send_all(client, [("Tlopen", NEW, BOTH)] * 2)
    assert sorted(client.receive().kind for _ in range(2)) == ["Rlerror", "Rlopen"]
    assert json.loads(client.status(MSIZE).data)["clients"][0]["open_files"] == 2


def test_control_characters_reach_the_log_escaped(serve):
    text = "\nninepind: forged\x1b[2J\x7f\u009b\udcff%s%n"
    server = serve("--trace")
    with Talk(server) as client:
        assert errno_of(client.attach, NEW, wire.NOFID, text, text) == errno.ENOENT
        client.symlink(ROOT, text, text, wire.NONUNAME)
        assert client.version(MSIZE, text).version == "unknown"
    log = (server.home / "log").read_bytes()
    assert re.fullmatch(rb"(ninepind: [ -~]*\n)*", log) and b"\nninepind: forged" not in log
    for words in b"refused to attach", b"offered":
        assert words + rb' "\x0aninepind: forged\x1b[2J\x7f\xc2\x9b\xff%s%n"' in log


def test_a_client_cannot_flood_the_log(serve):
    server = serve(prefix=ONE_CPU)
    before, start = server.log().count("\n"), time.monotonic()
    with Talk(server) as client:
        pipeline(client, [("Tattach", NEW, wire.NOFID, "", "x" * 999), ("Rclunk",)] * 500)
    for _ in range(200):
        with Talk(server) as client:
            client.socket.sendall(bytes(7))
            assert client.receive() is None
    logged, seconds = server.log().splitlines()[before:], time.monotonic() - start
    events = [line for line in logged if re.search(r": (client \d+|\d+ attaches) ", line)]
    lines = [line for line in logged if line not in events]
    assert 100 <= len(events) <= 101 + 2 * seconds
    assert 10 <= len(lines) <= 10 * (1 + seconds // 5)
    assert "dropping such messages" in lines[9] and max(map(len, lines)) < 500
