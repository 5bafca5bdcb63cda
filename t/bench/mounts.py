"""Ordinary programs on a mount: Ninepin beside sshfs, bindfs and the local directory.

Every sample has a new mount, which is what cold means; the server's page cache is always warm."""
import contextlib
import json
import random
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import rig
from report import ROUNDS, Table, alternate, ratio, selected, summary, verdict
from rig import GIB, KIB, MIB, processes

WAYS = {"ninepin": rig.through_ninepin, "sshfs": rig.through_sshfs, "bindfs": rig.through_bindfs,
        "local": rig.locally}
FILES_PER_DIRECTORY = 20

Mounter = Callable[[], contextlib.AbstractContextManager[Path]]


class Data:
    """What the rows work on. Each part is made in the export when a row first needs it."""

    def __init__(self, export: Path, size: int, files: int) -> None:
        self.export = export
        self.mebibytes = max(1, round(size * rig.SCALE / MIB))
        self.files = max(FILES_PER_DIRECTORY, round(files * rig.SCALE))

    @cached_property
    def big(self) -> str:
        block = random.Random(1).randbytes(MIB)
        with open(self.export / "big", "wb") as file:
            file.writelines(block for _ in range(self.mebibytes))
        rig.hand_over(self.export / "big")
        return "big"

    @cached_property
    def tree(self) -> str:
        seeded = random.Random(2)
        for index in range(self.files):
            directory = self.export / "tree" / f"directory-{index // FILES_PER_DIRECTORY}"
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"file-{index}").write_bytes(seeded.randbytes(seeded.randint(1, 15 * KIB)))
        rig.hand_over(self.export / "tree")
        return "tree"

    @cached_property
    def archive(self) -> Path:
        path = self.export.parent / "tree.tar"
        rig.run("tar", "-cf", path, "-C", self.export / self.tree, ".")
        return path


def timed(script: str, directory: Path, *arguments: object) -> tuple[float, str]:
    """The seconds that a script takes, without the start of its shell, and its output."""
    clocked = f"export LC_ALL=C; start=$EPOCHREALTIME; {script}; echo $start $EPOCHREALTIME >&2"
    result = processes.run("bash", "-eo", "pipefail", "-c", clocked, "-", *arguments, cwd=directory)
    start, end = map(float, result.stderr.split()[-2:])
    return end - start, result.stdout


def write(data: Data, mounted: Mounter) -> float:
    with mounted() as path:
        seconds, _ = timed("dd if=/dev/zero of=new bs=1M count=$1 conv=fsync", path, data.mebibytes)
        size = (data.export / "new").stat().st_size
    (data.export / "new").unlink()
    assert size == data.mebibytes * MIB
    return size / seconds / 1e6


def read(data: Data, mounted: Mounter) -> float:
    name = data.big
    with mounted() as path:
        seconds, report = timed("dd if=$1 of=/dev/null bs=1M 2>&1", path, name)
    assert f"\n{data.mebibytes * MIB} bytes" in report
    return data.mebibytes * MIB / seconds / 1e6


def read_directly(data: Data, mounted: Mounter) -> float:
    name = data.big
    with mounted() as path:
        report = rig.run(processes.tool("fio"), "--name=random", f"--filename={path / name}",
                         "--readonly", "--rw=randread", "--bs=4k", "--direct=1", "--invalidate=0",
                         "--ioengine=libaio", "--iodepth=32", "--time_based",
                         f"--runtime={round(1000 * rig.SCALE)}ms", "--output-format=json")
    return json.loads(report)["jobs"][0]["read"]["iops"] / 1e3


def extract(data: Data, mounted: Mounter) -> float:
    archive = data.archive
    with mounted() as path:
        seconds, _ = timed('mkdir new; tar -xf "$1" --no-same-owner -C new', path, archive)
        rig.run("diff", "-r", data.export / "new", data.export / data.tree)
    shutil.rmtree(data.export / "new")
    return data.files / seconds / 1e3


def remove(data: Data, mounted: Mounter) -> float:
    rig.run("cp", "-a", data.export / data.tree, data.export / "old")
    with mounted() as path:
        seconds, _ = timed("rm -r old", path)
        assert not (data.export / "old").exists()
    return data.files / seconds / 1e3


def scan(script: str, warm: bool, data: Data, mounted: Mounter) -> float:
    """The script must print what it prints in the export itself."""
    _, expected = timed(script, data.export, data.tree)
    with mounted() as path:
        for _ in range(1 + warm):
            seconds, output = timed(script, path, data.tree)
    assert output == expected
    return data.files / seconds / 1e3


@dataclass(frozen=True)
class Row:
    name: str
    sample: Callable[[Data, Mounter], float]
    target: float
    baseline: str = "sshfs"


# tar reads no file if it writes to /dev/null.
ARCHIVE = "tar -c $1 | wc -c"
STREAM_ROWS = [
    Row("write, fsync", write, 3),
    Row("cold read", read, 2.5),
    Row("direct 4K", read_directly, 4),
]
TREE_ROWS = [
    Row("tar x", extract, 2),
    Row("rm -r", remove, 1.5),
    Row("cold ls -lR", partial(scan, "ls -lR $1 | wc -l", False), 3),
    Row("cold tar c", partial(scan, ARCHIVE, False), 3),
    Row("warm tar c", partial(scan, ARCHIVE, True), 3),
    Row("warm find", partial(scan, "find $1 -type f -size +8k | wc -l", True), 0.7, "local"),
]


@dataclass(frozen=True)
class Setting:
    parent: Path = rig.MEMORY
    size: int = GIB  # 0 leaves out the rows on one large file
    files: int = 4000
    delay: float = 0
    ways: Sequence[str] = ("ninepin", "sshfs", "local")
    rounds: int = ROUNDS
    has_targets: bool = False

    def title(self, data: Data) -> str:
        facts = [rig.file_system(self.parent), self.size and f"{data.mebibytes} MiB",
                 f"{data.files} files", self.delay and f"{self.delay * 1e3:g} ms more a round trip",
                 self.rounds == 1 and "one run"]
        return (f"Through a mount ({', '.join(filter(None, facts))}):\n"
                "MB/s, 1000 reads/s (direct) or 1000 files/s, spread; over sshfs (find: local)")

    def compare(self, patterns: Sequence[str]) -> None:
        with rig.workplace(self.parent) as export:
            data = Data(export, self.size, self.files)
            verdicts = " ratio target" if self.has_targets else " ratio"
            table = Table(self.title(data),
                          {"": -12, **dict.fromkeys(self.ways, 10), verdicts: -17})
            for row in (STREAM_ROWS if self.size else []) + TREE_ROWS:
                if not selected(row.name, patterns):
                    continue
                # Before Linux 6.6, tmpfs refuses O_DIRECT.
                ways = [way for way in self.ways if (way, row.sample) != ("local", read_directly)]
                samples = alternate({
                    way: partial(row.sample, data, partial(WAYS[way], export, self.delay))
                    for way in ways}, self.rounds)
                table.row(row.name,
                          *(summary(samples[way]) if way in ways else "-" for way in self.ways),
                          verdict(ratio(samples["ninepin"], samples[row.baseline]),
                                  row.target if self.has_targets else None))


# The slow settings have less data or fewer rounds, to keep the whole benchmark short.
IN_MEMORY = Setting(ways=tuple(WAYS), has_targets=True)
DELAYED = Setting(size=64 * MIB, files=200, delay=0.002)
ON_DISK = Setting(rig.DISK, size=256 * MIB, files=1000)
MANY_FILES = Setting(size=0, files=40000, rounds=1)
