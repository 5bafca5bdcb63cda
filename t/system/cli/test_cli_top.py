"""ninepin top: its arithmetic on a made-up status, and its view of a real server."""
import errno
import json
import re

import pytest

import wire
from liar import Liar
from processes import connect, program, run
from terminal import on_terminal

SECOND = 10**9
PEER = 'pe"er\\\x1b[2J\n'


def sample(seconds, requests, latency):
    counters = {"requests": requests, "errors": requests // 10, "bytes_read": requests * 2048,
                "bytes_written": requests * 1024, "latency_ns": 5 * SECOND, "latency": latency}
    return {"version": "1.2", "uptime_ns": seconds * SECOND, "connections_total": 7,
            "totals": counters, "operations": {"Tread": requests}, "clients_omitted": 2,
            "clients": [{"id": 4, "peer": PEER, "dialect": True, "age_ns": seconds * SECOND,
                         "fids": 11, "open_files": 3, "in_flight": 2, "counters": counters,
                         "exports": ["a", "b\x1b"], "stuck_count": 1,
                         "stuck": [{"type": "Tread", "name": "slow", "age_ns": 3 * SECOND}]}]}


FIRST = sample(10, 1000, [0, 500, 400, 95, 5, 0])
LATER = sample(12, 2000, [0, 500, 400, 95, 1005, 0])


@pytest.fixture
def telling(scratch, cleanup):
    """The address of a server that gives these answers to Tstatus, and then repeats the last."""
    def start(*answers):
        queue = [answer if isinstance(answer, int) else
                 {"data": answer if isinstance(answer, bytes) else json.dumps(answer)}
                 for answer in answers]
        return cleanup.enter_context(Liar(
            scratch / "socket", {},
            status=lambda *_: queue.pop(0) if len(queue) > 1 else queue[0])).address
    return start


def top(address, *flags, **options):
    return run(program("ninepin"), "top", address, *flags, **options)


def metrics(address):
    lines = top(address, "--prometheus").stdout.splitlines()
    for line in lines:
        assert re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+(\{(\w+="([^"\\]|\\["\\n])*",?)+\})? [\d.]+',
                            line)
    return {name: float(value) for name, _, value in
            (line.rpartition(" ") for line in lines if line[0] != "#")}


def test_once_averages_since_the_start(telling):
    text = re.sub(" +", " ", top(telling(FIRST), "--once").stdout)
    assert "ninepind 1.2, up 10 s, 3 connected; 1000 requests, 100 errors\n" in text
    assert ' 100 200 KiB 100 KiB 2 us 8 us 10 11 2 1 pe"er\\\\x1b[2J\\x0a 4 a, b\\x1b\n' in text
    assert 'Stuck for 3.0 s: Tread "slow" from pe' in text
    assert "Tread 100\n" in text and "and 2 more\n" in text


def test_the_live_view_shows_the_last_interval(telling):
    status, shown = on_terminal(program("ninepin"), "top", telling(FIRST, LATER),
                                until=lambda shown: shown.count(b"more") >= 2)
    frames = re.sub(b" +", b" ", shown).split(b"\x1b[H\x1b[2J")
    assert status == 0 and b" 500 1000 KiB 500 KiB 16 us 16 us 50 11 2 1 (all)" in frames[2]
    assert not any(b"\x1b" in frame for frame in frames)


def test_json_adds_percentiles(telling):
    status = json.loads(top(telling(FIRST), "--json").stdout)
    for counters in (status["totals"], status["clients"][0]["counters"]):
        assert counters.pop("latency_percentiles_ns") == {"50": 2000, "90": 4000, "99": 8000}
    assert status == FIRST


def test_prometheus(telling):
    found = metrics(telling(FIRST))
    buckets = [value for name, value in found.items() if "_bucket" in name]
    assert buckets == [0, 500, 900, 995, 1000, 1000]
    assert found['ninepin_request_duration_seconds_bucket{le="0.000004"}'] == 900
    assert found["ninepin_request_duration_seconds_sum"] == 5
    assert found['ninepin_operations_total{type="Tread"}'] == 1000
    assert found[r'ninepin_client_fids{id="4",peer="pe\"er\\\\x1b[2J\\x0a"}'] == 11
    assert (found["ninepin_clients"], found["ninepin_read_bytes_total"]) == (3, 2048000)


@pytest.mark.parametrize("answer, cause", [
    (b"{", "makes no sense"), (b"[" * 500_000, "makes no sense"), ([], "makes no sense"),
    (errno.EPERM, "trusted local peers"),
], ids=["cut", "deep", "array", "refused"])
def test_a_useless_status_is_an_error(telling, answer, cause):
    assert cause in top(telling(answer), "--once", status=1).stderr


def test_fields_of_the_wrong_type_read_as_zero(telling):
    address = telling({"totals": {"requests": -5, "errors": "x", "latency": [2**63 - 1] * 999},
                       "version": 3, "operations": [], "clients": [7, {"stuck": [None]}]})
    assert "2 connected; 0 requests, 0 errors" in top(address, "--once").stdout
    assert json.loads(top(address, "--json").stdout)["clients"][0] == 7
    assert metrics(address)["ninepin_requests_total"] == 0


def test_another_server_is_named_as_such(diod):
    assert "is not a ninepind" in top(diod.address, "--once", status=1).stderr


def test_a_real_server_counts_its_clients(serve, export):
    (export / "f").write_bytes(bytes(3000))
    address = serve().address
    with wire.Client(connect(address)) as client:
        client.attach(0, wire.NOFID, n_uname=export.stat().st_uid)
        client.walk(0, 1, ["f"])
        client.lopen(1)
        client.read(1, 0, 4096)
        with pytest.raises(FileNotFoundError):
            client.walk(0, 2, ["absent"])
        clients = json.loads(top(address, "--json").stdout)["clients"]
        assert [(each["fids"], each["open_files"], each["counters"]["errors"])
                for each in clients if not each["dialect"]] == [(2, 1, 1)]
        found = metrics(address)
        assert found["ninepin_read_bytes_total"] == 3000
        assert found['ninepin_operations_total{type="Twalk"}'] == 2
        assert "1 errors" in top(address, "--once").stdout
