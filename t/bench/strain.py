"""The server under strain: a dead file system in the export, and costly clients."""
import contextlib
import os
import resource
import select
import statistics
import time
from collections.abc import Sequence

import rig
from report import ROUNDS, Table, number, selected
from rig import KIB, MIB, processes

import wire
from trouble import stopped

STUCK = 200
PATIENCE = 2  # seconds
TARGET_MS = 50
ROOT, DEAD, FILE, FIRST_FID = range(4)


def attach(server: processes.Daemon, version: str = wire.PLAIN) -> wire.Client:
    client = wire.Client(processes.connect(server.address), version)
    client.attach(ROOT, wire.NOFID, "", server.aname, os.geteuid())
    return client


def open_file(client: wire.Client, fid: int, name: str, directory: int = ROOT) -> None:
    client.walk(directory, fid, [name])
    client.lopen(fid, 0)


def latencies(client: wire.Client) -> list[float]:
    """Milliseconds for each of many reads."""
    found = []
    for _ in range(200):
        start = time.perf_counter()
        assert client.read(FILE, 0, 100).data == b"healthy"
        found.append((time.perf_counter() - start) * 1e3)
    return found


def beside_stuck_reads(same: bool) -> list[float]:
    with rig.workplace(rig.MEMORY) as export, rig.workplace(rig.MEMORY) as backing:
        (export / "file").write_text("healthy")
        for index in range(STUCK):
            (backing / str(index)).write_text("stuck")
        flags = [] if os.geteuid() == 0 else ["--no-allow-other"]
        # A mount point is made beside the first argument, which puts this one in the export.
        dead = rig.PeerMount(export / "file", processes.tool("bindfs"), *flags, backing)
        with rig.running(dead), rig.running(rig.ninepind(export)) as server, \
                attach(server) as first, attach(server) as second:
            observer = first if same else second
            open_file(observer, FILE, "file")
            first.walk(ROOT, DEAD, dead.path.relative_to(export).parts)
            for index in range(STUCK):
                open_file(first, FIRST_FID + index, str(index), DEAD)
            with stopped(dead):
                first.socket.sendall(b"".join(
                    wire.encode("Tread", 1 + index, FIRST_FID + index, 0, 100)
                    for index in range(STUCK)))
                found = latencies(observer)
                assert not select.select([first.socket], [], [], 0)[0], "the reads did not hang"
            assert all(first.receive().data == b"stuck" for _ in range(STUCK))
            return found


def hang(patterns: Sequence[str]) -> None:
    """diod does not walk into a mount, so it has no part in this."""
    table = Table(f"Reading a healthy file while {STUCK} reads hang: ms",
                  {"": -18, "median": 7, "most": 7, f"within {TARGET_MS}": 10})
    for name, same in ("same connection", True), ("another connection", False):
        if selected(name, patterns):
            found = [latency for _ in range(ROUNDS) for latency in beside_stuck_reads(same)]
            table.row(name, number(statistics.median(found)), number(max(found)),
                      "met" if max(found) <= TARGET_MS else "MISSED")


def idle_connections(server: processes.Daemon, count: int, stack: contextlib.ExitStack) -> float:
    for _ in range(count):
        stack.enter_context(attach(server))
    return count * KIB


def unopened_fids(server: processes.Daemon, count: int, stack: contextlib.ExitStack) -> float:
    client = stack.enter_context(attach(server))
    for start in range(0, count, 100):
        batch = range(start, min(start + 100, count))
        client.socket.sendall(b"".join(
            wire.encode("Twalk", index - start, ROOT, FIRST_FID + index, [str(index)])
            for index in batch))
        assert all(client.receive().kind == "Rwalk" for _ in batch)
    return count


def unread_replies(server: processes.Daemon, count: int, stack: contextlib.ExitStack) -> float:
    client = stack.enter_context(attach(server))
    open_file(client, FILE, "large")
    client.socket.settimeout(PATIENCE)
    with contextlib.suppress(TimeoutError):
        client.socket.sendall(b"".join(wire.encode("Tread", tag, FILE, 0, client.agreed.msize - 24)
                                       for tag in range(count)))
    time.sleep(rig.SCALE)
    return MIB


def memory(patterns: Sequence[str]) -> None:
    """Each strain returns what the server's growth is to be divided by."""
    strains = [("idle connections, KiB each", idle_connections, 1000, 32),
               ("fids of as many files, bytes each", unopened_fids, 100000, 512),
               ("full reads never collected, MiB", unread_replies, 5000, 64)]
    table = Table("Growth of the server's resident memory",
                  {"": -40, "ninepind": 8, "diod": 8, "under": 5, " ": -6})
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name, strain, full_count, limit in strains:
        if not selected(name, patterns):
            continue
        count = round(full_count * rig.SCALE)
        costs = []
        with rig.workplace(rig.MEMORY) as export:
            (export / "large").write_bytes(bytes(MIB))
            for index in range(count):
                (export / str(index)).touch()
            # diod is too slow at making that many fids.
            for start in [rig.ninepind] + [rig.diod] * (strain is not unopened_fids):
                with rig.running(start(export)) as server, contextlib.ExitStack() as stack:
                    stack.enter_context(attach(server))
                    before = rig.memory(server.pid)
                    unit = strain(server, count, stack)
                    costs.append((rig.memory(server.pid) - before) / unit)
        table.row(f"{count} {name}", number(costs[0]), number(costs[1]) if costs[1:] else "-",
                  str(limit), "met" if costs[0] < limit else "MISSED")
