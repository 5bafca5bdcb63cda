"""The tables of ordinary programs on a mount: Ninepin with cache=auto and with cache=fast, beside
sshfs, bindfs and the local directory."""
import contextlib
import os
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import mount_work as work
import rig
from mount_data import FILES_PER_PACKAGE, Data
from report import ROUNDS, Table, alternate, ratio, selected, summary, verdict
from rig import GIB, KIB, MIB

WAYS: dict[str, rig.Way] = {
    "auto": partial(rig.through_ninepin, "auto"), "fast": partial(rig.through_ninepin, "fast"),
    "sshfs": rig.through_sshfs, "bindfs": rig.through_bindfs, "local": rig.locally}
USUAL_WAYS = ("auto", "fast", "sshfs", "local")
# Over a delay, these two do little but wait for it. Their times are long and steady, so each gets
# one sample, and several samples run at once.
WAITING_WAYS = ("auto", "sshfs")
SAMPLES_AT_ONCE = 6


@dataclass(frozen=True)
class Row:
    name: str
    work: work.Work
    target: float | None = None
    delay: float = 0  # added to a round trip, in seconds


@dataclass(frozen=True)
class Sample:
    rate: float
    log: str


Samples = Mapping[str, Sequence[Sample]]  # by way


def chosen(ways: Sequence[str]) -> list[str]:
    names = os.environ.get("BENCH_WAYS", "").replace(",", " ").split()
    if unknown := set(names) - set(WAYS):
        raise ValueError(f"BENCH_WAYS has {', '.join(unknown)}; there are {', '.join(WAYS)}")
    return [way for way in ways if way in names or not names]


@contextlib.contextmanager
def originals(parent: Path, size: int, files: int) -> Iterator[Data]:
    with rig.workplace(parent) as export:
        yield Data(export.parent, size, files)


def take_sample(data: Data, row: Row, way: str) -> Sample:
    with rig.workplace(data.home) as export:
        trial = work.Trial(data, export, WAYS[way], row.delay)
        return Sample(row.work(trial), trial.log)


def take_turns(data: Data, row: Row, ways: Sequence[str], rounds: int = ROUNDS) -> Samples:
    return alternate({way: partial(take_sample, data, row, way) for way in ways}, rounds)


def over_delays(data: Data, rows: Sequence[Row]) -> Iterator[tuple[Row, Samples]]:
    ways = chosen(USUAL_WAYS)
    with ThreadPoolExecutor(SAMPLES_AT_ONCE) as pool:
        waiting = {(row, way): pool.submit(take_sample, data, row, way)
                   for row in sorted(rows, key=lambda row: -row.delay) if row.delay
                   for way in ways if way in WAITING_WAYS}
    for row in rows:
        done = {way: [waiting[row, way].result()] for way in ways if (row, way) in waiting}
        if row.delay and "local" in ways:  # which no delay reaches
            done["local"] = [take_sample(data, row, "local")]
        yield row, {**done, **take_turns(data, row, [way for way in ways if way not in done])}


def figures(samples: Samples, unit: float = 1) -> dict[str, list[float]]:
    return {way: [sample.rate / unit for sample in taken] for way, taken in samples.items()}


def durations(samples: Samples, unit: float = 1) -> dict[str, list[float]]:
    return {way: [1 / sample.rate / unit for sample in taken] for way, taken in samples.items()}


def cells(values: Mapping[str, Sequence[float]], ways: Sequence[str]) -> list[str]:
    return [summary(values[way]) if way in values else "-" for way in ways]


def compared(values: Mapping[str, Sequence[float]], way: str, baseline: str,
             target: float | None = None) -> str:
    if way not in values or baseline not in values:
        return f"{'-':>6}"
    return verdict(ratio(values[way], values[baseline]), target)


def unused(samples: Samples) -> str:
    """How much of what cache=fast fetched ahead no program read, in the worst sample."""
    pattern = r"fetched ahead (\d+) bytes of small files, of which (\d+) went unused"
    found = [(int(wasted), int(fetched)) for sample in samples.get("fast", [])
             for fetched, wasted in re.findall(pattern, sample.log)]
    return "/".join(str(count // KIB) for count in max(found)) if found else "-"


# The targets are for cache=auto over sshfs.
STREAM_ROWS = [Row("write, fsync", work.write, 2.5), Row("cold read", work.read, 2.5)]
DIRECT_ROW = Row("direct 4K", work.read_directly, 4)
TREE_ROWS = [
    Row("tar x", work.extract, 2),
    Row("rm -r", work.remove, 1.5),
    Row("cold ls -lR", work.list_long, 3),
    Row("cold tar c", work.archive, 3),
    Row("warm tar c", work.warm(work.archive), 3),
    Row("warm find", work.warm(work.find)),
]
# For cache=fast.
SHARES_OF_LOCAL = {"tar x": 0.15, "cold tar c": 0.25, "warm tar c": 0.5, "warm find": 0.7}


@dataclass(frozen=True)
class Loopback:
    parent: Path = rig.MEMORY
    size: int = GIB  # 0 leaves out the rows on one large file
    files: int = 4000
    ways: Sequence[str] = USUAL_WAYS
    rounds: int = ROUNDS
    has_targets: bool = False

    def title(self, data: Data) -> str:
        facts = [rig.file_system(self.parent), self.size and f"{data.mebibytes} MiB",
                 f"{data.files} files", self.rounds == 1 and "one run"]
        return (f"Through a mount ({', '.join(filter(None, facts))}):\n"
                "MB/s, 1000 reads/s (direct) or 1000 files/s, spread; auto over sshfs")

    def compare(self, patterns: Sequence[str]) -> None:
        rates = {}
        with originals(self.parent, self.size, self.files) as data:
            verdicts = " ratio target" if self.has_targets else " ratio"
            table = Table(self.title(data),
                          {"": -12, **dict.fromkeys(self.ways, 10), verdicts: -17})
            for row in ([*STREAM_ROWS, DIRECT_ROW] if self.size else []) + TREE_ROWS:
                if not selected(row.name, patterns):
                    continue
                # Before Linux 6.6, tmpfs refuses O_DIRECT.
                ways = [way for way in chosen(self.ways) if (way, row) != ("local", DIRECT_ROW)]
                values = rates[row.name] = figures(take_turns(data, row, ways, self.rounds),
                                                   1e6 if row in STREAM_ROWS else 1e3)
                table.row(row.name, *cells(values, self.ways),
                          compared(values, "auto", "sshfs",
                                   row.target if self.has_targets else None))
        if self.has_targets:
            print_shares_of_local(rates)


def print_shares_of_local(rates: Mapping[str, Mapping[str, Sequence[float]]]) -> None:
    table = Table("The same, as a share of the local directory's rate",
                  {"": -12, "sshfs": 6, "auto": 6, "  fast target": -18})
    for name, target in SHARES_OF_LOCAL.items():
        if "local" in (values := rates.get(name, {})):
            table.row(name, compared(values, "sshfs", "local"), compared(values, "auto", "local"),
                      compared(values, "fast", "local", target))


# The slow settings have less data or fewer rounds, to keep the whole benchmark short.
IN_MEMORY = Loopback(ways=tuple(WAYS), has_targets=True)
ON_DISK = Loopback(rig.DISK, size=256 * MIB, files=1000)
MANY_FILES = Loopback(size=0, files=40000, rounds=1)


def round_trips(patterns: Sequence[str]) -> None:
    """The targets are the most that cache=fast should take."""
    delay = 0.01
    rows = [Row(name, how, target, delay) for name, how, target in [
        ("tar x", work.extract, 0.3),
        ("git clone", work.clone, 1.8),
        ("cold grep -r", work.grep, 0.3),
        ("warm grep -r", work.warm(work.grep), 0.05),
        ("rm -r", work.remove, 0.3),
        ("line appended", work.append, 0.05),
        ("open, append", work.reopen_and_append, None),
    ] if selected(name, patterns)]
    with originals(rig.MEMORY, 0, 600) as data:
        table = Table(f"With {delay * 1e3:g} ms more a round trip ({data.files} files): round-trip "
                      "times\nfor each file or line, spread; KiB unused/fetched ahead",
                      {"": -13, **dict.fromkeys(USUAL_WAYS, 9), "unused": 11, "target": -11})
        for row, samples in over_delays(data, rows):
            trips, goal = durations(samples, delay), ""
            if row.target and "fast" in trips:
                is_met = statistics.median(trips["fast"]) <= row.target
                goal = f"{row.target:<4g} {'met' if is_met else 'MISSED'}"
            table.row(row.name, *cells(trips, USUAL_WAYS), unused(samples), goal)


def projects(patterns: Sequence[str]) -> None:
    works = {"npm ci": work.install_packages, "cold git status": work.git_status,
             "warm git status": work.warm(work.git_status), "C build": work.build}
    rows = [Row(f"{name} {milliseconds} ms", how, delay=milliseconds / 1e3)
            for name, how in works.items() for milliseconds in (0, 10, 50)]
    with originals(rig.MEMORY, 0, 600) as data:
        table = Table(f"Projects ({data.packages} packages of {FILES_PER_PACKAGE} files, "
                      f"{data.files} files in git, {data.modules} C modules):\n"
                      "seconds, spread; KiB unused/fetched ahead",
                      {"": -22, **dict.fromkeys(USUAL_WAYS, 9), "unused": 11})
        for row, samples in over_delays(data,
                                        [row for row in rows if selected(row.name, patterns)]):
            table.row(row.name, *cells(durations(samples), USUAL_WAYS), unused(samples))


def long_link(patterns: Sequence[str]) -> None:
    """sshfs would take minutes over the whole file, so it gets one sample of a sixteenth."""
    delay, ours = 0.05, ("auto", "fast")
    with originals(rig.MEMORY, GIB, 0) as data, originals(rig.MEMORY, GIB // 16, 0) as less:
        table = Table(f"With {delay * 1e3:g} ms more a round trip ({data.mebibytes} MiB; sshfs "
                      f"{less.mebibytes}):\nMB/s, spread; share of the relay's own rate",
                      {"": -12, **dict.fromkeys([*ours, "relay"], 9), "sshfs": 6,
                       "  auto target": -17, "  fast target": -17})
        for row in STREAM_ROWS:
            if not selected(row.name, patterns):
                continue
            row = Row(row.name, row.work, 0.8, delay)
            rates = figures(alternate({
                **{way: partial(take_sample, data, row, way) for way in chosen(ours)},
                "relay": lambda: Sample(rig.relay_rate(data.mebibytes * MIB, delay), "")}), 1e6)
            rates |= figures(take_turns(less, row, chosen(["sshfs"]), 1), 1e6)
            table.row(row.name, *cells(rates, [*ours, "relay", "sshfs"]),
                      *(compared(rates, way, "relay", row.target) for way in ours))
