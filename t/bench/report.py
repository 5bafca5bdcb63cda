"""Takes turns between contenders, and prints tables that fit a manual page's literal display."""
import os
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))


def selected(name: str, patterns: Sequence[str]) -> bool:
    """Whether a row is wanted: it contains one of the patterns, or there are none."""
    return not patterns or any(pattern.lower() in name.lower() for pattern in patterns)


def alternate(contenders: Mapping[str, Callable[[], T]],
              rounds: int = ROUNDS) -> dict[str, list[T]]:
    """Runs each contender once a round. They take turns at going first."""
    names = list(contenders)
    results: dict[str, list[T]] = {name: [] for name in names}
    for turn in range(rounds if names else 0):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(contenders[name]())
    return results


def number(value: float) -> str:
    """Three significant digits, or more if the whole part has them."""
    return f"{value:.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f}"


def summary(samples: Sequence[float]) -> str:
    """The median, and the spread: half the range, as a share of the median."""
    median = statistics.median(samples)
    spread = (max(samples) - min(samples)) / 2 / median if median else 0
    return f"{number(median)} {spread:3.0%}" if len(samples) > 1 else number(median)


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return statistics.median(ours) / statistics.median(theirs)


def verdict(value: float, target: float | None) -> str:
    """A ratio beside the least that it should be."""
    if target is None:
        return f"{value:6.2f}"
    return f"{value:6.2f} {target:<3g} {'met' if value >= target else 'MISSED'}"


class Table:
    """Table("Rates, in MB/s", {"work": -20, "ours": 10}); a negative width aligns to the left.

    Rows are printed as they come. A table without rows prints nothing."""

    def __init__(self, title: str, columns: Mapping[str, int]) -> None:
        self.widths = list(columns.values())
        heading = self.line(list(columns))
        self.heading = f"\n{title}\n{heading}\n{'-' * len(heading)}\n"

    def line(self, cells: Sequence[str]) -> str:
        return " ".join("%*s" % pair for pair in zip(self.widths, cells)).rstrip()

    def row(self, *cells: str) -> None:
        print(self.heading + self.line(cells), flush=True)
        self.heading = ""
