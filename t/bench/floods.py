"""A quiet client's latency while another client floods the server."""
import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import NamedTuple

import rig
from report import Table, alternate, number, selected
from rig import KIB, MIB, processes
from strain import FILE, FIRST_FID, ROOT, TARGET_MS, attach, open_file

import wire

DEPTH = 300
SECONDS = 2 * rig.SCALE
PAUSE = 0.002
COPY_SIZE = max(round(64 * rig.SCALE), 1) * MIB
ENTRIES = 2000
OTHER_NINEPIND = os.environ.get("BENCH_OTHER_SERVER")

# A message's kind and fields, such as ("Tfsync", 5).
Request = tuple[object, ...]


def opened(client: wire.Client, index: int, name: str, flags: int = os.O_RDONLY) -> int:
    client.walk(ROOT, FIRST_FID + index, [name])
    client.lopen(FIRST_FID + index, flags)
    return FIRST_FID + index


def copies(client: wire.Client, export: Path) -> list[Request]:
    (export / "from").write_bytes(b"x" * COPY_SIZE)
    (export / "to").touch()
    rig.hand_over(export)
    source, target = opened(client, 0, "from"), opened(client, 1, "to", os.O_RDWR)
    return [("Tcopy", source, 0, target, 0, COPY_SIZE)] * DEPTH


def syncs(client: wire.Client, export: Path) -> list[Request]:
    for index in range(DEPTH // 2):
        (export / str(index)).touch()
    rig.hand_over(export)
    files = [opened(client, index, str(index), os.O_RDWR) for index in range(DEPTH // 2)]
    return [request for file in files
            for request in (("Twrite", file, 0, bytes(32 * KIB)), ("Tfsync", file))]


def reads(client: wire.Client, export: Path) -> list[Request]:
    (export / "large").write_bytes(b"x" * MIB)
    return [("Tread", opened(client, 0, "large"), 0, client.agreed.msize - 24)] * DEPTH


def listings(kind: str, client: wire.Client, export: Path) -> list[Request]:
    (export / "wide").mkdir()
    for index in range(ENTRIES):
        (export / f"wide/{index}").touch()
    return [(kind, opened(client, index, "wide"), 0, 60 * KIB) for index in range(DEPTH)]


class Flood(NamedTuple):
    name: str
    prepare: Callable[[wire.Client, Path], list[Request]]
    place: Path = rig.MEMORY
    version: str = wire.PLAIN


FLOODS = [
    Flood("copies", copies, version=wire.DIALECT),
    Flood("syncs", syncs, rig.DISK),
    Flood("reads", reads),
    Flood("listings", partial(listings, "Treaddir")),
    Flood("listings with stat", partial(listings, "Treaddirplus"), version=wire.DIALECT),
]


def keep_in_flight(client: wire.Client, requests: list[Request], started: Event) -> None:
    """Sends each request again as soon as it is answered."""
    messages = [wire.encode(kind, tag, *values) for tag, (kind, *values) in enumerate(requests)]
    client.socket.sendall(b"".join(messages))
    while True:
        frame = wire.read_frame(client.reader)
        assert frame[4] != wire.RLERROR, wire.decode(frame)
        client.socket.sendall(messages[int.from_bytes(frame[5:7], "little")])
        if not started.is_set():
            started.set()


@contextlib.contextmanager
def flooding(client: wire.Client, requests: list[Request]) -> Iterator[None]:
    """In a process of its own, which does not hold up this one's interpreter."""
    fork = multiprocessing.get_context("fork")
    started = fork.Event()
    flooder = fork.Process(target=keep_in_flight, args=(client, requests, started))
    flooder.start()
    try:
        assert started.wait(60), "the flood did not start"
        yield
        assert flooder.is_alive(), "the flood ended early"
    finally:
        flooder.kill()
        flooder.join()


def quiet_latencies(clients: Sequence[wire.Client], syncs_too: bool) -> list[float]:
    """Milliseconds for a getattr, a small read and maybe an fsync, by each client in turn."""
    found: list[float] = []
    end = time.monotonic() + SECONDS
    while not found or time.monotonic() < end:
        for client in clients:
            start = time.perf_counter()
            client.getattr(FILE, 0x7ff)
            assert client.read(FILE, 0, 100).data == b"quiet"
            if syncs_too:
                client.fsync(FILE)
            found.append((time.perf_counter() - start) * 1e3)
            time.sleep(PAUSE)
    return found


def beside(flood: Flood, start: Callable[[Path], processes.Daemon]) -> list[float]:
    with rig.workplace(flood.place) as export, contextlib.ExitStack() as stack:
        (export / "file").write_text("quiet")
        server = stack.enter_context(rig.running(start(export)))
        flooder = stack.enter_context(attach(server, flood.version))
        # One for each event loop, so that one of them shares the flooder's.
        quiet = [stack.enter_context(attach(server)) for _ in os.sched_getaffinity(0)]
        for client in quiet:
            open_file(client, FILE, "file")
        with flooding(flooder, flood.prepare(flooder, export)):
            # On tmpfs an fsync has no disk to wait for, but needs one of the server's threads.
            return quiet_latencies(quiet, flood.place == rig.MEMORY)


def other_ninepind(export: Path) -> processes.Server:
    server = rig.ninepind(export)
    server.command[0] = OTHER_NINEPIND
    return server


def compare(patterns: Sequence[str]) -> None:
    """diod lacks the dialect, and so has no part in two of the floods."""
    servers = {"ninepind": rig.ninepind, "diod": rig.diod}
    if OTHER_NINEPIND:
        servers["other"] = other_ninepind
    table = Table(f"Cached work beside {DEPTH} requests of another client: ms, median / most",
                  {"": -18, **dict.fromkeys(servers, 14), f"within {TARGET_MS}": 9})
    for flood in FLOODS:
        if not selected(flood.name, patterns):
            continue
        rounds = alternate({name: partial(beside, flood, start) for name, start in servers.items()
                            if name != "diod" or flood.version == wire.PLAIN})
        found = {name: sorted(sum(samples, [])) for name, samples in rounds.items()}
        cells = {name: f"{number(times[len(times) // 2])} / {number(times[-1])}"
                 for name, times in found.items()}
        table.row(flood.name, *(cells.get(name, "-") for name in servers),
                  "met" if found["ninepind"][-1] <= TARGET_MS else "MISSED")
