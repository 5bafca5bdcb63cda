"""ninepin-virtiofsd beside Debian's virtiofsd with no guest: ring/load.c fills their virtqueues.

An emulated guest hides the host's share of the time, which is what decides under KVM."""
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import rig
from rates import Sample
from report import Table, alternate, ratio, selected, summary, verdict
from rig import KIB, MIB, processes
from virtiofsd import Virtiofsd, family

PAGE, SPAN, SMALL_FILES = 4 * KIB, 64 * MIB, 8192  # as in ring/load.c
DEEP, SECONDS = 32, 0.5


@dataclass(frozen=True)
class Load:
    """The arguments of ring/load.c."""
    workload: str
    size: int
    depth: int


WORKS = {
    "getattr": ("getattr", PAGE),
    "lookup, evicted": ("lookup", PAGE),
    "lookup, expired": ("revalidate", PAGE),
    "open-read-close": ("open", PAGE),
    "lookup-open-read-close": ("cold-open", PAGE),
    "4K read": ("read", PAGE),
    "4K write": ("write", PAGE),
    "1M read": ("read", MIB),
    "1M write": ("write", MIB),
}
# Those reads and writes are O_DIRECT. The last rows are what a guest's page cache sends for a
# program that streams a file.
ROWS = {
    **{f"{name}, depth {depth}": Load(*work, depth)
       for name, work in WORKS.items() for depth in (1, DEEP)},
    "buffered read, 128K": Load("buffered-read", 128 * KIB, 2),
    "buffered write, 1M": Load("buffered-write", MIB, 1),
}


def stamped(size: int) -> bytes:
    """What ring/load.c expects to read, and writes."""
    return b"".join((at + 1).to_bytes(8, "little").ljust(PAGE, b"\0")
                    for at in range(0, size, PAGE))


def ours(export: Path) -> Virtiofsd:
    return Virtiofsd(export.parent, export, rig.DEVICE_FLAGS)


@contextlib.contextmanager
def furnished(load: Load, data: bytes) -> Iterator[Path]:
    """An export for one sample. Afterwards, checks that writes have reached their places."""
    writes = load.workload.endswith("write")
    with rig.workplace(rig.MEMORY) as export:
        if writes or load.workload.endswith("read"):
            (export / "data").write_bytes(bytes(SPAN) if writes else data)
        else:
            for index in range(SMALL_FILES):
                (export / f"small-{index}").write_bytes(data[:PAGE])
        rig.hand_over(export)
        yield export
        if writes:
            stamps = memoryview((export / "data").read_bytes()).cast("Q")[::PAGE // 8]
            assert any(stamps) and all(stamp in (0, index * PAGE + 1)
                                       for index, stamp in enumerate(stamps)), "writes went astray"


def measure(back_end: Callable[[Path], Virtiofsd | rig.DebianVirtiofsd], load: Load,
            data: bytes) -> Sample:
    """A back end serves one connection, so each sample has its own."""
    with furnished(load, data) as export, rig.running(back_end(export)) as daemon:
        operations, seconds, cpu = map(float, rig.run(
            processes.program("t/bench/ring/load"), daemon.socket, load.workload, load.size,
            load.depth, round(SECONDS * rig.SCALE * 1000), *family(daemon.pid)).split())
        daemon.process.wait(30)
    return Sample(operations / seconds / 1e3, cpu / operations * 1e6)


def compare(patterns: Sequence[str]) -> None:
    if os.geteuid() != 0:
        pytest.skip("needs root, for virtiofsd")
    setting = f"Virtqueues with no guest ({rig.file_system(rig.MEMORY)})"
    rates = Table(f"{setting}: 1000 operations/s, spread",
                  {"": -32, "ninepin": 10, "virtiofsd": 10, " ratio target": -17})
    costs = Table(f"{setting}: CPU us/operation, all processes",
                  {"": -32, "ninepin": 10, "virtiofsd": 10, "ratio": 6})
    cost_rows, data = [], stamped(SPAN)
    for name, load in ROWS.items():
        if not selected(name, patterns):
            continue
        samples = alternate({back_end.__name__: partial(measure, back_end, load, data)
                             for back_end in (ours, rig.DebianVirtiofsd)}).values()
        speeds = [[sample.rate for sample in runs] for runs in samples]
        cpus = [[sample.cpu for sample in runs] for runs in samples]
        target = 1 if load.depth == DEEP else None
        rates.row(name, *map(summary, speeds), verdict(ratio(*speeds), target))
        cost_rows.append([name, *map(summary, cpus), verdict(ratio(*cpus), None)])
    for row in cost_rows:
        costs.row(*row)
