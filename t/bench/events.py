"""How long an inotify event takes from the host to a watcher on a mount, alone and in a burst."""
import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import rig  # first, as it puts the tests' modules on the path
import processes
from changes import CHANGES
from report import ROUNDS, Table, number, selected
from watcher import Inotify

TRIALS = 40
TARGET_MS = 5
FILES, DIRECTORIES = int(10000 * rig.SCALE), 100
READER = """
import select, sys, time
slowest = 0
print(flush=True)
while not select.select([sys.stdin], [], [], 0.005)[0]:
    start = time.perf_counter()
    open(sys.argv[1]).read()
    slowest = max(slowest, time.perf_counter() - start)
print(slowest)
"""


@contextlib.contextmanager
def shared() -> Iterator[tuple[Path, processes.Server, processes.Mount]]:
    with rig.workplace(rig.MEMORY) as export, rig.running(rig.ninepind(export)) as server, \
            rig.running(rig.mount(export, server.address)) as mounted:
        yield export, server, mounted


def delay(change: Callable[[Path], object], host: Path, watched: Path) -> float:
    """Milliseconds from the start of the change to its first event, after a quiet spell."""
    with Inotify() as events:
        events.add(watched)
        time.sleep(0.15)
        start = time.perf_counter()
        change(host / "file")
        assert events.read(60), "no event came"
        return (time.perf_counter() - start) * 1e3


def latency(patterns: Sequence[str]) -> None:
    table = Table("From a change on the host to its inotify event: ms, median and most",
                  {"": -8, "on the host": 13, "on a mount": 13, f"median < {TARGET_MS}": 10})
    with shared() as (export, _, mounted):
        for name in (name for name in CHANGES if selected(name, patterns)):
            trials = [[f"{name}-{side}-{trial}" for trial in range(max(int(TRIALS * rig.SCALE), 2))]
                      for side in (0, 1)]
            for trial in trials[0] + trials[1]:
                (export / trial).mkdir()
                (export / trial / "file").write_text("old content")
            delays = [[delay(CHANGES[name], export / trial, top / trial) for trial in side]
                      for top, side in zip((export, mounted.path), trials)]
            table.row(name, *(f"{number(statistics.median(side))} {number(max(side)):>5}"
                              for side in delays),
                      "met" if statistics.median(delays[1]) < TARGET_MS else "MISSED")


def make_branches(top: Path) -> list[str]:
    """Two branches in which every file but "still" differs. Returns the directories."""
    git = ["git", "-C", top, "-c", "user.name=bench", "-c", "user.email=bench@example.org"]
    directories = [f"d{index}" for index in range(DIRECTORIES)]
    rig.run(*git, "init", "-q", "-b", "one")
    (top / "still").write_text("still")
    for branch in "one", "two":
        rig.run(*git, "checkout", "-q", "-B", branch)
        for index in range(FILES):
            (top / directories[index % DIRECTORIES]).mkdir(exist_ok=True)
            (top / directories[index % DIRECTORIES] / f"f{index}").write_text(f"{branch} {index}\n")
        for directory in directories:
            (top / directory / "still").touch()  # or git would remove and remake the directory
        rig.run(*git, "add", ".")
        rig.run(*git, "commit", "-q", "-m", branch)
    return directories


def checkout(top: Path, watched: Path, directories: Sequence[str], branch: str) -> list[float]:
    """Seconds that git took, seconds from its end to the last event, the files whose removal or
    rewriting was not heard of, and the slowest read meanwhile in ms."""
    with Inotify() as events, subprocess.Popen([sys.executable, "-c", READER, watched / "still"],
                                               stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                               text=True) as reader:
        assert reader.stdout
        for directory in directories:
            events.add(watched / directory)
            list(os.scandir(watched / directory))
        reader.stdout.readline()
        heard: set[tuple[str, str]] = set()
        start = last = time.perf_counter()
        end = 0.0
        with subprocess.Popen(["git", "-C", top, "checkout", "-q", branch]) as git:
            while not end or (len(heard) < 3 * FILES and time.perf_counter() < last + 5):
                time.sleep(0.002)
                if not end and git.poll() is not None:
                    end = time.perf_counter()
                if new := events.read(0):
                    last = time.perf_counter()
                    heard.update(event[1:3] for event in new
                                 if event[1] in ("DELETE", "CREATE", "CLOSE_WRITE"))
        slowest = float(reader.communicate()[0])
    return [end - start, max(last - end, 0), 3 * FILES - len(heard), slowest * 1e3]


def burst() -> None:
    table = Table(f"git checkout of {FILES} files on the host: medians, and the most missing",
                  {"watcher": -11, "git, s": 7, "last event, s": 13, "missing": 7,
                   "slowest read, ms": 16, "within 1 s": 10})
    with shared() as (export, server, mounted):
        top = export / "repository"
        top.mkdir()
        directories = make_branches(top)
        for name, watched in ("on the host", top), ("on a mount", mounted.path / top.name):
            samples = [checkout(top, watched, directories, branch)
                       for _ in range(ROUNDS) for branch in ("one", "two")]
            took, late, _, slowest = map(statistics.median, zip(*samples))
            missing = max(sample[2] for sample in samples)
            table.row(name, number(took), number(late), str(missing), number(slowest),
                      "met" if late <= 1 and not missing else "MISSED")
        print("Peak memory, MiB: " + ", ".join(
            f"{name} {number(rig.memory(daemon.pid, 'VmHWM') / rig.MIB)}"
            for name, daemon in (("mount", mounted), ("server", server))))
        agents = Path(f"/proc/{mounted.pid}/task/{mounted.pid}/children").read_text().split()
        pids = [server.pid, mounted.pid, *map(int, agents)]
        time.sleep(3)  # for the timers that follow any use
        before = sum(map(rig.cpu_seconds, pids))
        time.sleep(5 * rig.SCALE)
        print(f"CPU time of server, mount and agent in {5 * rig.SCALE:g} idle seconds: "
              f"{number((sum(map(rig.cpu_seconds, pids)) - before) * 1e3)} ms")


def compare(patterns: Sequence[str]) -> None:
    latency(patterns)
    if selected("checkout", patterns):
        burst()
