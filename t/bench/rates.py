"""Requests a second on the wire: ninepind beside diod and the floor, and against msize."""
import contextlib
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import rig
from report import Table, alternate, number, ratio, selected, summary, verdict
from rig import KIB, MIB, processes

IO_HEADER = 24


@dataclass(frozen=True)
class Load:
    """The arguments of load.c."""
    workload: str
    size: int = 0
    depth: int = 1
    connections: int = 1
    msize: int = MIB + IO_HEADER
    payload: str = "auto"
    seconds: float = 0.5


@dataclass(frozen=True)
class Sample:
    rate: float  # thousands of requests a second
    cpu: float  # the server's microseconds a request


# The targets are multiples of diod's rate.
ROWS = {
    "getattr, depth 32": (Load("getattr", depth=32), 4),
    "4K read, depth 32": (Load("read", 4 * KIB, 32), 4),
    "4K write, depth 32": (Load("write", 4 * KIB, 32), 5),
    "60K read, depth 8": (Load("read", 60 * KIB, 8), 1.4),
    "60K write, depth 8": (Load("write", 60 * KIB, 8), 1.3),
    "getattr, 16 clients": (Load("getattr", connections=16), 1.7),
    "getattr, 160 clients": (Load("getattr", connections=160), None),
    "getattr, alone": (Load("getattr"), 1.3),
    "open, read, close": (Load("open", 4 * KIB), 1.3),
    "create, write, remove": (Load("create", 4 * KIB), 1.3),
}
DISK_ROWS = ("4K read, depth 32", "4K write, depth 32", "60K write, depth 8",
             "create, write, remove")


@contextlib.contextmanager
def export_with_data(parent: Path) -> Iterator[Path]:
    with rig.workplace(parent) as export:
        (export / "data").write_bytes(b"x" * 16 * MIB)
        rig.hand_over(export)
        yield export


def measure(server: processes.Daemon, load: Load) -> Sample:
    before = rig.cpu_seconds(server.pid)
    answered, seconds = map(float, rig.run(
        processes.program("t/bench/load"), server.address, server.aname, load.workload, load.size,
        load.depth, load.connections, load.msize, load.payload,
        round(load.seconds * rig.SCALE * 1000)).split())
    return Sample(answered / seconds / 1e3, (rig.cpu_seconds(server.pid) - before) / answered * 1e6)


def compare(parent: Path, rows: Mapping[str, tuple[Load, float | None]]) -> None:
    setting = f"On the wire ({rig.file_system(parent)}, loopback TCP)"
    rates = Table(f"{setting}: 1000 requests/s, spread",
                  {"": -21, "ninepind": 10, "diod": 10, "floor": 10, " ratio target": -17})
    costs = Table(f"{setting}: the server's CPU us/request, peak MiB",
                  {"": -21, "ninepind": 12, "diod": 12, "floor": 12})
    cost_rows = []
    with export_with_data(parent) as export:
        for name, (load, target) in rows.items():
            with contextlib.ExitStack() as stack:
                servers = {kind.__name__: stack.enter_context(rig.running(kind(export)))
                           for kind in (rig.ninepind, rig.diod, rig.Floor)}
                samples = alternate({key: partial(measure, server, load)
                                     for key, server in servers.items()})
                peaks = [rig.memory(server.pid, "VmHWM") / MIB for server in servers.values()]
            speeds = [[sample.rate for sample in runs] for runs in samples.values()]
            cpus = [statistics.median(sample.cpu for sample in runs) for runs in samples.values()]
            rates.row(name, *map(summary, speeds), verdict(ratio(speeds[0], speeds[1]), target))
            cost_rows.append([name, *map("{} {:5.1f}".format, map(number, cpus), peaks)])
    for row in cost_rows:
        costs.row(*row)


def in_memory(patterns: Sequence[str]) -> None:
    compare(rig.MEMORY, {name: row for name, row in ROWS.items() if selected(name, patterns)})


def on_disk(patterns: Sequence[str]) -> None:
    compare(rig.DISK, {name: (ROWS[name][0], None) for name in DISK_ROWS
                       if selected(name, patterns)})


def against_msize(patterns: Sequence[str]) -> None:
    table = Table("Against msize (loopback TCP, full messages, depth 4): MB/s, spread",
                  {"msize": 5, "read": 11, "write": 11})
    with export_with_data(rig.MEMORY) as export, rig.running(rig.ninepind(export)) as server:
        for msize in (8 * KIB << step for step in range(8)):
            if not selected(rig.size_name(msize), patterns):
                continue
            size = msize - IO_HEADER
            samples = alternate({
                name: partial(measure, server, Load(name, size, 4, msize=msize, seconds=0.2))
                for name in ("read", "write")})
            table.row(rig.size_name(msize), *(summary([sample.rate * size / 1e3 for sample in runs])
                                              for runs in samples.values()))
