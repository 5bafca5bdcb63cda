"""How long a change takes to show on a mount that has the old state cached."""
import os
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import rig
from report import Table, number, selected

TRIALS = 20
TARGET_MS = 50


def overwrite(file: Path) -> None:
    with open(file, "r+b") as opened:
        opened.write(b"new")


CHANGES: dict[str, Callable[[Path], object]] = {
    "create": lambda file: file.with_name("other").touch(),
    "write": overwrite,
    "truncate": lambda file: os.truncate(file, 1),
    "chmod": lambda file: file.chmod(0o600),
    "rename": lambda file: file.rename(file.with_name("other")),
    "delete": Path.unlink,
}


def view(directory: Path, fd: int) -> object:
    """What stat, ls and an open descriptor show."""
    def status(target: Path | int) -> tuple[int, int] | None:
        try:
            found = os.stat(target)
        except FileNotFoundError:
            return None
        return found.st_mode, found.st_size
    return (status(directory / "file"), status(directory / "other"), sorted(os.listdir(directory)),
            status(fd), os.pread(fd, 100, 0))


def delay(change: Callable[[Path], object], host: Path, changer: Path, observer: Path) -> float:
    """Milliseconds from the change's return until the observer's view is the host's."""
    with open(host / "file") as on_host, open(observer / "file") as observed:
        view(observer, observed.fileno())
        change(changer / "file")
        start = time.perf_counter()
        truth = view(host, on_host.fileno())
        while view(observer, observed.fileno()) != truth:
            assert time.perf_counter() - start < 120, "the change never showed"
            time.sleep(0.0001)
        return (time.perf_counter() - start) * 1e3


def compare(patterns: Sequence[str]) -> None:
    table = Table("Until stat, ls and an open descriptor show a change: ms, median and most",
                  {"": -8, "on the host": 13, "on a mount": 13, f"within {TARGET_MS}": 10})
    with rig.workplace(rig.MEMORY) as export, rig.running(rig.ninepind(export)) as server:
        names = [name for name in CHANGES if selected(name, patterns)]
        trials = {(name, side): [f"{name}-{side}-{trial}" for trial in range(TRIALS)]
                  for name in names for side in (0, 1)}
        for directory in (export / trial for group in trials.values() for trial in group):
            directory.mkdir()
            (directory / "file").write_text("old content")
        rig.hand_over(export)
        with rig.running(rig.mount(export, server.address)) as observer, \
                rig.running(rig.mount(export, server.address)) as second:
            for name in names:
                change = CHANGES[name]
                delays = [[delay(change, export / trial, changer / trial, observer.path / trial)
                           for trial in trials[name, side]]
                          for side, changer in enumerate((export, second.path))]
                table.row(name, *(f"{number(statistics.median(side))} {number(max(side)):>5}"
                                  for side in delays),
                          "met" if max(map(max, delays)) <= TARGET_MS else "MISSED")
